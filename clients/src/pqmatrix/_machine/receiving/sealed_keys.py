"""Brings sealed Megolm keys and their PSKs together, whichever comes first and by whichever route."""

from dataclasses import dataclass
from typing import NamedTuple

from unpaddedbase64 import encode_base64

from ..._core import sealed_session_id, wrap_prekey_id
from ..._types import strength
from ..base import limits, wire
from ..base.flows import Flow, RequestFailed
from ..base.wire import KeyKind, Origin, Subject
from ..context import Part, logger
from ..group.epochs import Epoch, Epochs
from ..group.inbound import RoomKeys
from ..group.labels import Label, Scope
from ..homeserver.module_api import ModuleApi
from ..identities.devices import Device, Devices
from ..prekeys.ours import OwnPrekey, Prekeys
from ..store.outgoing_requests import Wants


def origin_of(device: Device) -> Origin:
    return Origin(device.user_id, device.curve25519, device.ed25519)


class _Sealed(NamedTuple):
    room_id: str
    device: int
    post_quantum: bool
    signed: bool
    declared: bool
    sealed: bytes


_COLUMNS = ", ".join(_Sealed._fields)


@dataclass
class Unsealer(Part):
    _devices: Devices
    _prekeys: Prekeys
    _module: ModuleApi
    _epochs: Epochs
    _room_keys: RoomKeys
    _wants: Wants

    def receive_key(self, sender: Device, message: wire.RoomKey) -> None:
        session_id = sealed_session_id(message.sealed)
        key = _Sealed(
            message.room_id, sender.id, message.post_quantum, message.signed, message.declared is True, message.sealed
        )
        if message.grant:
            self.receive_grant(message.epoch_id, message.grant)
        if epoch := self._epochs.get(message.epoch_id):
            self._unseal(epoch, sender, key)
            return
        self._store.run(
            f"""INSERT OR IGNORE INTO sealed_keys ({_COLUMNS}, epoch, session_id, created)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            *(*key, message.epoch_id, session_id, self._context.now()),
        )
        self._store.set(mailbox_due=True)
        self._wants.add(
            Subject.EPOCH, message.room_id, encode_base64(message.epoch_id), sender.user_id, sender.digest.hex()
        )

    def receive_grant(self, epoch_id: bytes, grant: wire.Grant) -> None:
        """A PSK that is wrapped to one of our rotating keys."""
        try:
            key_id, is_known = wrap_prekey_id(grant.wrap), bool(self._epochs.get(epoch_id))
            is_withdrawn = key_id in self._prekeys.withdrawn
            if is_known and not is_withdrawn:
                return
            if not (prekey := self._prekeys.get(key_id) if is_withdrawn else self._prekeys.find(key_id)):
                return
            secret = self._unwrap(prekey, KeyKind.ROTATING, epoch_id, grant)
        except wire.MALFORMED as error:
            logger.warning("Ignoring a wrapped PSK: %s", error)
            return
        self._take_psk(epoch_id, grant, secret)
        # Whoever made this wrap had not heard of our rekey, so a thief may hold the PSK.
        if is_withdrawn:
            self._epochs.retire(epoch_id)

    def receive_answer(self, answer: wire.EpochAnswer) -> None:
        room_id = wire.decode_header(answer.grant.header).room_id
        is_wanted = self._wants.find(Subject.EPOCH, room_id, encode_base64(answer.epoch_id))
        if is_wanted and (secret := self.unwrap_answer(answer.epoch_id, answer.grant)):
            self._take_psk(answer.epoch_id, answer.grant, secret)

    def unwrap_answer(self, epoch_id: bytes, grant: wire.Grant) -> bytes | None:
        """None if its request's secret is gone, as after an earlier answer."""
        prekey = self._prekeys.get(wrap_prekey_id(grant.wrap))
        return self._unwrap(prekey, KeyKind.REQUEST, epoch_id, grant) if prekey else None

    def _unwrap(self, prekey: OwnPrekey, kind: KeyKind, epoch_id: bytes, grant: wire.Grant) -> bytes:
        if prekey.kind != kind:
            raise ValueError("it is wrapped to the wrong kind of prekey")
        if strength(prekey.suite) < strength(wire.decode_header(grant.header).suite):
            raise ValueError("it is wrapped under a weaker KEM than its header says")
        return self._context.keyring.unwrap(prekey.secret, epoch_id, grant.header, grant.wrap)

    def _take_psk(self, epoch_id: bytes, grant: wire.Grant, secret: bytes) -> None:
        epoch = self._epochs.add(epoch_id, grant.header, secret, grant.roster)
        self._wants.remove(self._wants.find(Subject.EPOCH, epoch.room_id, encode_base64(epoch_id)))
        waiting = self._store.run(f"DELETE FROM sealed_keys WHERE epoch = ? RETURNING {_COLUMNS}", epoch_id)
        for key in map(_Sealed._make, waiting):
            self._unseal(epoch, self._devices.get(key.device), key)

    @property
    def is_mailbox_due(self) -> bool:
        return bool(self._store.get("mailbox_due")) and self._module.is_present

    def drain_mailbox(self) -> Flow[None]:
        """Each PSK is saved before its ciphertext is acknowledged."""
        for _ in range(limits.MAILBOX_PAGES):
            page = yield from self._module.mailbox()
            with self._store.transaction():
                for item in page.ciphertexts:
                    self.receive_grant(item.epoch_id, wire.Grant(item.header, item.wrap))
            if page.ciphertexts:
                yield from self._module.acknowledge([item.id for item in page.ciphertexts])
            if not page.more:
                self._store.set(mailbox_due=False)
                return
        raise RequestFailed("The mailbox is still not empty")

    def _unseal(self, epoch: Epoch, sender: Device, sealed: _Sealed) -> None:
        room_id = sealed.room_id
        try:
            if epoch.room_id != room_id:
                raise ValueError("its epoch belongs to another room")
            key = self._context.keyring.unseal(epoch.secret, room_id, sender.descriptor, sealed.sealed)
        except wire.MALFORMED as error:
            logger.warning("Ignoring a room key from %r: %s", sender.user_id, error)
            return
        if sealed.signed or not epoch.authenticated:
            self._epochs.vouch(epoch, sender)
        scope = Scope.DECLARING_EVENTS if sealed.declared else Scope.UNDECIDED
        label = (
            Label(epoch.suite, True, sender.id if sealed.signed else None, scope) if sealed.post_quantum else Label()
        )
        if self._room_keys.add(room_id, origin_of(sender), key, label):
            self._room_keys.announce("m.room_key", room_id, key.session_id, origin_of(sender))
