"""Members whose server was down when we sent, so that we could not know their devices."""

from dataclasses import dataclass

from ..base.flows import Flow
from ..context import Part
from ..group.outbound import Session
from ..identities.device_lists import DeviceLists
from ..identities.devices import Devices
from ..rooms.state import Room, Rooms


@dataclass
class AbsentReaders(Part):
    _devices: Devices
    _device_lists: DeviceLists
    _rooms: Rooms

    def of(self, session: Session) -> set[str]:
        return set(self._store.column("SELECT user_id FROM absent_readers WHERE session = ?", session.id))

    def allows_reuse(self, session: Session, room: Room, *, ignore_unverified: bool) -> bool:
        """Their devices will get the key by the trust rule that was recorded, so a send needs that very rule."""
        rows = self._store.run("SELECT user_id, ignore_unverified FROM absent_readers WHERE session = ?", session.id)
        return all(self._rooms.has_reader(room, user) and bool(rule) == bool(ignore_unverified) for user, rule in rows)

    def record(self, session: Session, members: list[str], *, ignore_unverified: bool) -> None:
        if absent := set(self._device_lists.unanswered(members)) - self.of(session):
            signed_key = None if session.post_quantum else self._context.keyring.signed_key(session.secret)
            self._store.run_many(
                "INSERT INTO absent_readers VALUES (?, ?, ?, ?, ?)",
                ((session.id, user_id, session.next_index, ignore_unverified, signed_key) for user_id in absent),
            )

    def users(self) -> list[str]:
        return self._store.column("SELECT DISTINCT user_id FROM absent_readers")

    def look_for(self) -> Flow[None]:
        yield from self._device_lists.refresh(self.users())
        self.admit()

    def admit(self) -> None:
        """Owe the key to the devices that are known by now."""
        if not self._store.run("SELECT 1 FROM absent_readers LIMIT 1"):
            return
        with self._store.transaction():
            found = self._store.run(
                "DELETE FROM absent_readers WHERE user_id IN (SELECT user_id FROM users WHERE NOT stale) RETURNING *"
            )
            for session, user_id, first_index, ignore_unverified, signed_key in found:
                signed = self._store.value("SELECT signed FROM outbound WHERE id = ?", session)
                for device in self._devices.listed([user_id]):
                    is_trusted = ignore_unverified or not device.is_undecided(authenticated=signed)
                    # A post-quantum session has no signed key, and never gains a classical reader.
                    if device.may_get_keys and is_trusted and (device.is_post_quantum or signed_key):
                        self._store.run(
                            "INSERT OR IGNORE INTO shares (session, device, first_index, secret) VALUES (?, ?, ?, ?)",
                            *(session, device.id, first_index, None if device.is_post_quantum else signed_key),
                        )
