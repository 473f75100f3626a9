"""pqmatrix's machine, as a device that the suites can measure."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from pqmatrix import Settings
from pqmatrix._machine import Request, Response, limits

from ..driving import Json
from . import probes
from .driver import Driver
from .network import DEVICE_ID, Network


class PqDevice(Driver):
    def __init__(self, network: Network, user_id: str, path: Path | None, settings: Settings | None = None) -> None:
        super().__init__(network.server, user_id, DEVICE_ID, settings, path)
        self._network = network

    def exchange(self, request: Request) -> Response:
        return self._network.exchange(self.user_id, request)

    def fetch_sync(self, since: str | None) -> Json:
        return self._network.sync(self.user_id, since)

    def publish(self) -> None:
        self.run(self.machine.own_keys.publish())

    def publish_prekeys(self, count: int) -> None:
        self.run(probes.publish_prekeys(self.machine, count))

    def contact(self, user_ids: Sequence[str]) -> None:
        self.run(self.machine.devices.refresh(user_ids))
        self.run(self.machine.devices.open_sessions({(user_id, DEVICE_ID) for user_id in user_ids}))
        self.run(probes.send_empty_message(self.machine, user_ids))

    def share(self, room_id: str) -> None:
        self.run(self.machine.rooms.share(room_id, ignore_unverified=True))

    def rotate(self, room_id: str) -> None:
        self.machine.rooms.end_session(room_id)
        self.share(room_id)

    def rekey(self, room_id: str) -> None:
        # Keeps within the rate limit.
        self.server.now += limits.REKEYS.per / limits.REKEYS.times / limits.SECOND
        self.run(self.machine.rooms.rekey(room_id, ignore_unverified=True))

    def stored_bytes(self) -> int:
        return probes.store_bytes(self.machine)

    def close(self) -> None:
        self.machine.close()

    def timing_core(self) -> AbstractContextManager[dict[str, float]]:
        return probes.timing_core(self.machine)
