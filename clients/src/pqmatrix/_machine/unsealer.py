"""Brings sealed Megolm keys and their PSKs together, whichever comes first and by whichever route."""

from dataclasses import dataclass

from unpaddedbase64 import encode_base64

from .._core import sealed_session_id, wrap_prekey_id
from . import limits, wire
from .context import Part, logger
from .devices import Device, Devices
from .epochs import Epoch, Epochs
from .http import Flow, RequestFailed
from .module_api import ModuleApi
from .prekeys import Prekeys
from .room_keys import Label, RoomKeys
from .wants import Wants
from .wire import Origin, Subject


def origin_of(device: Device) -> Origin:
    return Origin(device.user_id, device.curve25519, device.ed25519)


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
        if message.grant:
            self.receive_grant(message.epoch_id, message.grant)
        if epoch := self._epochs.get(message.epoch_id):
            self._unseal(epoch, message.room_id, sender, message.post_quantum, message.signed, message.sealed)
            return
        self._store.run(
            "INSERT OR IGNORE INTO sealed_keys VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(
                message.epoch_id,
                message.room_id,
                session_id,
                sender.id,
                message.post_quantum,
                message.signed,
                message.sealed,
                self._context.now(),
            ),
        )
        self._store.set(mailbox_due=True)
        self._wants.add(
            Subject.EPOCH, message.room_id, encode_base64(message.epoch_id), sender.user_id, sender.digest.hex()
        )

    def unwrap(self, epoch_id: bytes, grant: wire.Grant) -> bytes | None:
        """The PSK, if the wrap is for a key of ours and meets the commitment."""
        try:
            if prekey := self._prekeys.find(wrap_prekey_id(grant.wrap)):
                wire.decode_header(grant.header)
                return self._context.keyring.unwrap(prekey.secret, epoch_id, grant.header, grant.wrap)
        except wire.MALFORMED as error:
            logger.warning("Ignoring a wrapped PSK: %s", error)
        return None

    def receive_grant(self, epoch_id: bytes, grant: wire.Grant) -> None:
        if self._epochs.get(epoch_id) or not (secret := self.unwrap(epoch_id, grant)):
            return
        epoch = self._epochs.add(epoch_id, grant.header, secret, grant.roster)
        self._wants.remove(self._wants.find(Subject.EPOCH, epoch.room_id, encode_base64(epoch_id)))
        waiting = self._store.run(
            "DELETE FROM sealed_keys WHERE epoch = ? RETURNING room_id, device, post_quantum, signed, sealed", epoch_id
        )
        for room_id, device, post_quantum, signed, sealed in waiting:
            self._unseal(epoch, room_id, self._devices.get(device), post_quantum, signed, sealed)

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

    def _unseal(
        self, epoch: Epoch, room_id: str, sender: Device, post_quantum: bool, signed: bool, sealed: bytes
    ) -> None:
        try:
            if epoch.room_id != room_id:
                raise ValueError("its epoch belongs to another room")
            key = self._context.keyring.unseal(epoch.secret, room_id, sender.descriptor, sealed)
        except wire.MALFORMED as error:
            logger.warning("Ignoring a room key from %r: %s", sender.user_id, error)
            return
        if signed or not epoch.authenticated:
            self._epochs.vouch(epoch, sender)
        label = Label(epoch.suite, True, sender.id if signed else None) if post_quantum else Label()
        if self._room_keys.add(room_id, origin_of(sender), key, label):
            self._room_keys.announce("m.room_key", room_id, key.session_id, origin_of(sender))
