"""Members whose devices or certificates we could not get for a send. Each is recorded in place of those devices."""

from collections.abc import Collection
from dataclasses import dataclass

from ..context import Part
from ..group.outbound import OutboundSessions
from ..identities.certificates import Certificates
from ..store.outbound import OutboundSession
from ..store.shares import UnreachableUser


@dataclass
class UnreachableUsers(Part):
    _certificates: Certificates
    _outbound: OutboundSessions

    def allow_reuse(self, session: OutboundSession, users: Collection[str], *, ignore_unverified: bool) -> bool:
        """Their devices will get the key by the trust rule that was recorded, so a send needs that very rule."""
        recorded = self._store.shares.unreachable(session.id)
        return all(row.user_id in users and bool(row.ignore_unverified) == ignore_unverified for row in recorded)

    def record(self, session: OutboundSession, user_ids: Collection[str], *, ignore_unverified: bool) -> None:
        if new := set(user_ids).difference(row.user_id for row in self._store.shares.unreachable(session.id)):
            if not session.post_quantum_only:
                self._outbound.keep_signed_key(session)
            rows = (UnreachableUser(session.id, user_id, session.next_index, ignore_unverified) for user_id in new)
            self._store.shares.add_unreachable(rows)

    def admit(self) -> None:
        """Owe the key to the devices that are known by now."""
        if not (reached := self._store.shares.reached()):
            return
        awaited = self._certificates.awaited({row.user_id for row in reached})
        with self._store.transaction():
            for row in reached:
                session = self._store.outbound.get(row.session)
                if not (session and session.signed and row.user_id in awaited):
                    self._store.shares.delete_unreachable(row)
                if session:
                    devices = self._store.devices.listed([row.user_id])
                    admitted = [
                        device.id
                        for device in devices
                        if device.may_get_keys
                        and device.is_admitted(authenticated=session.signed)
                        and (row.ignore_unverified or not device.is_undecided(authenticated=session.signed))
                        and (device.is_post_quantum or not session.post_quantum_only)
                    ]
                    self._store.shares.add(session.id, admitted, row.first_index)
