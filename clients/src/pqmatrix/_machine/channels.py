"""Pairwise post-quantum sessions."""

from collections.abc import Sequence
from typing import NamedTuple

from unpaddedbase64 import encode_base64

from .._core import Descriptor, OutOfStepError
from .._types import strength
from . import limits, wire
from .context import Context
from .devices import Device, Devices
from .http import Flow, batches
from .outbox import Outbox
from .peer_keys import PeerKeys
from .prekeys import Prekeys
from .publisher import Publisher
from .wire import KeyKind

_NEXT_TURN = "(SELECT coalesce(max(turn), 0) + 1 FROM channels WHERE device = ?)"


class Channel(NamedTuple):
    id: bytes
    device: int
    suite: int
    secret: bytes


class Channels:
    def __init__(
        self,
        context: Context,
        devices: Devices,
        prekeys: Prekeys,
        publisher: Publisher,
        peer_keys: PeerKeys,
        outbox: Outbox,
    ) -> None:
        self._context = context
        self._store = context.store
        self._devices = devices
        self._prekeys = prekeys
        self._publisher = publisher
        self._peer_keys = peer_keys
        self._outbox = outbox

    def get(self, channel_id: bytes) -> Channel | None:
        rows = self._store.run("SELECT id, device, suite, secret FROM channels WHERE id = ?", channel_id)
        return Channel(*rows[0]) if rows else None

    def best(self, device: Device, min_strength: int) -> Channel | None:
        rows = self._store.run(
            "SELECT id, device, suite, secret FROM channels WHERE device = ? AND NOT broken ORDER BY turn DESC",
            device.id,
        )
        return next((Channel(*row) for row in rows if strength(row[2]) >= min_strength), None)

    def open_missing(self, devices: Sequence[Device], min_strength: int, refreshed: set[int]) -> Flow[None]:
        return self.open([device for device in devices if not self.best(device, min_strength)], min_strength, refreshed)

    def open(self, devices: Sequence[Device], min_strength: int, refreshed: set[int]) -> Flow[None]:
        """Start a channel with each device that has a usable prekey."""
        for batch in batches(devices):
            keys = yield from self._peer_keys.for_handshakes(batch, min_strength, refreshed)
            started = self._context.keyring.initiate([(device.descriptor, key.encoded) for device, key in keys])
            with self._store.transaction(durable=False):
                for (device, key), result in zip(keys, started, strict=True):
                    if result:
                        self._add(Channel(result[0], device.id, key.suite, result[1]))

    def send(self, messages: Sequence[tuple[Device, wire.Payload]], min_strength: int) -> dict[int, bytes]:
        """Queue one message for each device that has a channel. Returns the channel used, by device."""
        ready = [(d, channel, payload) for d, payload in messages if (channel := self.best(d, min_strength))]
        if len({device.id for device, _, _ in ready}) != len(ready):
            raise AssertionError("two messages would be encrypted from one ratchet state")
        results = self._context.keyring.encrypt(
            [(channel.secret, wire.encode(payload)) for _, channel, payload in ready]
        )
        used, contents = {}, []
        with self._store.transaction():
            for (device, channel, _), result in zip(ready, results, strict=True):
                if result is None:
                    self.mark_broken(device, channel.id)
                    continue
                self._store.run("UPDATE channels SET secret = ? WHERE id = ?", result[0], channel.id)
                contents.append((device, {"m": encode_base64(result[1])}))
                used[device.id] = channel.id
            has_keys = any(isinstance(payload, wire.RoomKey) for _, payload in messages)
            self._outbox.add(wire.MESSAGE_TYPE, contents, has_keys=has_keys)
        return used

    def decrypt(self, channel: Channel, message: bytes) -> bytes | None:
        """None means that the message is authentic, but the channel can no longer follow it."""
        try:
            secret, plaintext = self._context.keyring.decrypt(channel.secret, message)
        except OutOfStepError:
            self._store.run("UPDATE channels SET broken = 1 WHERE id = ?", channel.id)
            return None
        self._store.run(
            f"UPDATE channels SET secret = ?, turn = {_NEXT_TURN} WHERE id = ?", secret, channel.device, channel.id
        )
        return plaintext

    def accept(
        self, channel_id: bytes, initiator: Descriptor, prekey_id: bytes, message: bytes
    ) -> tuple[Device, bytes] | None:
        """Open a first message. None means that we do not hold its prekey."""
        if self._store.run("SELECT 1 FROM used_handshakes WHERE channel = ?", channel_id):
            raise ValueError("replayed handshake")
        prekey = self._prekeys.find(prekey_id)
        if prekey is None:
            return None
        secret, plaintext = self._context.keyring.accept(prekey.secret, message)
        device = self._devices.introduce(initiator)
        self._add(Channel(channel_id, device.id, prekey.suite, secret))
        if prekey.kind == KeyKind.ONE_TIME:
            self._prekeys.consume(prekey.id)
        else:
            self._store.run("INSERT INTO used_handshakes VALUES (?, ?)", channel_id, prekey.id)
        self._publisher.note_handshake(device.user_id, prekey)
        return device, plaintext

    def mark_broken(self, device: Device, channel_id: bytes) -> None:
        """It is kept for what may still arrive on it."""
        self._store.run("UPDATE channels SET broken = 1 WHERE id = ? AND device = ?", channel_id, device.id)

    def _add(self, channel: Channel) -> None:
        self._store.run(
            f"INSERT INTO channels (id, device, suite, secret, turn) VALUES (?, ?, ?, ?, {_NEXT_TURN})",
            *channel,
            channel.device,
        )
        self._store.run(
            """DELETE FROM channels WHERE id IN (SELECT id FROM channels
               WHERE device = ? ORDER BY turn DESC LIMIT -1 OFFSET ?)""",
            channel.device,
            limits.SESSIONS_PER_DEVICE,
        )
