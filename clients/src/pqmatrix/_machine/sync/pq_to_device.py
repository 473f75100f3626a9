"""Post-quantum to-device messages: decrypts them in order, and parks those that precede their handshake or PQ step."""

from dataclasses import dataclass

from msgspec import Struct
from unpaddedbase64 import decode_base64, encode_base64

from ..._core import DuplicateError, UnknownStepError, inspect_message
from ..base import limits, wire
from ..base.wire import Subject
from ..context import Part
from ..group.rekeys import Rekeys
from ..identities.device_lists import DeviceLists
from ..identities.devices import Device, Devices, Listing, Pin
from ..key_requests.incoming import Answering
from ..key_requests.outgoing import Asking
from ..pairwise.channels import Channels
from ..prekeys.theirs import PeerKeys
from ..receiving.sealed_keys import Unsealer
from ..rooms.state import Rooms
from ..sending.delivery import Delivery
from ..store.outgoing_requests import Wants


class _Content(Struct):
    m: str


@dataclass
class Inbox(Part):
    _devices: Devices
    _device_lists: DeviceLists
    _rooms: Rooms
    _peer_keys: PeerKeys
    _channels: Channels
    _rekeys: Rekeys
    _unsealer: Unsealer
    _delivery: Delivery
    _wants: Wants
    _asking: Asking
    _answering: Answering

    def receive(self, sender: str, content: object) -> None:
        self._open(sender, decode_base64(wire.parse(content, _Content).m))

    def _open(self, sender: str, message: bytes) -> None:
        info = inspect_message(message)
        channel_id, digest, handshake = info.channel_id, info.sender, info.handshake
        if channel := self._channels.get(channel_id):
            device = self._devices.get(channel.device)
            if device.user_id != sender:
                raise ValueError("a message in another user's channel")
            try:
                plaintext = self._channels.decrypt(channel, message)
            except DuplicateError:
                return
            except UnknownStepError:
                self._park(sender, channel_id, message)
                plaintext = None
            if plaintext is None:
                self._want_repair(sender, channel_id, device.digest)
            else:
                if device.listing != Listing.LISTED:
                    self._device_lists.doubt(sender)
                self._dispatch(device, plaintext, bool(channel.authenticated))
                if info.takes_step:
                    self._unpark(sender, channel_id)
        elif handshake is None:
            self._park(sender, channel_id, message)
            self._want_repair(sender, channel_id, digest)
        elif handshake[0].user_id != sender or handshake[0].digest == self._context.me.digest:
            raise ValueError("a handshake in another's name")
        elif opened := self._channels.accept(info, *handshake, message):
            if opened[0].listing != Listing.LISTED:
                # Anyone can make up identities, and each one is kept.
                if not self._context.allow(f"unlisted {sender}", limits.ANSWERS):
                    raise ValueError("too many handshakes from unlisted devices")
                self._device_lists.mark_stale([sender])
            self._dispatch(*opened, bool(info.signing_key))
            self._unpark(sender, channel_id)
        else:
            self._want_repair(sender, channel_id, digest)

    def _want_repair(self, sender: str, channel_id: bytes, digest: bytes) -> None:
        if self._context.allow(f"broken {sender}", limits.ANSWERS):
            self._wants.add(Subject.CHANNEL, "", encode_base64(channel_id), sender, digest.hex())

    def _park(self, sender: str, channel_id: bytes, message: bytes) -> None:
        if self._store.value("SELECT count(*) FROM inbox WHERE sender = ?", sender) < limits.MAX_PARKED_PER_SENDER:
            self._store.run(
                "INSERT INTO inbox VALUES (NULL, ?, ?, ?, ?)", sender, channel_id, message, self._context.now()
            )

    def _unpark(self, sender: str, channel_id: bytes) -> None:
        self._wants.remove(self._wants.find(Subject.CHANNEL, "", encode_base64(channel_id)))
        parked = self._store.run(
            "DELETE FROM inbox WHERE sender = ? AND channel = ? RETURNING id, message", sender, channel_id
        )
        for _, message in sorted(parked):
            with self._context.skipping_bad_input("a parked message", sender):
                self._open(sender, message)

    def _dispatch(self, device: Device, plaintext: bytes, authenticated: bool) -> None:
        """The ratchet has moved on, and stays so even if the payload is of no use."""
        with self._context.skipping_bad_input("a pairwise payload", device.user_id):
            match payload := wire.decode_payload(plaintext):
                case wire.RoomKey():
                    if payload.rekey is not None:
                        self._follow_rekey(device, payload, payload.rekey)
                    # Apart, so that the rekey holds even if its key is refused.
                    with self._context.skipping_bad_input("a room key", device.user_id):
                        self._receive_key(device, payload, authenticated)
                case wire.KeyRequest():
                    self._answering.receive(device, payload, authenticated=authenticated)
                case wire.EpochAnswer():
                    self._unsealer.receive_answer(payload)
                case wire.SessionAnswer():
                    self._asking.receive_answer(device, payload, authenticated=authenticated)
                case wire.Refusal():
                    self._asking.receive_refusal(device, payload, authenticated=authenticated)
                case wire.Repair():
                    self._repair(device, payload.channels)

    def _receive_key(self, sender: Device, key: wire.RoomKey, authenticated: bool) -> None:
        takes_unsigned = self._rooms.get(key.room_id).takes_unsigned_keys
        if not authenticated and (key.signed or not takes_unsigned):
            raise ValueError("it is for an authenticated room, and came in a channel without ML-DSA")
        if not (key.signed or takes_unsigned) and sender.pin == Pin.USURPER:
            raise ValueError("it is unsigned, and its device took the place of a pinned one")
        self._unsealer.receive_key(sender, key)

    def _follow_rekey(self, author: Device, key: wire.RoomKey, rotating_date: int) -> None:
        """Every rekey is followed, since any may be the one that locks a thief out.

        However many arrive, they cost our next message one new epoch, as a member's leaving does.
        """
        self._peer_keys.withdraw(author, rotating_date, wire.short_ids(key.withdrawn))
        self._rekeys.remember(key.room_id, key.epoch_id, author.user_id, author.digest)

    def _repair(self, device: Device, channel_ids: list[bytes]) -> None:
        for channel_id in channel_ids:
            self._channels.mark_broken(device, channel_id)
        if self._context.allow(f"repair {device.id}", limits.REPAIRS):
            self._wants.hasten(device.user_id)
            for channel_id in channel_ids:
                self._delivery.owe_again(device, channel_id)
