"""The steps that every synchronous driver of a machine takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pqmatrix._machine import Compute, Decrypted, Flow, Machine, Request, Response, Start, Wait

T = TypeVar("T")
Json = dict[str, Any]
_LATE_EVENTS_PER_SYNC = 10_000


def run_flow(flow: Flow[T], exchange: Callable[[Request], Response]) -> T:
    """One step at a time. A flow that is started beside this one runs to its end first."""
    result: object = None
    try:
        while True:
            match step := flow.send(result):
                case Request():
                    result = exchange(step)
                case Start():
                    result = run_flow(step.flow, exchange)
                case Wait():
                    result = step.until()
                case Compute():
                    result = step.work()
                case _:
                    result = None
    except StopIteration as stop:
        value: T = stop.value
        return value
    finally:
        flow.close()


def rooms_of(sync: Json) -> Iterator[tuple[str, Json]]:
    for section in ("leave", "join"):
        yield from sync.get("rooms", {}).get(section, {}).items()


def encrypted_events(sync: Json) -> Iterator[tuple[str, Json]]:
    for room_id, room in rooms_of(sync):
        yield from ((room_id, e) for e in room["timeline"]["events"] if e["type"] == "m.room.encrypted")


def read_sync(
    machine: Machine, sync: Json, since: str | None, events: Iterable[tuple[str, Json]]
) -> Flow[dict[str, Decrypted]]:
    """Returns what could be read of the events and of those that waited for a key, by event id."""
    yield from machine.receive_sync(sync, since)
    events = list(events)
    results = zip(events, machine.decrypt(events, live=True), strict=True)
    read = {event["event_id"]: result for (_, event), result in results if isinstance(result, Decrypted)}
    late = machine.late_events(_LATE_EVENTS_PER_SYNC)
    # The application's record of what it read is taken to commit with the sync token.
    machine.finish_sync(sync["next_batch"], late)
    return {event.source["event_id"]: event.decrypted for event in late} | read
