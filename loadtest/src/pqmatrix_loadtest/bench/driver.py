"""Drives a real machine on a FakeServer, as a client does."""

from pathlib import Path
from typing import Any, TypeVar

from pqmatrix import Settings
from pqmatrix._machine import Flow, Machine, Request, Response

from ..driving import Json, encrypted_events, read_sync, run_flow
from .fake_server import FakeServer

T = TypeVar("T")


class Driver:
    def __init__(
        self,
        server: FakeServer,
        user_id: str,
        device_id: str,
        settings: Settings | None = None,
        path: Path | None = None,
        skew: float = 0.0,
    ) -> None:
        self.server, self.address = server, (user_id, device_id)
        self.user_id = user_id
        self.skew = skew
        self.machine = Machine.open(
            path, user_id, device_id, "", settings or Settings(), clock=lambda: server.now + self.skew
        )

    def exchange(self, request: Request) -> Response:
        return self.server.handle(self.address, request)

    def fetch_sync(self, since: str | None) -> Json:
        return self.server.sync(self.address, since)

    def run(self, flow: Flow[T]) -> T:
        return run_flow(flow, self.exchange)

    def receive(self) -> dict[str, Any]:
        """Sync once. Returns what could be read, by event id."""
        body = self.fetch_sync(since := self.machine.bookmarks.sync_token)
        return self.run(read_sync(self.machine, body, since, encrypted_events(body)))

    def sync(self) -> None:
        self.receive()
        self.run(self.machine.upkeep())

    def say(self, room_id: str, body: str = "hello") -> Json:
        kind, content, _ = self.run(
            self.machine.encrypt(room_id, "m.room.message", {"body": body}, ignore_unverified=True)
        )
        return self.server.add_event(room_id, self.user_id, kind, content)
