"""Gets each Megolm key to the devices that are owed it. A device that cannot be reached stays owed."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import strength
from ..base import limits, wire
from ..base.flows import Flow, batches
from ..base.policy import REQUIRED, Floor
from ..context import Part
from ..group.epochs import Epoch, Epochs
from ..group.inbound import RoomKeys
from ..group.labels import Scope
from ..group.outbound import Outbound, Session
from ..group.rekeys import Rekeys
from ..homeserver.module_api import ModuleApi
from ..identities.devices import Device, Devices, Pin
from ..pairwise.channels import Channels
from ..pairwise.olm import Olm, OlmMessage
from ..prekeys.ours import Prekeys
from ..prekeys.theirs import PeerKeys
from ..rooms.state import Rooms
from ..store.database import LIST, as_list


@dataclass
class Delivery(Part):
    _devices: Devices
    _rooms: Rooms
    _module: ModuleApi
    _prekeys: Prekeys
    _peer_keys: PeerKeys
    _channels: Channels
    _olm: Olm
    _epochs: Epochs
    _rekeys: Rekeys
    _outbound: Outbound
    _room_keys: RoomKeys

    def is_due(self, session: Session) -> bool:
        return bool(self._owed(session))

    def deliver_all(self) -> Flow[None]:
        refreshed: set[int] = set()
        owed = self._devices.where("id IN (SELECT device FROM shares WHERE owed)")
        if not owed:
            return
        due = as_list(device.id for device in self._to_try(owed))
        for session in self._outbound.where(f"id IN (SELECT session FROM shares WHERE owed AND device IN {LIST})", due):
            yield from self.deliver(session, refreshed)

    def deliver(self, session: Session, refreshed: set[int]) -> Flow[None]:
        """Put the key messages in the outbox."""
        owed = self._owed(session)
        for batch in batches([device for device in owed if device.is_post_quantum], limits.MODULE_BATCH):
            yield from self._deliver_post_quantum(session, batch, refreshed)
        for batch in batches([device for device in owed if device.is_classical]):
            yield from self._deliver_classical(session, batch)

    def owe_again(self, device: Device, channel_id: bytes) -> None:
        """The device could not read what we sent through this channel."""
        lost = self._store.run(
            """SELECT id, epoch FROM outbound CROSS JOIN shares ON session = id
               WHERE device = ? AND channel = ? ORDER BY id DESC LIMIT ?""",
            *(device.id, channel_id, limits.SHARES_PER_REPAIR),
        )
        for session, epoch_id in lost:
            self._store.run("UPDATE shares SET owed = 1 WHERE session = ? AND device = ?", session, device.id)
            self._epochs.doubt_holder(epoch_id, device)

    def _owed(self, session: Session) -> list[Device]:
        owed = self._devices.where("id IN (SELECT device FROM shares WHERE session = ? AND owed)", session.id)
        if not owed:
            return []
        room = self._rooms.get(session.room_id)
        if room.is_authenticated or session.signed:
            owed = [device for device in owed if device.pin != Pin.USURPER]
        return [device for device in self._to_try(owed) if device.is_post_quantum or room.mode < REQUIRED]

    def _still_allowed(self, devices: Sequence[Device]) -> list[Device]:
        """The application or a sync may have shut a device out while we waited."""
        return [device for device in self._devices.by_ids(d.id for d in devices) if device.may_get_keys]

    def _to_try(self, devices: list[Device]) -> list[Device]:
        waiting = self._context.backing_off(f"reach {device.id}" for device in devices)
        return [device for device in devices if device.may_get_keys and f"reach {device.id}" not in waiting]

    def _deliver_post_quantum(self, session: Session, devices: Sequence[Device], refreshed: set[int]) -> Flow[None]:
        epoch = self._epochs.get(session.epoch_id)
        key = self._room_keys.own(session.room_id, session.session_id)
        if not (epoch and key):
            self._store.run("UPDATE shares SET owed = 0 WHERE session = ?", session.id)
            return
        room = self._rooms.get(session.room_id)
        floor = Floor(room.min_strength, room.is_authenticated or bool(session.signed))
        yield from self._channels.open_missing(devices, floor, refreshed)
        yield from self._context.pause()
        lacking = self._epochs.lacking_psk(epoch, devices)
        grants = yield from self._grant(epoch, lacking, floor, refreshed)
        ungranted = {device.id for device in lacking} - grants.keys()
        is_rekey = epoch.ours and self._rekeys.is_ours(epoch.room_id, epoch.id)
        rekey = self._prekeys.rotating_date if is_rekey else None
        withdrawn = b"".join(self._prekeys.withdrawn) if is_rekey else None
        indices = dict(self._store.run("SELECT device, first_index FROM shares WHERE session = ? AND owed", session.id))
        seal = self._context.keyring.seal
        sealed = {index: seal(epoch.secret, session.room_id, key.secret, index) for index in set(indices.values())}
        post_quantum, signed = bool(session.post_quantum), bool(session.signed)
        rest = (rekey, signed, key.scope == Scope.DECLARING_EVENTS, withdrawn)
        for batch in batches(devices):
            messages = [
                (d, wire.RoomKey(room.room_id, epoch.id, sealed[indices[d.id]], post_quantum, grants.get(d.id), *rest))
                for d in self._still_allowed(batch)
                if d.id not in ungranted
            ]
            with self._store.transaction():
                used = self._channels.send(messages, floor, session.id)
                self._epochs.add_holders(
                    epoch, [device for device in batch if device.id in used and device.id in grants]
                )
                self._settle(session, batch, dict(used))
            yield from self._context.pause()

    def _grant(
        self, epoch: Epoch, devices: list[Device], floor: Floor, refreshed: set[int]
    ) -> Flow[dict[int, wire.Grant | None]]:
        """Wrap the PSK for each device. The grant is None where the module took the wrap."""
        floor = floor._replace(strength=max(floor.strength, strength(epoch.suite)))
        keys = yield from self._peer_keys.for_wraps(devices, floor, refreshed)
        allowed = {device.id for device in self._still_allowed(devices)}
        keys = [(device, key) for device, key in keys if device.id in allowed]
        results = []
        for part in batches(keys, limits.WRAPS_BETWEEN_PAUSES):
            results += self._context.keyring.wrap(
                epoch.secret, [(device.descriptor, key.encoded) for device, key in part]
            )
            yield from self._context.pause()
        wraps = [(device, key, wrap) for (device, key), wrap in zip(keys, results, strict=True) if wrap]
        grants: dict[int, wire.Grant | None] = {device.id: epoch.grant(wrap) for device, _, wrap in wraps}
        local = [
            (device, wrap) for device, key, wrap in wraps if key.via_module and self._module.serves(device.user_id)
        ]
        longest = max((len(wrap) + len(d.user_id) + len(d.device_id) for d, wrap in local), default=1)
        roster = epoch.roster if local and epoch.ours and not self._epochs.has_granted(epoch) else None
        for batch in batches(local, limits.MODULE_BATCH_BYTES // longest):
            # They hold the PSK from the moment of the upload, even if we never get to tell them.
            self._epochs.add_holders(epoch, [device for device, _ in batch], has_psk=False)
            entries = [(device.user_id, device.device_id, wrap) for device, wrap in batch]
            taken = yield from self._module.deposit(epoch.id, epoch.header, roster, entries)
            grants |= {batch[position][0].id: None for position in taken}
            roster = None
        return grants

    def _deliver_classical(self, session: Session, devices: Sequence[Device]) -> Flow[None]:
        yield from self._olm.open_missing(devices)
        # The policy or a pin may have changed during the claim.
        still_owed = {device.id for device in self._owed(session)}
        keys = dict(self._store.run("SELECT device, secret FROM shares WHERE session = ? AND owed", session.id))
        content = {
            "algorithm": wire.MEGOLM,
            "room_id": session.room_id,
            "session_id": session.session_id,
            "session_key": "",
        }
        with self._store.transaction():
            sent = self._olm.send(
                [OlmMessage(d, "m.room_key", content, keys[d.id]) for d in devices if d.id in still_owed], session.id
            )
            self._settle(session, devices, dict.fromkeys(sent))

    def _settle(self, session: Session, tried: Sequence[Device], sent: dict[int, bytes | None]) -> None:
        self._store.run_many(
            "UPDATE shares SET owed = 0, channel = ? WHERE session = ? AND device = ?",
            ((channel_id, session.id, device) for device, channel_id in sent.items()),
        )
        self._context.record_successes(f"reach {device}" for device in sent)
        for device in tried:
            if device.id not in sent:
                self._context.record_attempt(f"reach {device.id}", failed=True)
