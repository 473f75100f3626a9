"""Readers whom we could not judge when we sent, and who get the key once we can.

A member whose devices we could not list is recorded in their place. A device whose certificate we could not fetch is
recorded itself.
"""

from collections.abc import Collection
from dataclasses import dataclass

from ..context import Part
from ..group.outbound import OutboundSessions
from ..identities.certificates import Certificates
from ..store.devices import Device
from ..store.outbound import OutboundSession
from ..store.shares import UnreachableUser


@dataclass
class UnreachableUsers(Part):
    _certificates: Certificates
    _outbound: OutboundSessions

    def lacking_certificate(self, devices: Collection[Device]) -> set[int]:
        """Those that would get an authenticated room's keys but for a certificate that we have not got yet."""
        ids = {d.id for d in devices if d.may_get_keys and not d.is_admitted(authenticated=True)}
        return ids and ids.intersection(d.id for d in self._certificates.missing({d.user_id for d in devices}))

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
        if not self._store.shares.has_reached():
            return
        with self._store.transaction():
            for session_id, device_id, first_index in self._store.shares.take_certified():
                device = self._store.devices.get(device_id)
                if device.may_get_keys and device.is_admitted(authenticated=True):
                    self._store.shares.add(session_id, [device_id], first_index)
            for row in self._store.shares.take_reached():
                if session := self._store.outbound.get(row.session):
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
                    if session.signed:
                        self._store.shares.await_certificates(
                            session.id, self.lacking_certificate(devices), row.first_index
                        )
