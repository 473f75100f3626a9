"""Puts the parts together, and offers the operations that a client needs."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from .._core import Keyring
from .._types import MODES, Blocker, Mode, Obstacle, Protection, RoomStatus, Settings, VaultError
from .backup.nio_store import Legacy
from .backup.vault import Vault
from .base import limits
from .base.flows import Flow, RequestFailed
from .base.policy import REQUIRED, Floor, PolicyError
from .clean_up import clean_up
from .context import Context, lock_keyring, logger, open_keyring
from .group.epochs import Epochs
from .group.inbound import RoomKeys
from .group.outbound import Outbound, Session
from .group.rekeys import Rekeys
from .group.replays import Replays
from .homeserver.module_api import ModuleApi
from .identities.cross_signing import CrossSigning
from .identities.device_lists import DeviceLists
from .identities.devices import Device, Devices, Listing
from .identities.secret_storage import SecretStorage
from .identities.signers import Signers
from .key_requests.incoming import Answering
from .key_requests.outgoing import Asking
from .pairwise.channels import Channels
from .pairwise.olm import Olm
from .pairwise.queue import Outbox
from .prekeys.ours import Prekeys
from .prekeys.publisher import Publisher
from .prekeys.theirs import PeerKeys
from .receiving.decryption import Timeline
from .receiving.missing_keys import MissingKeys
from .receiving.sealed_keys import Unsealer
from .rooms.restore_check import RestoreCheck
from .rooms.state import Rooms
from .rooms.sync_filters import SyncFilters
from .rooms.sync_history import SyncHistory
from .rooms.tracker import RoomTracker
from .sending.delivery import Delivery
from .sending.owed_keys import OwedKeys
from .sending.sender import Sender
from .sending.sent_labels import SentLabels
from .sending.unreachable_users import AbsentReaders
from .store.database import Store
from .store.outgoing_requests import Wants
from .sync.olm_to_device import ClassicalInbox
from .sync.pq_to_device import Inbox
from .sync.reader import SyncReader


class Machine:
    """One device's keys.

    A driver runs one flow at a time, except `before_reading`, which may run beside another. Plain
    methods may be called whenever a flow is waiting for a response. For each sync it calls
    `sync.apply`, `before_reading`, `timeline.decrypt` for the events, `finish_sync`, and `upkeep`.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.store = context.store
        self.module = module = ModuleApi(context)
        self.devices = devices = Devices(context)
        self.device_lists = lists = DeviceLists(context, devices)
        self.rooms = rooms = Rooms(context, lists)
        self.outbound = outbound = Outbound(context)
        self.prekeys = prekeys = Prekeys(context)
        self.publisher = Publisher(context, prekeys, module)
        self.sync_history = history = SyncHistory(context, self.publisher.stock)
        self._filters = SyncFilters(context)
        self.tracker = tracker = RoomTracker(context, rooms, lists, outbound, history, RestoreCheck(context, outbound))
        self.cross_signing = CrossSigning(context, self.publisher.stock, SecretStorage(context))
        self.outbox = outbox = Outbox(context, outbound)
        signers = Signers(context, devices)
        peer_keys = PeerKeys(context, module, signers)
        self.channels = channels = Channels(context, devices, prekeys, self.publisher, peer_keys, outbox, signers)
        self.olm = olm = Olm(context, outbox)
        self.wants = wants = Wants(context)
        replays, rekeys = Replays(context), Rekeys(context)
        self.room_keys = keys = RoomKeys(context, rooms, wants, devices, lists, signers, replays)
        self.vault = Vault(context, module, keys, signers)
        self._missing = MissingKeys(context, devices, rooms, wants)
        self.timeline = Timeline(context, devices, rooms, keys, replays, self._missing)
        self.epochs = epochs = Epochs(context, module, rooms, rekeys)
        self._unsealer = unsealer = Unsealer(context, devices, prekeys, module, epochs, keys, wants)
        self._delivery = delivery = Delivery(
            context, devices, rooms, module, prekeys, peer_keys, channels, olm, epochs, rekeys, outbound, keys
        )
        self._absent = AbsentReaders(context, devices, lists, rooms)
        self._owed = OwedKeys(context, devices, rooms, outbound, outbox)
        self.sender = Sender(
            *(context, devices, lists, rooms, tracker, prekeys, peer_keys, epochs, rekeys, outbound, keys),
            *(delivery, outbox, self._absent, signers),
        )
        self.sent_labels = SentLabels(context)
        self._asking = asking = Asking(
            context, devices, lists, prekeys, channels, olm, outbox, wants, unsealer, keys, rooms, signers
        )
        self.answering = answering = Answering(
            context, devices, lists, rooms, channels, olm, epochs, outbound, keys, self._absent
        )
        inbox = Inbox(
            context, devices, lists, rooms, peer_keys, channels, rekeys, unsealer, delivery, wants, asking, answering
        )
        classical = ClassicalInbox(context, devices, lists, rooms, olm, outbound, keys, wants, asking, answering)
        self.sync = SyncReader(
            context, history, self._filters, tracker, self.publisher.stock, self.timeline, inbox, classical
        )
        self._cleaned_up: int | None = None

    @classmethod
    def open(
        cls,
        path: Path | None,
        user_id: str,
        device_id: str,
        pickle_key: str,
        settings: Settings,
        *,
        clock: Callable[[], float] = time.time,
        read_legacy: Callable[[], Legacy | None] = lambda: None,
    ) -> "Machine":
        """Open the store, or make it. A new one takes over what `read_legacy` finds, all or nothing."""
        store = Store(path)
        try:
            if keyring := open_keyring(store, user_id, device_id, pickle_key):
                return cls(Context(store, keyring, keyring.device, settings, clock))
            legacy = read_legacy()
            keyring, account = Keyring.create(user_id, device_id, legacy.account if legacy else None)
            machine = cls(Context(store, keyring, keyring.device, settings, clock))
            with store.transaction():
                # The server may still hold keys from a lost store of this device id.
                store.set(
                    keyring=lock_keyring(keyring, pickle_key),
                    account=account,
                    withdraw_stock=True,
                    withdraw_olm=not legacy,
                )
                store.set(created=0 if legacy else machine.context.now())
                if legacy:
                    machine._take_over(legacy)
            return machine
        except BaseException:
            store.close()
            raise

    def _take_over(self, legacy: Legacy) -> None:
        for identity, display_name, trust, deleted in legacy.devices:
            self.store.run(
                "UPDATE devices SET display_name = ?, trust = ?, listing = ? WHERE id = ?",
                *(
                    display_name,
                    trust,
                    Listing.REMOVED if deleted else Listing.LISTED,
                    self.devices.remember(identity).id,
                ),
            )
        owners = {device.identity.curve25519: device.identity.ed25519 for device in reversed(legacy.devices)}
        for curve25519, pickle in legacy.olm_sessions:
            self.olm.save(curve25519, owners.get(curve25519), *self.context.keyring.olm_import(pickle))
        for entry in legacy.room_keys:
            self.room_keys.import_entry(entry, second_hand=bool(entry["forwarding_curve25519_key_chain"]))
        for room_id in legacy.encrypted_rooms:
            self.rooms.latch(room_id, {})
        self.store.set(sync_token=legacy.sync_token)

    def finish_sync(self, token: str) -> None:
        """Call once the application has seen the sync's events. A restart resumes from here."""
        with self.store.transaction(durable=False):
            self.store.set(sync_token=token, handled_events=None)
            if not self.sync.has_backlog:
                self.rooms.count_sync()

    def before_reading(self) -> Flow[None]:
        """Fetch what the sync's events need and the sync itself lacks: policies, PSKs and device lists."""
        yield from self._filters.look_up()
        if self.tracker.needs_policies(had_news=self.sync.had_news):
            yield from self._try("look-up of policies", self.tracker.fetch_policies())
        yield from self.fetch_ciphertexts()
        yield from self._try("look-up of senders", self.room_keys.decide_labels())

    def fetch_ciphertexts(self) -> Flow[None]:
        if self._unsealer.is_mailbox_due:
            yield from self._try("mailbox", self._unsealer.drain_mailbox())

    def upkeep(self) -> Flow[None]:
        """Do whatever is due. A failure is logged and tried again later."""
        if self.publisher.is_due:
            yield from self._try("publishing", self.publisher.publish())
        yield from self.fetch_ciphertexts()
        yield from self._try("answering", self.answering.answer())
        self._missing.ask_newly_verified_devices()
        yield from self._try("asking", self._asking.ask())
        yield from self._try("device query", self._absent.look_for())
        yield from self._try("delivery", self._delivery.deliver_all())
        yield from self._try("outbox", self.outbox.flush())
        if self.vault.is_backup_due:
            yield from self._try("backup to the vault", self.vault.back_up())
        if self.sync.is_drained and (
            self._cleaned_up is None or self.context.elapsed(self._cleaned_up) >= limits.CLEAN_UP_PERIOD
        ):
            yield from self._try("clean-up", self._clean_up())

    def share(self, room_id: str, *, ignore_unverified: bool, rekey: bool = False) -> Flow[Session]:
        """Make sure that the room's readers have the key of the next message."""
        yield from self.tracker.needs_encryption(room_id)
        self.rooms.check_encrypted(room_id)
        yield from self.publish_identity()
        return (yield from self.sender.prepare(room_id, ignore_unverified=ignore_unverified, rekey=rekey))

    def publish_identity(self) -> Flow[None]:
        """Fails only if the server lacks our device keys. Other keys can wait."""
        if self.publisher.is_due:
            yield from self._try("publishing", self.publisher.publish())
        if not self.publisher.stock.has_published_identity:
            yield from self.publisher.publish()

    def encrypt(
        self, room_id: str, event_type: str, content: dict[str, Any], *, ignore_unverified: bool
    ) -> Flow[tuple[str, dict[str, Any]]]:
        """The type and content to send. They are unchanged only if the room is known to be unencrypted."""
        if not (yield from self.tracker.needs_encryption(room_id)):
            return event_type, content
        # As in other clients: all that a reaction says is in its relation, which the server must see.
        if event_type == "m.reaction" and (yield from self.tracker.bring_up_to_date(room_id)).mode < REQUIRED:
            return event_type, content
        session = yield from self.share(room_id, ignore_unverified=ignore_unverified)
        return "m.room.encrypted", self.sender.encrypt(session, event_type, content)

    def rekey(self, room_id: str, *, ignore_unverified: bool) -> Flow[Session]:
        """A FULL rekey that also retires every other sender's epochs and sessions."""
        limit = f"rekey {room_id}"
        if wait := self.context.retry_after(limit, limits.REKEYS):
            raise RequestFailed(
                f"A room can be rekeyed {limits.REKEYS.times} times an hour", 429, "M_LIMIT_EXCEEDED", wait
            )
        session = yield from self.share(room_id, ignore_unverified=ignore_unverified, rekey=True)
        self.context.allow(limit, limits.REKEYS)
        return session

    def status(self, room_id: str) -> Flow[RoomStatus]:
        with suppress(PolicyError):
            yield from self.tracker.needs_encryption(room_id)
        if not self.rooms.get(room_id).encrypted:
            return RoomStatus(Protection.NONE, None, None, ())
        blockers = yield from self.sender.blockers(room_id)
        room = self.rooms.get(room_id)
        has_classical_reader = room.mode < REQUIRED and any(b.obstacle is Obstacle.CLASSICAL for b in blockers)
        # A device that lacks its attestation is owed the key for that very reason.
        explained = {(b.user_id, b.device_id) for b in blockers if b.obstacle is not Obstacle.CLASSICAL}
        blockers += [owed for owed in self._owed.blockers(room_id) if (owed.user_id, owed.device_id) not in explained]
        started = self.store.value("SELECT max(started) FROM epochs WHERE room_id = ? AND vouched", room_id)
        return RoomStatus(
            Protection.CLASSICAL if has_classical_reader else Protection.POST_QUANTUM,
            cast(Mode, MODES[room.mode]),
            datetime.fromtimestamp(started / 1000, UTC) if started else None,
            tuple(blockers),
        )

    def deliver_owed_keys(self) -> Flow[list[Blocker]]:
        """Try once more, whatever the back-offs say. Returns who is still owed a key, in any room."""
        self.context.stop_backing_off("reach ")
        self.device_lists.mark_stale(self._absent.users())
        for flow in (self._absent.look_for(), self._delivery.deliver_all(), self.outbox.flush()):
            with suppress(RequestFailed):
                yield from flow
        return self._owed.blockers()

    def rotate_keys(self) -> Flow[None]:
        """Replace every prekey that a thief may hold, those of our unanswered requests too."""
        with self.store.transaction():
            self.wants.ask_afresh()
            self.prekeys.delete_unawaited()
        yield from self.publisher.replace_keys()

    def mark_compared(self, device: Device) -> None:
        with self.store.transaction():
            self.devices.mark_compared(device)
            self.room_keys.note_compared(device.id)

    def open_sessions(self, devices: list[Device]) -> Flow[None]:
        yield from self.channels.open_missing(
            [d for d in devices if d.is_post_quantum], Floor(self.context.min_strength), set()
        )
        yield from self.olm.open_missing([d for d in devices if d.is_classical])

    def request_key(self, room_id: str, event: dict[str, Any]) -> Flow[None]:
        self.timeline.request_key(room_id, event)
        yield from self._asking.ask()
        if refusal := (yield from self.outbox.flush()):
            raise refusal

    def _clean_up(self) -> Flow[None]:
        self.prekeys.retire_expired()
        if self.prekeys.has_outlived_secrets():
            if self.module.is_present:
                yield from self._unsealer.drain_mailbox()
            if self.sync.is_drained:
                self.prekeys.delete_outlived_secrets()
        clean_up(self.context)
        self.prekeys.delete_unawaited()
        self._cleaned_up = self.context.now()

    def _try(self, name: str, flow: Flow[object]) -> Flow[None]:
        if self.context.is_backing_off(name):
            return
        try:
            yield from flow
        except (RequestFailed, VaultError) as error:
            logger.warning("%s will be tried again: %s", name.capitalize(), error)
            self.context.record_attempt(name, failed=True)
        else:
            self.context.record_attempt(name, failed=False)
