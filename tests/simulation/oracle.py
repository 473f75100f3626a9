"""The promises. They are judged by the servers' logs and the ledger, never by what a machine believes."""

from collections import defaultdict
from dataclasses import dataclass, field

from pqmatrix import Protection, Unreadable
from pqmatrix._core import megolm_index
from pqmatrix._machine.base.wire import MARKER_FIELD, SIGNATURE_FIELD
from simulation.application import (
    AUTHENTICATED,
    ENCRYPTION,
    PREFERRED,
    REQUIRED,
    UNENCRYPTED,
    Application,
    authentications,
    mode_of,
)
from simulation.syncs import is_joined, is_present, state_of
from support.world import DAY

# A device drops unfinished business after 30 days by its own clock.
PENDING_LIFETIME = 30 * DAY

ONLY_MEMBERS = "only members hold a key"
ONLY_LISTED = "a made-up device gets keys only while it is listed"
POLICY = "a send keeps the policy"
TRUE_LABEL = "no label is too high"
LOW_LABEL = "no label is needlessly low"
TRUE_REPORT = "a send reports its true label"
THIEF = "a rekey locks the thief out"
ALL_READ = "every reader gets the message"
ONCE = "no message comes twice"
NO_REPLAY = "no replay is read as new"
UNCHANGED = "a message is read as it was sent"
VERIFIED = "a device is verified only by a comparison, or by a verified owner's signature"
OWN_IDENTITY = "our own identity is verified only if it is ours"
REACH = "a verified person's certified device is verified"
TRUST = "a send keeps the trust setting"
REVOKED = "a revoked device gets no key"
OWN_KEYS = "a made-up device gets no post-quantum key from its user's other devices"
BUNDLE = "a bundle goes only to signed devices"
UNSIGNED = "no unsigned event is newly verified"
VAULT = "the vault restores what was read"
NO_OLM = "Olm goes only to classical devices"
REASON = "a device without the key has a reason"
CHECKS = (
    *(ONLY_MEMBERS, ONLY_LISTED, POLICY, TRUE_LABEL, LOW_LABEL, TRUE_REPORT, THIEF, ALL_READ),
    *(ONCE, NO_REPLAY, UNCHANGED, VERIFIED, UNSIGNED, VAULT, NO_OLM, REASON),
    *(OWN_IDENTITY, REACH, TRUST, REVOKED, OWN_KEYS, BUNDLE),
)


class Violation(AssertionError):
    def __init__(self, check, *details):
        super().__init__(f"Broken: {check}. {details}")
        self.check = check


@dataclass(eq=False)
class Message:
    room_id: str
    event: dict = field(repr=False)
    body: str
    sender: Application
    # The users who were members at some time between the sender's last sync and the send.
    members: set
    must_read: set
    # The devices that the sender's server had listed by then.
    listed: set = field(repr=False)
    # The thefts whose rekey the sender had heard of.
    locked_out: list
    # The server's copies of the event under other ids or dates.
    replays: list = field(default_factory=list, repr=False)
    # The users who were later invited with history, and the pins and revocations that the sender had been shown.
    invited: set = field(default_factory=set)
    pins: dict = field(default_factory=dict, repr=False)
    revoked: set = field(default_factory=set, repr=False)

    def __post_init__(self):
        content = self.event["content"]
        self.session_id, self.ciphertext = content["session_id"], content["ciphertext"]
        self.name, self.index = (self.room_id, self.ciphertext), megolm_index(self.ciphertext)
        self.is_signed, self.is_post_quantum = SIGNATURE_FIELD in content, MARKER_FIELD in content


class Oracle:
    def __init__(self, network):
        self._network, self._ledger, self._totals = network, network.ledger, network.totals
        self._start = network.now
        self.messages = {}  # by ciphertext
        self.classical, self.invented = set(), set()  # addresses
        self.leaks = defaultdict(set)  # the users to whom a server has sent each session's real key
        self.tampered_rooms = set()  # whose policy a server has hidden or loosened
        self.with_old_keys = set()  # the devices for which a server has ever served an old rotating key
        self.verified_by_user = defaultdict(set)  # the master keys that each user has verified on any device
        self._accounts, self._labelled_post_quantum = network.accounts, set()

    def require(self, holds, check, *details):
        self._totals[check] += 1
        if not holds:
            raise Violation(check, *details)

    def views(self, sender, room_id, since):
        """The room's state on the sender's server at each moment from `since` on, less what the server hid."""
        log = sender.server.log_for(sender.address, room_id)
        moments = [since, *(position for position, event in log if position > since and "state_key" in event)]
        return [state_of(event for position, event in log if position <= moment) for moment in moments]

    def least_mode(self, sender, room_id, since, seen_mode):
        modes = (mode_of(view.get((ENCRYPTION, ""))) for view in self.views(sender, room_id, since))
        return max(min(modes), seen_mode)

    def note_plaintext(self, sender, room_id, since):
        mode = self.least_mode(sender, room_id, since, sender.record.modes[room_id])
        self.require(mode == UNENCRYPTED, POLICY, sender, room_id)

    def note_message(self, sender, room_id, event, body, since, seen_mode, readers, thefts):
        views = self.views(sender, room_id, since)
        always = set.intersection(*({key[1] for key, e in view.items() if is_joined(e)} for view in views))
        ever = {key[1] for view in views for key, event in view.items() if is_present(event)}
        listed = sender.server.listed_since
        must_read = {r for r in readers if r.user_id in always and listed.get(r.address, since + 1) <= since}
        # Under the stricter settings an identity can change before a lost key is asked for again.
        must_read = must_read if sender.trust == "devices" else set()
        locked_out = [t for t in thefts if t.victim.user_id in always and t.is_known_to(sender, room_id)]
        message = Message(room_id, event, body, sender, ever, must_read, set(listed), locked_out)
        self.messages[message.ciphertext] = message
        mode = self.least_mode(sender, room_id, since, seen_mode)
        self.require(message.is_post_quantum or mode < REQUIRED, POLICY, message)
        self.require(message.is_signed or mode < AUTHENTICATED, POLICY, message)
        if not message.is_post_quantum:
            self.require(mode <= PREFERRED and any(user in ever for user, _ in self.classical), LOW_LABEL, message)
        self._check_holders(message)
        return message

    def note_shared(self, room_id, user_id):
        for message in self.messages.values():
            if message.room_id == room_id and message.sender.trust != "verified":
                message.invited.add(user_id)

    def _is_verified(self, viewer, address, *, authenticated):
        """Nobody but its owner can certify a device, and only a fingerprint or the recovery key proves that key."""
        masters = viewer.verified | (self._accounts.honest_masters[viewer.user_id] if viewer.holds_own_keys else set())
        if viewer.trust != "devices" and not authenticated:
            masters |= self.verified_by_user[viewer.user_id]
        is_signed = bool(masters & self._accounts.signed[address]) and not (authenticated and address in self.invented)
        return address in viewer.compared or is_signed

    def _check_trust(self, message, copy):
        sender, holder, signed = message.sender, copy.holder, self._accounts.signed[copy.holder]
        if copy.in_bundle:
            self.require(signed and not (message.is_signed and holder in self.invented), BUNDLE, copy, message)
        elif copy.sender != sender.address:
            self.require(not (message.is_post_quantum and holder in self.invented), OWN_KEYS, copy, message)
        elif holder[0] != sender.user_id or holder in message.revoked:
            self.require(holder not in message.revoked, REVOKED, copy, message)
            if sender.trust != "devices" and not self._is_verified(sender, holder, authenticated=message.is_signed):
                pinned = {message.pins.get(holder[0]), *sender.accepted, *self.verified_by_user[sender.user_id]}
                is_signed = signed & pinned if holder[0] in message.pins else signed
                is_forged = message.is_signed and holder in self.invented
                self.require(sender.trust == "cross-signed" and is_signed and not is_forged, TRUST, copy, message)

    def check_reasons(self, message, devices):
        """Right after a send, the sender can say why for each device that the wire shows to lack the key."""
        holders = {copy.holder for copy in self._ledger.copies[message.session_id]} | {message.sender.address}
        for address in {*(device.address for device in devices), *self.classical} - holders:
            self.require(message.sender.machine.why_no_key(message.room_id, *address), REASON, address, message)

    def check_read(self, reader, room_id, event, result):
        message = self.messages[event["content"]["ciphertext"]]
        self.require((room_id, result.content) == (message.room_id, {"body": message.body}), UNCHANGED, message)
        self.require(result.in_authenticated_room >= message.is_signed, UNCHANGED, message)
        self.require(self.may_hold(reader.user_id, message), ONLY_MEMBERS, reader, message)
        record, carrier = reader.record, (event["event_id"], event["origin_server_ts"])
        is_new = message.ciphertext not in record.carriers and message.ciphertext not in record.opened_early
        self.require(record.carriers.setdefault(message.ciphertext, carrier) == carrier, NO_REPLAY, reader, message)
        # A sync that failed is not counted as showing it, but may have left it waiting for its key.
        self.require(record.reads[message.name] <= max(record.shown[message.name], 1), ONCE, reader, message)
        if result.verified:
            is_verified = self._is_verified(reader, self._credited(message, result), authenticated=message.is_signed)
            self.require(is_verified and not result.shared_by, VERIFIED, reader, message)
            self._totals["reads verified by a signature"] += message.sender.address not in reader.compared
        self._totals["reads of shared history"] += bool(result.shared_by)
        if is_new and not message.is_signed and record.modes[room_id] == AUTHENTICATED:
            self.require(not result.verified, UNSIGNED, reader, message)
        if result.protection is Protection.POST_QUANTUM:
            self._labelled_post_quantum.add(message)
            self.require(not self._went_by_olm(message), TRUE_LABEL, reader, message)
        elif not any(copy.sender in self.invented for copy in self._ledger.copies[message.session_id]):
            self.require(not message.is_post_quantum, LOW_LABEL, reader, message)
        self._totals[f"{result.protection.value} reads"] += 1
        self._totals["signed reads"] += message.is_signed

    def _credited(self, message, result):
        """The device that a read names. A made-up device of the sender can claim a session whose key it was given."""
        for user_id, device_id in self.invented:
            keys = self._network.home(user_id).devices[user_id, device_id].keys["keys"]
            if user_id == message.sender.user_id and keys[f"curve25519:{device_id}"] == result.sender_key:
                return user_id, device_id
        return message.sender.address

    def check_keys(self, thefts):
        """A key can leak long after its message was sent or read, so this is for the end of a life."""
        for message in self.messages.values():
            self._check_holders(message)
            self._totals["messages that a thief reads"] += any(self._is_stolen(message, theft) for theft in thefts)
        for message in self._labelled_post_quantum:
            self.require(not self._went_by_olm(message), TRUE_LABEL, message)
        for sender, recipient in self._ledger.olm_mail:
            self.require(recipient in self.classical or sender in self.invented, NO_OLM, sender, recipient)

    def may_hold(self, user_id, message):
        """A server can give a key that it holds to anyone."""
        return user_id in message.members | message.invited or user_id in self.leaks[message.session_id]

    def _honest_copies(self, message):
        return [copy for copy in self._ledger.copies[message.session_id] if copy.sender not in self.invented]

    def _went_by_olm(self, message):
        return any(copy.epoch_id is None for copy in self._honest_copies(message))

    def _check_holders(self, message):
        for copy in self._honest_copies(message):
            is_allowed = copy.index > message.index or self.may_hold(copy.holder[0], message)
            self.require(is_allowed, ONLY_MEMBERS, copy, message)
            if copy.index <= message.index and message.sender.address not in self.invented:
                self._check_trust(message, copy)
            if copy.holder in self.invented and copy.index <= message.index and not copy.in_bundle:
                # A stolen self-signing key makes it verified, so its user's devices answer it with classical keys.
                is_own = copy.sender[0] == copy.holder[0] and self._accounts.signed[copy.holder]
                is_answer = is_own and not message.is_post_quantum
                self.require(is_answer or self._was_listed(copy.holder, message), ONLY_LISTED, copy, message)
        if message.is_post_quantum:
            self.require(not self._went_by_olm(message), TRUE_REPORT, message)
            for theft in message.locked_out:
                self.require(not self._is_stolen(message, theft), THIEF, theft.victim, message)

    def _was_listed(self, address, message):
        """A sender who got no answer about a user owes the key to the devices that the first answer lists."""
        server = message.sender.server
        return address in (server.listed_since if address[0] in server.unanswered else message.listed)

    def _is_stolen(self, message, theft):
        """An inviter who never heard of the rekey cannot tell that a server gives it the stolen rotating key."""
        copies = [c for c in self._honest_copies(message) if not (c.in_bundle and c.holder in self.with_old_keys)]
        return theft.can_read(message.session_id, message.index, copies)

    def read_history(self, reader, message):
        """A device that met a replay first knows the message by that event."""
        for event in (message.event, *message.replays):
            if not isinstance(result := reader.read_history(message.room_id, event), Unreadable):
                break
        return result

    def unread(self, readers):
        return [
            (reader, message)
            for message in self.messages.values()
            for reader in readers
            if reader in message.must_read and not self._is_excused(reader, message) and not self._has(reader, message)
        ]

    def _has(self, reader, message):
        """What a sync showed must come from a sync. History is for what a filter or a gap left out."""
        if reader.record.reads[message.name]:
            return True
        if reader.record.shown[message.name] and self._must_come_by_sync(reader, message):
            return False
        self._totals["reads from history"] += 1
        return not isinstance(self.read_history(reader, message), Unreadable)

    def _must_come_by_sync(self, reader, message):
        clock_span = self._network.now - self._start + max(reader.skews) - min(reader.skews)
        # An unsigned event that turns up after the policy is what a forger would send, so only history shows it.
        is_late = not message.is_signed and message.name in reader.record.shown_late
        return clock_span < PENDING_LIFETIME and not is_late and not message.replays

    def _is_excused(self, reader, message):
        ends = [reader] if message.is_signed else [reader, message.sender]
        missed_policy = any(self._missed_authentication(end, message.room_id) for end in ends)
        return missed_policy or not self.is_acceptable(message) or self._seems_older_than(reader, message)

    def _seems_older_than(self, reader, message):
        """A device whose clock started far ahead takes its first sight of the server's time for its login."""
        dated_at = self._network.now if reader.record.dated_at is None else reader.record.dated_at
        return reader.first_skew > DAY and message.event["origin_server_ts"] / 1000 < dated_at - DAY

    def _missed_authentication(self, device, room_id):
        """Such a device does not attest its prekeys or sign its handshakes, so those who know the policy refuse it."""
        return (
            device.record.modes[room_id] < AUTHENTICATED
            and authentications(device.server, room_id)
            and (device.user_id not in device.server.members(room_id) or room_id in self.tampered_rooms)
        )

    def is_acceptable(self, message):
        """An unsigned event that is dated after the room became authenticated is refused."""
        return message.is_signed or not any(
            event["origin_server_ts"] < message.event["origin_server_ts"]
            for server in self._network.servers
            for event in authentications(server, message.room_id)
        )
