"""Pairwise post-quantum sessions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unpaddedbase64 import encode_base64

from ..._core import Descriptor, MessageInfo, OutOfStepError
from ..._types import strength
from ..base import limits, wire
from ..base.flows import Flow, batches
from ..base.policy import Floor
from ..base.wire import KeyKind
from ..context import Part
from ..identities.devices import Device, Devices
from ..identities.signers import Signers
from ..prekeys.ours import Prekeys
from ..prekeys.publisher import Publisher
from ..prekeys.theirs import PeerKeys
from ..store.database import LIST, as_list
from .queue import Outbox

_COLUMNS = "id, device, suite, authenticated, secret"
_NEXT_TURN = "(SELECT coalesce(max(turn), 0) + 1 FROM channels WHERE device = ?)"


class Channel(NamedTuple):
    id: bytes
    device: int
    suite: int
    authenticated: bool
    secret: bytes


@dataclass
class Channels(Part):
    _devices: Devices
    _prekeys: Prekeys
    _publisher: Publisher
    _peer_keys: PeerKeys
    _outbox: Outbox
    _signers: Signers

    def get(self, channel_id: bytes) -> Channel | None:
        rows = self._store.run(f"SELECT {_COLUMNS} FROM channels WHERE id = ?", channel_id)
        return Channel(*rows[0]) if rows else None

    def best(self, device: Device, floor: Floor) -> Channel | None:
        return self._best_of([device], floor).get(device.id)

    def _best_of(self, devices: Iterable[Device], floor: Floor) -> dict[int, Channel]:
        rows = self._store.run(
            f"""SELECT {_COLUMNS} FROM channels WHERE device IN {LIST} AND authenticated >= ? AND NOT broken
                ORDER BY device, turn""",
            as_list(device.id for device in devices),
            floor.authenticated,
        )
        return {
            channel.device: channel for channel in map(Channel._make, rows) if strength(channel.suite) >= floor.strength
        }

    def open_missing(self, devices: Sequence[Device], floor: Floor, refreshed: set[int]) -> Flow[None]:
        present = self._best_of(devices, floor)
        return self.open([device for device in devices if device.id not in present], floor, refreshed)

    def open(self, devices: Sequence[Device], floor: Floor, refreshed: set[int]) -> Flow[None]:
        """Start a channel with each device that has a usable prekey."""
        for batch in batches(devices):
            keys = yield from self._peer_keys.for_handshakes(batch, floor, refreshed)
            yield from self._context.pause()
            started = self._context.keyring.initiate(
                [(device.descriptor, key.encoded) for device, key in keys], floor.authenticated, self._context.now()
            )
            with self._store.transaction(durable=False):
                for (device, key), result in zip(keys, started, strict=True):
                    if result:
                        self._add(Channel(result[0], device.id, key.suite, floor.authenticated, result[1]))

    def send(
        self, messages: Sequence[tuple[Device, wire.Payload]], floor: Floor, key_of: int | None = None
    ) -> dict[int, bytes]:
        """Queue one message for each device that has a channel. Returns the channel used, by device.

        `key_of` is the Megolm session of ours whose key they share.
        """
        best = self._best_of((device for device, _ in messages), floor)
        ready = [(device, best[device.id], payload) for device, payload in messages if device.id in best]
        if len({device.id for device, _, _ in ready}) != len(ready):
            raise AssertionError("two messages would be encrypted from one ratchet state")
        settings = self._context.settings
        results = self._context.keyring.encrypt(
            [(channel.secret, wire.encode(payload)) for _, channel, payload in ready],
            self._context.now(),
            settings.ratchet_messages,
            int(settings.ratchet_days * limits.DAY),
        )
        used, contents, states = {}, [], []
        with self._store.transaction():
            for (device, channel, _), result in zip(ready, results, strict=True):
                if result is None:
                    self.mark_broken(device, channel.id)
                    continue
                states.append((result[0], channel.id))
                contents.append((device, {"m": encode_base64(result[1])}))
                used[device.id] = channel.id
            self._store.run_many("UPDATE channels SET secret = ? WHERE id = ?", states)
            self._outbox.add(wire.MESSAGE_TYPE, contents, key_of=key_of)
        return used

    def decrypt(self, channel: Channel, message: bytes) -> bytes | None:
        """None means that the message is authentic, but the channel can no longer follow it."""
        try:
            secret, plaintext = self._context.keyring.decrypt(channel.secret, message, self._context.now())
        except OutOfStepError:
            self._store.run("UPDATE channels SET broken = 1 WHERE id = ?", channel.id)
            return None
        self._store.run(
            f"UPDATE channels SET secret = ?, turn = {_NEXT_TURN} WHERE id = ?", secret, channel.device, channel.id
        )
        return plaintext

    def accept(
        self, info: MessageInfo, initiator: Descriptor, prekey_id: bytes, message: bytes
    ) -> tuple[Device, bytes] | None:
        """Open a first message. None means that we do not hold its prekey."""
        channel_id = info.channel_id
        if self._store.run("SELECT 1 FROM used_handshakes WHERE channel = ?", channel_id):
            raise ValueError("replayed handshake")
        prekey = self._prekeys.find(prekey_id)
        if prekey is None:
            return None
        listed = self._devices.where("ed25519 = ? AND descriptor = ? AND listing", initiator.ed25519, initiator.encoded)
        verified = initiator.encoded if listed else None
        secret, plaintext = self._context.keyring.accept(prekey.secret, message, self._context.now(), verified)
        device = self._devices.introduce(initiator)
        if info.signing_key:
            self._signers.add(device, info.signing_key)
        self._add(Channel(channel_id, device.id, prekey.suite, bool(info.signing_key), secret))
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
            f"INSERT INTO channels ({_COLUMNS}, turn) VALUES (?, ?, ?, ?, ?, {_NEXT_TURN})",
            *channel,
            channel.device,
        )
        self._store.run(
            """DELETE FROM channels WHERE id IN (SELECT id FROM channels
               WHERE device = ? AND authenticated = ? ORDER BY turn DESC LIMIT -1 OFFSET ?)""",
            channel.device,
            channel.authenticated,
            limits.SESSIONS_PER_DEVICE,
        )
