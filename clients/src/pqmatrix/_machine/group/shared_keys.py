"""Megolm keys from an inviter's bundle.

They rest on the inviter's word alone, so they are kept apart: they pin no identity, and never displace or relabel a
key that came another way. An event is tried with them only if no other key opens it.
"""

from dataclasses import dataclass

import msgspec

from ..._core import StoredKey, check_signer
from ..._types import strength
from ..base import limits, wire
from ..base.wire import NO_USER, BadInput, Origin, Shared, Signer
from ..context import Part
from ..rooms.state import Rooms
from ..store.inbound import InboundSession
from .inbound import InboundSessions


@dataclass
class SharedKeys(Part):
    _rooms: Rooms
    _inbound: InboundSessions

    def add(self, room_id: str, origin: Origin, key: StoredKey, shared: Shared, *, post_quantum_only: bool) -> bool:
        """Returns whether it was new. The user in `origin` is ignored, since `shared` names it."""
        origin = Origin(shared.user_id, origin.curve25519, origin.ed25519)
        if shared.signer:
            peer = check_signer(shared.signer.descriptor, shared.signer.key)
            if (peer.curve25519, peer.ed25519) != (origin.curve25519, origin.ed25519):
                raise BadInput("the signer is not the session's device")
        is_strong = strength(shared.suite) >= self._rooms.get(room_id).min_strength
        suite = shared.suite if post_quantum_only and is_strong and not self._inbound.came_classically(key) else 0
        signer = wire.encode(shared.signer) if shared.signer else None
        new = InboundSession(
            *(0, key.session_id, room_id, origin, key.index, suite, post_quantum_only, None, True, key.blob),
            shareable=True,
            shared_by=shared.inviter,
            shared_signer=signer,
        )
        held = self._store.inbound.claims_and_shared(room_id, key.session_id)
        if sum(other.shared_by == shared.inviter for other in held) >= limits.CLAIMS_PER_ANSWER or any(
            self._covers(other, new) for other in held
        ):
            return False
        self._store.inbound.save(new)
        self._store.waiting.mark_ready(room_id, key.session_id)
        return True

    def _covers(self, held: InboundSession, new: InboundSession) -> bool:
        """Whether a key that we hold opens all that the new one does, as the same sender's."""
        is_same_signer = held.shared_signer == new.shared_signer if held.shared_by else held.is_signed == new.is_signed
        return (
            (held.origin, True) == (new.origin, is_same_signer)
            and held.first_index <= new.first_index
            and self._context.keyring.keys_are_connected(held.secret, new.secret)
        )


def shared_signer_of(key: InboundSession) -> Signer | None:
    return msgspec.msgpack.decode(key.shared_signer, type=Signer) if key.shared_signer else None


def as_passed_on(key: InboundSession) -> tuple[InboundSession, Shared | None]:
    """For the vault, a file or an answer. A shared key looks like an imported one there, with the rest beside it."""
    if key.shared_by is None:
        return key, None
    shared = Shared(key.shared_by, key.origin.user_id, key.suite, shared_signer_of(key))
    return key._replace(origin=Origin(NO_USER, key.origin.curve25519, key.origin.ed25519), suite=0), shared
