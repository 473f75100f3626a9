"""The steps that every synchronous driver of a machine takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pqmatrix import Unreadable
from pqmatrix._machine.base.flows import Flow, Request, Response
from pqmatrix._machine.machine import Machine
from pqmatrix._machine.receiving.decryption import Decrypted

T = TypeVar("T")
Json = dict[str, Any]


def run_flow(flow: Flow[T], exchange: Callable[[Request], Response]) -> T:
    try:
        request = next(flow)
        while True:
            request = flow.send(exchange(request))
    except StopIteration as stop:
        result: T = stop.value
        return result


def rooms_of(sync: Json) -> Iterator[tuple[str, Json]]:
    for section in ("leave", "join"):
        yield from sync.get("rooms", {}).get(section, {}).items()


def encrypted_events(sync: Json) -> Iterator[tuple[str, Json]]:
    for room_id, room in rooms_of(sync):
        yield from ((room_id, e) for e in room["timeline"]["events"] if e["type"] == "m.room.encrypted")


def read_events(machine: Machine, events: Iterable[tuple[str, Json]], token: str) -> Flow[dict[str, Decrypted]]:
    """Finish a sync that has been applied. Returns what could be read, by event id."""
    yield from machine.before_reading()
    due = {(room_id, event["event_id"]): event for room_id, event in (*machine.timeline.late_events(), *events)}
    read = {}
    # The application's record of what it read is taken to commit with the sync token.
    with machine.store.transaction():
        for (room_id, event_id), event in due.items():
            if not isinstance(result := machine.timeline.decrypt(room_id, event, wait=True), Unreadable):
                machine.timeline.forget(room_id, event_id)
                read[event_id] = result
        machine.finish_sync(token)
    return read
