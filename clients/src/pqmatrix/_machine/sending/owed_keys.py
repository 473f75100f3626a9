"""Who cannot read a message of ours yet, because its key has not reached the server."""

from collections import defaultdict
from dataclasses import dataclass

from ..._types import Blocker, Obstacle
from ..context import Part
from ..group.outbound import IS_NEEDED, Outbound, Session
from ..identities.devices import Device, Devices
from ..pairwise.queue import Outbox
from ..rooms.recipients import Audience
from ..rooms.state import Rooms
from ..store.database import LIST, as_list


@dataclass
class OwedKeys(Part):
    _devices: Devices
    _rooms: Rooms
    _outbound: Outbound
    _outbox: Outbox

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
            f"""SELECT user_id FROM absent_readers JOIN outbound ON id = session
               WHERE room_id = coalesce(?, room_id) AND {IS_NEEDED}""",
            room_id,
        )
        return list(dict.fromkeys(found + [Blocker(user_id, "", Obstacle.NO_DEVICE_LIST) for user_id in absent]))

    def _lacking(self, session: Session, queued: set[tuple[str, str]]) -> list[Device]:
        sql = f"SELECT device, owed FROM shares JOIN outbound ON id = session WHERE session = ? AND {IS_NEEDED}"
        shares = dict(self._store.run(sql, session.id))
        return [d for d in self._devices.by_ids(shares) if shares[d.id] or (d.user_id, d.device_id) in queued]
