"""The stock client as a benchmark's device."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pqmatrix._machine.base.flows import Flow

from ..driving import Json, encrypted_events, run_flow
from ..stock_client import StockClient
from .measure import stored_bytes
from .network import DEVICE_ID, Network

T = TypeVar("T")


class StockDevice:
    def __init__(self, network: Network, user_id: str, path: Path | None) -> None:
        self.user_id = user_id
        self._network = network
        self._client = StockClient(user_id, DEVICE_ID, path, lambda: network.server.now)
        self._since: str | None = None

    def publish(self) -> None:
        self._run(self._client.publish())

    def publish_prekeys(self, count: int) -> None:
        self._run(self._client.publish(count))

    def contact(self, user_ids: Sequence[str]) -> None:
        peers = self._run(self._client.devices_of(set(user_ids)))
        self._run(self._client.send(sorted(peers), "m.dummy", {}))

    def share(self, room_id: str) -> None:
        self._run(self._client.share(room_id))

    def rotate(self, room_id: str) -> None:
        self._client.end_session(room_id)
        self.share(room_id)

    def say(self, room_id: str) -> Json:
        content = self._run(self._client.encrypt(room_id, {"body": "hello"}))
        return self._network.server.add_event(room_id, self.user_id, "m.room.encrypted", content)

    def receive(self) -> dict[str, Any]:
        body = self._network.sync(self.user_id, self._since)
        self._since = body["next_batch"]
        self._client.apply(body)
        return self._client.read(encrypted_events(body))

    def stored_bytes(self) -> int:
        return stored_bytes(self._client.store)

    def close(self) -> None:
        self._client.store.close()

    def _run(self, flow: Flow[T]) -> T:
        return run_flow(flow, partial(self._network.exchange, self.user_id))
