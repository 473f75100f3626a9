"""Drives a real machine on a FakeServer, as a client does."""

from pathlib import Path
from typing import Any, TypeVar

from pqmatrix import Settings, Unreadable
from pqmatrix._machine.http import Flow, Request, Response
from pqmatrix._machine.machine import Machine

from .fake_server import FakeServer, Json

T = TypeVar("T")


class Driver:
    def __init__(
        self,
        server: FakeServer,
        user_id: str,
        device_id: str,
        settings: Settings | None = None,
        path: Path | None = None,
    ) -> None:
        self.server, self.address = server, (user_id, device_id)
        self.user_id = user_id
        self.skew = 0.0
        self.machine = Machine.open(
            path, user_id, device_id, "", settings or Settings(), clock=lambda: server.now + self.skew
        )

    def exchange(self, request: Request) -> Response:
        return self.server.handle(self.address, request)

    def fetch_sync(self, since: str | None) -> Json:
        return self.server.sync(self.address, since)

    def run(self, flow: Flow[T]) -> T:
        try:
            request = next(flow)
            while True:
                request = flow.send(self.exchange(request))
        except StopIteration as stop:
            result: T = stop.value
            return result

    def apply_sync(self, since: str | None) -> Json:
        body = self.fetch_sync(since)
        self.machine.sync.apply(body, since, is_filtered=False)
        return body

    def receive(self) -> dict[str, Any]:
        """Sync once. Returns what could be read, by event id."""
        machine = self.machine
        body = self.apply_sync(machine.store.get("sync_token"))
        self.run(machine.fetch_ciphertexts())
        events = {(room_id, event["event_id"]): event for room_id, event in machine.timeline.late_events()}
        for room_id, room in body["rooms"]["join"].items():
            events |= {
                (room_id, e["event_id"]): e for e in room["timeline"]["events"] if e["type"] == "m.room.encrypted"
            }
        read = {}
        # The application's record of what it read is taken to commit with the sync token.
        with machine.store.transaction():
            for (room_id, event_id), event in events.items():
                if not isinstance(result := machine.timeline.decrypt(room_id, event, wait=True), Unreadable):
                    machine.timeline.forget(room_id, event_id)
                    read[event_id] = result
            machine.finish_sync(body["next_batch"])
        return read

    def sync(self) -> None:
        self.receive()
        self.run(self.machine.upkeep())

    def say(self, room_id: str, body: str = "hello") -> Json:
        kind, content = self.run(
            self.machine.encrypt(room_id, "m.room.message", {"body": body}, ignore_unverified=True)
        )
        return self.server.add_event(room_id, self.user_id, kind, content)
