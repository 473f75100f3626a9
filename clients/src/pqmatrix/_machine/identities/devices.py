"""Other devices: their identities, pins and trust."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from ..._core import CryptoError, Descriptor
from ..context import Part, logger
from ..store.database import LIST, as_list


class Trust(IntEnum):
    """The first four are nio's."""

    UNSET = 0
    VERIFIED = 1
    BLACKLISTED = 2
    IGNORED = 3
    # Took a verified identity's place. Gets no key until the application decides about it.
    CHANGED = 4


class Listing(IntEnum):
    NEVER = 0  # known only from a handshake
    LISTED = 1
    REMOVED = 2


class Pin(IntEnum):
    """How far an identity can be relied on if Ed25519 and X25519 are broken."""

    FIRST_SIGHT = 0
    # Has the id or a classical key of a post-quantum device that we saw before it.
    USURPER = 1
    COMPARED = 2


class Identity(NamedTuple):
    user_id: str
    device_id: str
    ed25519: str
    curve25519: str
    pq_identity: str


class Device(NamedTuple):
    id: int
    user_id: str
    device_id: str
    ed25519: str
    curve25519: str
    pq_identity: str
    # Both are empty for a classical device, and for an identity that we cannot read.
    descriptor: bytes
    digest: bytes
    display_name: str
    listing: int
    trust: int
    downgraded: bool
    suite: int  # of its rotating key; 0 until we have seen one
    pin: int

    @property
    def is_post_quantum(self) -> bool:
        return bool(self.descriptor)

    @property
    def is_classical(self) -> bool:
        """Whether classical Olm may be used with it at all."""
        return not self.pq_identity and not self.downgraded

    def is_verified(self, *, authenticated: bool) -> bool:
        """Emoji verification rests on Curve25519, so an authenticated room takes only the fingerprint."""
        return self.trust == Trust.VERIFIED and (self.pin == Pin.COMPARED or not authenticated)

    def is_undecided(self, *, authenticated: bool) -> bool:
        """Whether it gets keys only from a sender who ignores unverified devices."""
        return self.trust in (Trust.UNSET, Trust.VERIFIED) and not self.is_verified(authenticated=authenticated)

    @property
    def may_get_keys(self) -> bool:
        is_usable = self.is_post_quantum or self.is_classical
        return is_usable and self.listing == Listing.LISTED and self.trust not in (Trust.BLACKLISTED, Trust.CHANGED)


class Devices(Part):
    def where(self, condition: str, *parameters: object) -> list[Device]:
        return [Device(*row) for row in self._store.run(f"SELECT * FROM devices WHERE {condition}", *parameters)]

    def get(self, row_id: int) -> Device:
        return self.where("id = ?", row_id)[0]

    def by_ids(self, row_ids: Iterable[int]) -> list[Device]:
        return self.where(f"id IN {LIST}", as_list(row_ids))

    def listed(self, user_ids: Iterable[str]) -> list[Device]:
        return self.where(f"user_id IN {LIST} AND listing = ?", as_list(user_ids), Listing.LISTED)

    def own_verified(self) -> list[Device]:
        return [device for device in self.listed([self._context.me.user_id]) if device.trust == Trust.VERIFIED]

    def set_trust(self, devices: Iterable[Device], trust: Trust) -> None:
        self._store.run(f"UPDATE devices SET trust = ? WHERE id IN {LIST}", trust, as_list(d.id for d in devices))

    def mark_compared(self, device: Device) -> None:
        self._store.run("UPDATE devices SET trust = ?, pin = ? WHERE id = ?", Trust.VERIFIED, Pin.COMPARED, device.id)

    def remember(self, identity: Identity) -> Device:
        """The identity's row. A new one is unlisted, so it gets no keys."""
        condition = " AND ".join(f"{column} = ?" for column in Identity._fields)
        if known := self.where(condition, *identity):
            return known[0]
        try:
            descriptor = Descriptor(*identity)
            encoded, digest = descriptor.encoded, descriptor.digest
        except CryptoError:
            encoded = digest = b""
        [row] = self._store.run(
            f"""INSERT INTO devices ({", ".join(Identity._fields)}, descriptor, digest, pin)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *""",
            *(*identity, encoded, digest, self._first_pin(identity)),
        )
        return Device(*row)

    def remember_descriptor(self, peer: Descriptor) -> Device:
        return self.remember(Identity(peer.user_id, peer.device_id, peer.ed25519, peer.curve25519, peer.pq_identity))

    def introduce(self, peer: Descriptor) -> Device:
        """Record the self-signed identity in a handshake."""
        device = self.remember_descriptor(peer)
        # The device itself says that it has upgraded, whatever the server lists.
        for former in self._namesakes(device):
            if former.listing == Listing.LISTED and _is_upgrade(former, device):
                self._list(device, former.display_name)
        return self.get(device.id)

    def update_listing(self, user_id: str, identities: dict[Identity, str], unverifiable: set[str]) -> None:
        """Apply a user's device list. An entry that failed verification changes nothing."""
        for identity, display_name in identities.items():
            self._list(self.remember(identity), display_name)
        present = {identity.device_id for identity in identities} | unverifiable
        self._remove(d for d in self.listed([user_id]) if d.device_id not in present)

    def _list(self, device: Device, display_name: str) -> None:
        others = self._namesakes(device)
        downgraded = not device.is_post_quantum and any(
            other.is_post_quantum and (other.listing != Listing.NEVER or other.ed25519 == device.ed25519)
            for other in others
        )
        trust = device.trust
        if device.listing != Listing.LISTED:
            trust = _inherited_trust(device, others)
            if downgraded:
                logger.warning(
                    "Device %r of %r was post-quantum and now is not; it gets no keys", device.device_id, device.user_id
                )
        # A pinned identity stays in use beside the classical one that claims its place.
        self._remove(other for other in others if not (downgraded and other.is_post_quantum))
        self._store.run(
            "UPDATE devices SET listing = ?, trust = ?, downgraded = ?, display_name = ? WHERE id = ?",
            *(Listing.LISTED, trust, downgraded, display_name, device.id),
        )

    def _first_pin(self, new: Identity) -> Pin:
        me = self._context.me
        is_ours = new.user_id == me.user_id and (
            new.device_id == me.device_id or new.ed25519 == me.ed25519 or new.curve25519 == me.curve25519
        )
        is_taken = self._store.run(
            """SELECT 1 FROM devices WHERE user_id = ? AND descriptor != x''
               AND (device_id = ? OR ed25519 = ? OR curve25519 = ?)""",
            *(new.user_id, new.device_id, new.ed25519, new.curve25519),
        )
        return Pin.USURPER if is_ours or is_taken else Pin.FIRST_SIGHT

    def _namesakes(self, device: Device) -> list[Device]:
        return self.where("user_id = ? AND device_id = ? AND id != ?", device.user_id, device.device_id, device.id)

    def _remove(self, devices: Iterable[Device]) -> None:
        listed = as_list(d.id for d in devices if d.listing == Listing.LISTED)
        self._store.run(f"UPDATE devices SET listing = ? WHERE id IN {LIST}", Listing.REMOVED, listed)


def _is_upgrade(former: Device, device: Device) -> bool:
    same_keys = (former.ed25519, former.curve25519) == (device.ed25519, device.curve25519)
    return same_keys and not former.pq_identity and not former.downgraded and device.listing == Listing.NEVER


def _inherited_trust(device: Device, others: list[Device]) -> int:
    """An upgrade keeps its trust. Any other newcomer under a known device id is a stranger, or worse."""
    for former in others:
        if former.listing == Listing.LISTED and _is_upgrade(former, device):
            return former.trust
    earlier = {other.trust for other in [device, *others]}
    if Trust.BLACKLISTED in earlier:
        return Trust.BLACKLISTED
    return Trust.CHANGED if earlier & {Trust.VERIFIED, Trust.CHANGED} else Trust.UNSET
