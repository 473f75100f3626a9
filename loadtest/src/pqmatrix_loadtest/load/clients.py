"""One face for the stock client and the pqmatrix machine."""

from collections.abc import Callable
from typing import Protocol

from pqmatrix import Protection, Settings
from pqmatrix._machine import Flow, Legacy, Machine

from ..driving import Json, read_sync
from ..homeserver import Account
from ..stock_client import StockClient

Events = list[tuple[str, Json]]


class Client(Protocol):
    def receive(self, sync: Json, since: str | None, events: Events) -> Flow[dict[str, Json]]:
        """The content of each event that was read with this client's full protection, by event id."""

    def upkeep(self, sync: Json) -> Flow[None]: ...
    def encrypt(self, room_id: str, content: Json) -> Flow[Json]: ...
    def end_session(self, room_id: str) -> None: ...
    def close(self) -> None: ...


class Classical:
    def __init__(self, account: Account, clock: Callable[[], float]) -> None:
        self._client = StockClient(account.user_id, account.device_id, None, clock)
        self._unread: Events = []

    def receive(self, sync: Json, since: str | None, events: Events) -> Flow[dict[str, Json]]:
        yield from ()
        self._client.apply(sync)
        # A sync holds at most 100 to-device events, so a key can come after its message.
        due = self._unread + events
        read = self._client.read(due)
        self._unread = [(room_id, event) for room_id, event in due if event["event_id"] not in read]
        return read

    def upkeep(self, sync: Json) -> Flow[None]:
        return self._client.refill(sync)

    def encrypt(self, room_id: str, content: Json) -> Flow[Json]:
        return self._client.encrypt(room_id, content)

    def end_session(self, room_id: str) -> None:
        self._client.end_session(room_id)

    def legacy(self, sync_token: str | None) -> Legacy:
        """What pqmatrix takes over from a client that has not talked yet."""
        return Legacy(self._client.account_pickle(), [], [], [], self._client.room_ids(), sync_token)

    def close(self) -> None:
        self._client.store.close()


class PostQuantum:
    def __init__(
        self, account: Account, clock: Callable[[], float], settings: Settings, legacy: Legacy | None = None
    ) -> None:
        self._machine = Machine.open(None, *account[:2], "", settings, clock=clock, read_legacy=lambda: legacy)

    def receive(self, sync: Json, since: str | None, events: Events) -> Flow[dict[str, Json]]:
        read = yield from read_sync(self._machine, sync, since, events)
        return {name: event.content for name, event in read.items() if event.protection is Protection.POST_QUANTUM}

    def upkeep(self, sync: Json) -> Flow[None]:
        return self._machine.upkeep()

    def encrypt(self, room_id: str, content: Json) -> Flow[Json]:
        return (yield from self._machine.encrypt(room_id, "m.room.message", content, ignore_unverified=True)).content

    def end_session(self, room_id: str) -> None:
        self._machine.rooms.end_session(room_id)

    def close(self) -> None:
        self._machine.close()
