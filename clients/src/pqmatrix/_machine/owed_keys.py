"""Who cannot read a message of ours yet, because its key has not reached the server."""

from collections import defaultdict
from dataclasses import dataclass

from .._types import Blocker, Obstacle
from .audience import Audience
from .context import Part
from .devices import Device, Devices
from .outbound import Outbound, Session
from .outbox import Outbox
from .rekeys import Rekeys
from .rooms import Rooms
from .store import LIST, as_list


@dataclass
class OwedKeys(Part):
    _devices: Devices
    _rooms: Rooms
    _outbound: Outbound
    _outbox: Outbox
    _rekeys: Rekeys

    def blockers(self, room_id: str | None = None) -> list[Blocker]:
        """In one room, or in any. A device that has since been shut out is owed nothing."""
        queued: defaultdict[int, set[tuple[str, str]]] = defaultdict(set)
        for session_id, addresses in self._outbox.queued_keys():
            queued[session_id] |= addresses
        found = []
        for session in self._outbound.where(
            f"room_id = coalesce(?, room_id) AND (id IN (SELECT session FROM shares WHERE owed) OR id IN {LIST})",
            *(room_id, as_list(queued)),
        ):
            devices = [device for device in self._lacking(session, queued[session.id]) if device.may_get_keys]
            readers = Audience.of(self._rooms.get(session.room_id), devices).readers
            found += [Blocker(device.user_id, device.device_id, Obstacle.KEY_OWED) for device in readers]
        absent = self._store.column(
            """SELECT user_id FROM absent_readers JOIN outbound ON id = session
               WHERE room_id = coalesce(?, room_id) AND first_index < next_index""",
            room_id,
        )
        return list(dict.fromkeys(found + [Blocker(user_id, "", Obstacle.NO_DEVICE_LIST) for user_id in absent]))

    def _lacking(self, session: Session, queued: set[tuple[str, str]]) -> list[Device]:
        # A key that opens no message matters only if it announces a rekey.
        is_rekey = self._rekeys.is_ours(session.room_id, session.epoch_id)
        shares = dict(
            self._store.run(
                "SELECT device, owed FROM shares WHERE session = ? AND (first_index < ? OR ?)",
                *(session.id, session.next_index, is_rekey),
            )
        )
        return [d for d in self._devices.by_ids(shares) if shares[d.id] or (d.user_id, d.device_id) in queued]
