"""pqmatrix's machine, as a device that the suites can measure."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from pqmatrix import Settings
from pqmatrix._core import Keyring
from pqmatrix._machine.base import limits, wire
from pqmatrix._machine.base.flows import Request, Response
from pqmatrix._machine.base.policy import Floor

from ..driving import Json
from .driver import Driver
from .measure import check, stored_bytes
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
        self.run(self.machine.publisher.publish())

    def publish_prekeys(self, count: int) -> None:
        """A refill's steps, since the publisher would choose the number by itself."""
        store = self.machine.store
        with store.transaction():
            store.set(serial_sent=(serial := store.get("serial_sent") + 1))
            keys = self.machine.prekeys.create_one_time(count, serial)
        self.run(self.machine.module.upload(serial, [key.encoded for key in keys], None))

    def contact(self, user_ids: Sequence[str]) -> None:
        machine = self.machine
        self.run(machine.device_lists.refresh(list(user_ids)))
        devices = machine.devices.listed(user_ids)
        self.run(machine.open_sessions(devices))
        sent = machine.channels.send(
            [(device, wire.Refusal([])) for device in devices], Floor(machine.context.min_strength)
        )
        check(len(sent) == len(user_ids), "a device could not be contacted")
        self.run(machine.outbox.flush())

    def share(self, room_id: str) -> None:
        self.run(self.machine.share(room_id, ignore_unverified=True))

    def rotate(self, room_id: str) -> None:
        self.machine.outbound.end(room_id)
        self.share(room_id)

    def rekey(self, room_id: str) -> None:
        # Keeps within the rate limit.
        self.server.now += limits.REKEYS.per / limits.REKEYS.times / limits.SECOND
        self.run(self.machine.rekey(room_id, ignore_unverified=True))

    def stored_bytes(self) -> int:
        return stored_bytes(self.machine.store.connection)

    def close(self) -> None:
        self.machine.store.close()

    @contextmanager
    def timing_core(self) -> Iterator[dict[str, float]]:
        """Gives the CPU milliseconds that the machine spends in each method of the keyring."""
        context = self.machine.context
        keyring, timed = context.keyring, _TimedKeyring(context.keyring)
        context.keyring = cast(Keyring, timed)
        try:
            yield timed.cpu_ms
        finally:
            context.keyring = keyring


class _TimedKeyring:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self.cpu_ms: dict[str, float] = defaultdict(float)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            start = time.process_time()
            result = getattr(self._keyring, name)(*arguments, **keywords)
            self.cpu_ms[name] += (time.process_time() - start) * 1000
            return result

        return timed
