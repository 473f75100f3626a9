"""Locust users who each drive a real machine: they publish keys, rekey, encrypt, and decrypt what they receive."""

import json
import secrets
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import gevent
from locust import FastHttpUser, between, events, task
from locust.env import Environment
from locust.exception import StopUser

from pqmatrix import Protection, Settings, Unreadable
from pqmatrix._machine.http import Flow, Response, call, client_path
from pqmatrix._machine.machine import Machine
from pqmatrix._machine.sync import dig
from pqmatrix_loadtest.homeserver import Account
from pqmatrix_loadtest.traffic import purpose_of

T = TypeVar("T")
ROOM_SIZE = 5
ENCRYPTION = {"algorithm": "m.megolm.v1.aes-sha2", "org.pqmatrix.policy": {"version": 1, "mode": "required"}}

accounts: list[Account] = []
# Users whose keys are published, and who wait for a room.
lobby: list[str] = []
totals: Counter[str] = Counter()


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--accounts", required=True, help="a JSON list of [user id, device id, access token]")
    parser.add_argument("--messages", type=int, default=20, help="how many each user sends")


def load_accounts(environment: Environment) -> None:
    assert environment.parsed_options
    accounts[:] = [Account(*entry) for entry in json.loads(Path(environment.parsed_options.accounts).read_bytes())]
    totals["accounts"] = len(accounts)


def report(environment: Environment) -> None:
    print(", ".join(f"{totals[name]} {name}" for name in ("sent", "read post-quantum", "unreadable")))
    if totals["unreadable"] or totals["finished"] < totals["accounts"]:
        environment.process_exit_code = 1


events.init_command_line_parser.add_listener(add_options)
events.test_start.add_listener(load_accounts)
events.quitting.add_listener(report)


class MatrixUser(FastHttpUser):
    wait_time = between(0.5, 1.5)

    def on_start(self) -> None:
        self.account = accounts.pop()
        self.machine = Machine.open(None, self.account.user_id, self.account.device_id, "", Settings())
        self.room_id: str | None = None
        self.sent = 0
        self.since: str | None = None
        self.sync()
        lobby.append(self.account.user_id)
        totals["ready"] += 1
        if len(lobby) == ROOM_SIZE or totals["ready"] == totals["accounts"]:
            invite, lobby[:] = lobby[:-1], []
            state = [{"type": "m.room.encryption", "content": ENCRYPTION}]
            self.drive(
                call("POST", client_path("createRoom"), {"invite": invite, "initial_state": state}, dict[str, Any])
            )

    @task
    def talk(self) -> None:
        """Send this user's messages, then read until everyone has finished."""
        everyone_has_sent = totals["sent"] == totals["accounts"] * self.environment.parsed_options.messages
        self.sync()
        if everyone_has_sent:
            totals["finished"] += 1
            if totals["finished"] == totals["accounts"]:
                gevent.spawn(self.environment.runner.quit)
            raise StopUser
        if self.room_id and self.sent < self.environment.parsed_options.messages:
            message = {"msgtype": "m.text", "body": "about six words in each message"}
            kind, content = self.drive(
                self.machine.encrypt(self.room_id, "m.room.message", message, ignore_unverified=True)
            )
            self.drive(
                call(
                    "PUT",
                    client_path("rooms", self.room_id, "send", kind, secrets.token_hex(8)),
                    content,
                    dict[str, Any],
                )
            )
            self.sent += 1
            totals["sent"] += 1

    def sync(self) -> None:
        machine = self.machine
        body = self.drive(
            call("GET", client_path("sync") + (f"?since={self.since}" if self.since else ""), None, dict[str, Any])
        )
        machine.sync.apply(body, self.since, is_filtered=False)
        self.drive(machine.fetch_ciphertexts())
        for room_id, room in (dig(body, "rooms", "join") or {}).items():
            self.room_id = room_id
            for event in room["timeline"]["events"]:
                if event["type"] == "m.room.encrypted" and event["sender"] != self.account.user_id:
                    result = machine.timeline.decrypt(room_id, event)
                    is_read = not isinstance(result, Unreadable) and result.protection is Protection.POST_QUANTUM
                    totals["read post-quantum" if is_read else "unreadable"] += 1
        self.since = body["next_batch"]
        machine.finish_sync(body["next_batch"])
        for room_id in dig(body, "rooms", "invite") or {}:
            self.drive(call("POST", client_path("join", room_id), {}, dict[str, Any]))
        self.drive(machine.upkeep())

    def drive(self, flow: Flow[T]) -> T:
        try:
            request = next(flow)
            while True:
                headers = {"Authorization": f"Bearer {self.account.access_token}", "Content-Type": request.content_type}
                body: Any = request.body
                answer = self.client.request(
                    request.method, request.path, name=purpose_of(request.path), data=body, headers=headers
                )
                request = flow.send(Response(answer.status_code, bytes(answer.content or b"")))
        except StopIteration as stop:
            result: T = stop.value
            return result
