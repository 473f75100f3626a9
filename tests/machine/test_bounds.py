"""What a peer can make the machine ask, store and compute. Work is counted in requests, bytes and statements."""

import os
from collections import Counter

import pytest
import vodozemac
from canonicaljson import encode_canonical_json
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM1024PrivateKey, MLKEM1024PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from unpaddedbase64 import decode_base64, encode_base64

from pqmatrix._core import Keyring
from pqmatrix._machine.base import limits, wire
from pqmatrix._machine.base.wire import Subject
from support.actors import Actor, ClassicalActor
from support.fake_server import FakeServer
from support.forger import _seal_cbc
from support.reference import Device, Prekey, h, hkdf, kdf, label, mac, var
from support.world import DAY, HOUR, MINUTE, encryption

ROOM = "!room"
ALICE, BOB, MALLORY = (f"@{name}:module.test" for name in ("alice", "bob", "mallory"))
ML_KEM_1024 = 3
KEM_KEY = MLKEM1024PrivateKey.generate().public_key().public_bytes_raw()


@pytest.fixture
def server():
    return FakeServer()


def room_of(server, *users, others=(), room_id=ROOM):
    """Returns an actor for each user. The `others` are members too, and the test makes their devices."""
    actors = [Actor(server, user, "D") for user in users]
    server.add_event(room_id, users[0], "m.room.create", {}, "")
    server.add_event(room_id, users[0], "m.room.encryption", encryption()["content"], "")
    for user in (*users, *others):
        server.set_membership(room_id, user, "join")
    sync(*actors, rounds=2)
    return actors


def sync(*actors, rounds=1, every=0):
    for _ in range(rounds):
        actors[0].server.now += every
        for actor in actors:
            actor.sync()


def say_in_new_session(actor):
    actor.machine.rooms.end_session(ROOM)
    return actor.say(ROOM)


def publish_device(server, user_id, device_id, *, post_quantum=False, prekey=True, **fields):
    """A well-signed device that never syncs. It costs far less than a machine."""
    account = vodozemac.Account()
    ed25519, curve25519 = account.ed25519_key.to_base64(), account.curve25519_key.to_base64()

    def signed(content):
        signature = account.sign(encode_canonical_json({k: v for k, v in content.items() if k != "unsigned"}))
        return content | {"signatures": {user_id: {f"ed25519:{device_id}": signature.to_base64()}}}

    keys = {f"ed25519:{device_id}": ed25519, f"curve25519:{device_id}": curve25519}
    listed, fallback = {"user_id": user_id, "device_id": device_id, "keys": keys, **fields}, {}
    if post_quantum:
        curve = decode_base64(curve25519)
        listed[wire.IDENTITY_FIELD] = encode_base64(identity := b"\1" + curve + os.urandom(32))
        descriptor = var(user_id.encode()) + var(device_id.encode()) + decode_base64(ed25519) + curve + identity
        body = b"\1\2" + os.urandom(8) + int(server.now * 1000).to_bytes(8) + b"\0" + curve + b"\3" + KEM_KEY
        signature = decode_base64(account.sign(label("prekey") + descriptor + body).to_base64())
        fallback = {f"{wire.ROTATING_ALGORITHM}:a": encode_base64(body + signature)}
    elif prekey:
        fallback = {"signed_curve25519:a": signed({"key": curve25519})}
    server.upload((user_id, device_id), {"device_keys": signed(listed), "fallback_keys": fallback})


def store_bytes(actor):
    """The size of the file, so pages that were used and freed again count too."""
    return actor.database.value("PRAGMA page_count") * actor.database.value("PRAGMA page_size")


def requests_to(actor, part):
    return [request for request in actor.requests if part in request.path]


def random_name():
    return encode_base64(os.urandom(32))


def long_name(sigil="", length=255):
    return (sigil + os.urandom(length).hex())[:length]


class Hostile:
    """Makes the to-device events that an account can send to a victim, as (type, content)."""

    def __init__(self, actor, victim):
        self.actor, self.victim, self.parts = actor, victim, actor.parts
        self.keyring, self.now = actor.parts.context.keyring, actor.parts.context.now
        actor.run(self.parts.device_lists.refresh([victim.user_id]))
        [self.device] = self.parts.store.devices.at(*victim.address)
        self._channel = None

    @property
    def prekey(self):
        """The victim's public rotating key."""
        return self.device.descriptor, self.victim.parts.prekeys.rotating.encoded

    def mail(self, events):
        queue = self.victim.server.devices[self.victim.address].queue
        queue += [{"type": kind, "sender": self.actor.user_id, "content": content} for kind, content in events]

    def made_up_identity(self):
        """Its keyring and its Olm account."""
        return Keyring.create(self.actor.user_id, long_name(), None)

    def handshake(self, keyring, payload):
        [(_, channel)] = keyring.initiate([self.prekey], False, self.now())
        [(_, message)] = keyring.encrypt([(channel, wire.encode(payload))], self.now(), 50, DAY * 1000)
        return wire.MESSAGE_TYPE, {"m": encode_base64(message)}

    def pairwise(self, payload):
        self._channel = self._channel or self.keyring.initiate([self.prekey], False, self.now())[0][1]
        [(self._channel, message)] = self.keyring.encrypt(
            [(self._channel, wire.encode(payload))], self.now(), 50, DAY * 1000
        )
        return wire.MESSAGE_TYPE, {"m": encode_base64(message)}

    def room_key(self, epoch, keyring=None, grant=None):
        keyring = keyring or self.keyring
        sealed = keyring.seal(epoch.secret, epoch.room_id, keyring.create_outbound()[1].blob, 0)
        return wire.RoomKey(epoch.room_id, epoch.id, sealed, True, grant)

    def wrapped_epoch(self):
        epoch = self.parts.epochs.draw(long_name("!"), ML_KEM_1024, b"")
        return epoch, self.keyring.wrap(epoch.secret, [self.prekey])[0]


class HandMadeChannel:
    """From a made-up identity. Unlike the core, it puts the handshake into the first message only."""

    def __init__(self, hostile):
        signer, (identity, ephemeral, ratchet) = vodozemac.Account(), (X25519PrivateKey.generate() for _ in range(3))
        identity_key, ephemeral_key, self._ratchet_key = (
            key.public_key().public_bytes_raw() for key in (identity, ephemeral, ratchet)
        )

        def sign(purpose, data=b""):
            return decode_base64(signer.sign(label(purpose) + me.descriptor + data).to_base64())

        def agree(secret, public):
            return secret.exchange(X25519PublicKey.from_public_bytes(public))

        keys = decode_base64(signer.ed25519_key.to_base64()) + os.urandom(32) + b"\1" + identity_key + os.urandom(32)
        me, peer = Device(var(hostile.actor.user_id.encode()) + var(b"X") + keys), Device(hostile.prekey[0])
        prekey = Prekey(peer, hostile.prekey[1])
        shared, ciphertext = MLKEM1024PublicKey.from_public_bytes(prekey.kem_key).encapsulate()
        offer = b"\0" + ephemeral_key + b"\3" + ciphertext
        self._transcript = h("handshake", var(me.descriptor) + var(peer.descriptor) + prekey.body + offer)
        pairs = (identity, prekey.x25519), (ephemeral, peer.identity_key), (ephemeral, prekey.x25519)
        material = b"\xff" * 32 + b"".join(agree(*pair) for pair in pairs) + shared
        olm_root, theirs, root = (
            kdf(material, use, self._transcript) for use in ("olm-root", "olm-ratchet", "pq-root")
        )
        their_key = X25519PrivateKey.from_private_bytes(theirs).public_key().public_bytes_raw()
        self._chain, self._index = hkdf(agree(ratchet, their_key), b"OLM_RATCHET", 64, salt=olm_root)[32:], 0
        self._outer = AESGCM(kdf(root, "outer-initiator", b""))
        self._address = self._transcript[:16] + me.digest + bytes(4)
        self._handshake = var(me.descriptor) + sign("identity") + prekey.id + offer
        body = b"\1\3" + os.urandom(8) + hostile.now().to_bytes(8) + b"\0" + identity_key + b"\3" + KEM_KEY
        self.request_key = body + sign("prekey", body)

    def encrypt(self, payload):
        prefix = b"\3\x0a\x20" + self._ratchet_key + bytes([0x10, self._index, 0x22])
        olm = _seal_cbc(mac(self._chain, b"\1"), b"OLM_KEYS", prefix, wire.encode(payload))
        header = b"\1\0" + self._address if self._index else b"\1\1" + self._address + self._handshake
        self._chain, self._index, nonce = mac(self._chain, b"\2"), self._index + 1, os.urandom(12)
        message = header + nonce + self._outer.encrypt(nonce, olm, self._transcript + header)
        return wire.MESSAGE_TYPE, {"m": encode_base64(message)}


# Events without a key.


@pytest.mark.parametrize("post_quantum", [True, False], ids=["post-quantum", "classical"])
def test_a_junk_event_causes_few_requests_however_many_devices_its_sender_has(server, post_quantum):
    for number in range(2000):
        publish_device(server, MALLORY, f"D{number}", post_quantum=post_quantum)
    [bob] = room_of(server, BOB, others=[MALLORY])
    bob.run(bob.machine.devices.refresh())
    assert len(bob.machine.devices.known(MALLORY)) == 2000
    # Alice gets no junk, so her requests are those of the routine upkeep.
    [alice] = room_of(server, ALICE, room_id="!other")
    ciphertext = alice.say("!other")["content"]["ciphertext"]
    costs = {}
    for case, hint in {"no device": {}, "a made-up device": {"device_id": "NONE", "sender_key": random_name()}}.items():
        content = {"algorithm": wire.MEGOLM, "session_id": random_name(), "ciphertext": ciphertext, **hint}
        server.add_event(ROOM, MALLORY, "m.room.encrypted", content | ({wire.MARKER_FIELD: 1} if post_quantum else {}))
        before, waiting = (len(bob.requests) - len(alice.requests), store_bytes(bob)), bob.count("waiting")
        for pause in (0, MINUTE, MINUTE, 10 * MINUTE, HOUR, 4 * HOUR, *[DAY] * 6):
            sync(alice, bob, every=pause)
        assert bob.count("waiting") == waiting + 1
        costs[case] = len(bob.requests) - len(alice.requests) - before[0]
        assert store_bytes(bob) - before[1] < 500_000
    assert requests_to(bob, "/sendToDevice/"), "nobody was asked for the key"
    assert max(costs.values()) <= 20, costs


@pytest.mark.parametrize("home", ["module.test", "stock.test"])
def test_a_device_that_returns_after_45_days_does_not_ask_for_keys_that_are_queued_for_it(server, home):
    alice, bob = room_of(server, f"@alice:{home}", f"@bob:{home}")
    events = []
    for _ in range(5):
        events += [say_in_new_session(alice) for _ in range(30)]
        sync(alice, every=9 * DAY)
    mailbox = server.devices[bob.address]
    backlog, mailbox.queue = mailbox.queue, []
    assert len(backlog) >= 150
    bob.requests.clear()
    # As on Synapse, the first sync shows the room's events and only the first 100 messages of the mail.
    for start in range(0, len(backlog) + 100, 100):
        mailbox.queue += backlog[start : start + 100]
        sync(bob, every=1)
        assert start or bob.count("waiting") >= 50
    assert not requests_to(bob, "/sendToDevice/")
    assert bob.reads == Counter(event["event_id"] for event in events)


# Strangers. Each flood comes in three waves, which together would take more than the bound to keep.


def parked_messages(mallory):
    headers = (b"\1\0" + os.urandom(24) + bytes(4) for _ in range(400))
    mallory.mail((wire.MESSAGE_TYPE, {"m": encode_base64(header + bytes(3000))}) for header in headers)


def handshakes(mallory):
    mallory.mail(mallory.handshake(mallory.made_up_identity()[0], wire.Refusal([])) for _ in range(60))


def keys_for_rooms_that_do_not_exist(mallory):
    for _ in range(45):
        epoch, wrap = mallory.wrapped_epoch()
        grants = [epoch.grant(wrap), None, None, None, None]
        mallory.mail(mallory.pairwise(mallory.room_key(epoch, grant=grant)) for grant in grants)


def keys_without_their_psk(mallory):
    keys = (wire.RoomKey(long_name("!"), os.urandom(32), b"\1" + os.urandom(32) + bytes(148), True) for _ in range(120))
    mallory.mail(map(mallory.pairwise, keys))


def olm_junk(mallory):
    """Well-formed messages of sessions that the victim does not have."""
    for _ in range(450):
        body = encode_base64(b"\3\x0a\x20" + os.urandom(32) + b"\x10\0\x22\x10" + os.urandom(24))
        ciphertext = {mallory.device.curve25519: {"type": 1, "body": body}}
        content = {"algorithm": wire.OLM, "sender_key": random_name(), "ciphertext": ciphertext}
        mallory.mail([("m.room.encrypted", content)])


def key_requests(mallory):
    for _ in range(20):
        items = [(Subject.SESSION, long_name("!"), random_name(), 0) for _ in range(50)]
        mallory.mail([mallory.pairwise(wire.KeyRequest(mallory.parts.prekeys.create_for_request().encoded, items))])


def key_requests_ahead_of_their_handshake(mallory):
    """They are parked, and the handshake then opens all of them at once."""
    channel = HandMadeChannel(mallory)
    asks = ([(Subject.SESSION, long_name("!"), random_name(), 0) for _ in range(50)] for _ in range(20))
    handshake, *later = (channel.encrypt(wire.KeyRequest(channel.request_key, items)) for items in asks)
    mallory.mail([*later, handshake])


def withheld_notices(mallory):
    names = ({"room_id": long_name("!", 512), "session_id": long_name(length=512)} for _ in range(300))
    mallory.mail(("m.room_key.withheld", {"code": "m.unverified", **name}) for name in names)


def module_wraps(mallory):
    for _ in range(200):
        epoch, wrap = mallory.wrapped_epoch()
        mallory.actor.run(mallory.parts.module.deposit(epoch.id, epoch.header, None, [(*mallory.device.address, wrap)]))
    # A key without its PSK makes the victim fetch all wraps.
    mallory.mail([mallory.pairwise(mallory.room_key(epoch))])


def invites(mallory):
    victim = mallory.victim
    event = {"type": "m.room.member", "sender": MALLORY, "state_key": victim.user_id}
    event |= {"content": {"membership": "invite"}, "origin_server_ts": mallory.now()}
    body = victim.fetch_sync(since := victim.machine.bookmarks.sync_token)
    body["rooms"]["invite"] = {long_name("!"): {"invite_state": {"events": [event]}} for _ in range(700)}
    victim.run(victim.machine.receive_sync(body, since))
    victim.machine.finish_sync(body["next_batch"])


def list_devices(mallory, device_ids, **fields):
    for device_id in device_ids:
        publish_device(mallory.victim.server, MALLORY, device_id, prekey=False, **fields)
    mallory.mail([("m.key.verification.request", {})])


def a_growing_device_list(mallory):
    list_devices(mallory, (long_name() for _ in range(280)))


def a_device_list_with_long_names(mallory):
    """The list is short enough to look affordable. Later waves only make the victim look at it again."""
    is_first = len(mallory.victim.server.devices) < 100
    fields = {"unsigned": {"device_display_name": "n" * 512}, wire.IDENTITY_FIELD: "i" * 512}
    list_devices(mallory, (long_name(length=512) for _ in range(1000 * is_first)), **fields)


# Where 2 MB would take thousands of messages, the allowance and the bound are both divided by this scale.
FLOODS = {
    parked_messages: 1,
    handshakes: 4,
    keys_for_rooms_that_do_not_exist: 4,
    keys_without_their_psk: 4,
    olm_junk: 8,
    key_requests: 1,
    key_requests_ahead_of_their_handshake: 1,
    withheld_notices: 1,
    module_wraps: 4,
    invites: 4,
    a_growing_device_list: 4,
    a_device_list_with_long_names: 1,
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_stranger_grows_the_store_by_at_most_2_mb_and_starves_nobody(server, monkeypatch, flood):
    bound = 2_000_000 // FLOODS[flood]
    monkeypatch.setattr(limits, "STRANGER_BYTES", limits.STRANGER_BYTES // FLOODS[flood])
    alice, bob = room_of(server, ALICE, BOB)
    (stranger := Actor(server, MALLORY, "D")).sync()
    mallory, before = Hostile(stranger, bob), store_bytes(bob)
    bob.requests.clear()
    for _ in range(3):
        server.now += HOUR  # The rate limits start afresh.
        flood(mallory)
        sync(bob, rounds=2)
    growth = store_bytes(bob) - before
    # A flood that is dropped as malformed tests nothing. A device list may be refused whole, once it is fetched.
    if flood in (a_growing_device_list, a_device_list_with_long_names):
        assert any(MALLORY.encode() in request.body for request in requests_to(bob, "/keys/query"))
    else:
        assert growth > bound / 4 or not bob.parts.strangers.can_afford(MALLORY)

    # A key still arrives, and a lost one is still asked for.
    delivered = alice.say(ROOM)
    bob.sync()
    lost = say_in_new_session(alice)
    server.devices[bob.address].queue.clear()
    sync(bob, alice, rounds=2, every=MINUTE)
    assert bob.reads == {delivered["event_id"]: 1, lost["event_id"]: 1}
    assert growth <= bound


def test_an_unsigned_junk_handshake_replaces_no_prekeys(server):
    [bob] = room_of(server, BOB)
    mallory = Hostile(Actor(server, MALLORY, "D"), bob)
    descriptor = var(MALLORY.encode()) + var(b"X") + os.urandom(64) + b"\1" + os.urandom(64)
    message = b"\1\1" + os.urandom(24) + bytes(4) + var(descriptor) + bytes(64) + os.urandom(8)
    message += b"\0" + os.urandom(32) + b"\3" + bytes(1568) + bytes(40)
    rotating = bob.parts.prekeys.rotating
    bob.requests.clear()
    mallory.mail([(wire.MESSAGE_TYPE, {"m": encode_base64(message)})])
    sync(bob, rounds=3, every=MINUTE)
    assert any(BOB.encode() in request.body for request in requests_to(bob, "/keys/claim")), "Bob checked nothing"
    assert bob.parts.prekeys.rotating == rotating
    assert sum(len(request.body or b"") for request in bob.requests) < 2 * len(KEM_KEY)


# Members.


def test_a_members_keys_from_unlisted_identities_do_not_cause_a_full_rekey_for_each_message(server):
    alice, bob, member = room_of(server, ALICE, BOB, MALLORY)
    mallory, epochs, events = Hostile(member, alice), set(), []
    for _ in range(12):
        events.append(alice.say(ROOM))
        epochs.add(epoch_id := alice.parts.store.outbound.latest(ROOM).epoch_id)
        sync(bob, member)
        # The member passes the live PSK to a new identity of hers, which seals a key under it.
        epoch = member.parts.store.epochs.get(epoch_id)
        identity, account = mallory.made_up_identity()
        [(_, public, secret)] = identity.create_prekeys(account, 2, ML_KEM_1024, mallory.now(), 1)
        [wrap] = mallory.keyring.wrap(epoch.secret, [(identity.device.encoded, public)])
        epoch = epoch._replace(secret=identity.unwrap(secret, epoch.id, epoch.header, wrap))
        keys = alice.count("room_keys")
        mallory.mail([mallory.handshake(identity, mallory.room_key(epoch, identity))])
        sync(alice, every=MINUTE)
        assert alice.count("room_keys") == keys + 1
    assert 1 < len(epochs) <= 3
    assert bob.reads == Counter(event["event_id"] for event in events)


def test_a_send_ends_after_few_rounds_while_members_of_a_large_room_keep_leaving(server, monkeypatch):
    classical = [ClassicalActor(server, f"@user{number}:module.test", "D") for number in range(150)]
    alice, bob = room_of(server, ALICE, BOB, others=[actor.user_id for actor in classical])
    staying, left, left_before_encryption = list(classical), [], []

    def leave(request):
        if "/sendToDevice/" in request.path or "/keys/claim" in request.path:
            left.append(staying.pop())
            server.set_membership(ROOM, left[-1].user_id, "leave")
            alice.receive()

    def encrypt(*arguments, original=alice.parts.outbound.encrypt):
        left_before_encryption.extend(left)
        return original(*arguments)

    monkeypatch.setattr(alice.parts.outbound, "encrypt", encrypt)
    alice.after_request = leave
    alice.requests.clear()
    event = alice.say(ROOM)
    sync(bob)
    for actor in classical:
        actor.sync()
    sessions = {session_id for actor in classical for session_id in actor.keys}
    assert 1 < len(sessions) <= 3
    assert bob.reads[event["event_id"]] == 1 and all(actor.can_read(event) for actor in staying)
    assert len(left) > len(left_before_encryption) > 0
    assert not any(actor.can_read(event) for actor in left_before_encryption)


def test_dead_classical_devices_cost_little_storage_and_are_not_retried_each_hour(server):
    for number in range(100):
        publish_device(server, MALLORY, f"D{number}", prekey=False)
    [alice] = room_of(server, ALICE, others=[MALLORY])
    alice.say(ROOM)
    before = store_bytes(alice)
    for _ in range(60):
        server.now += MINUTE
        say_in_new_session(alice)
    assert store_bytes(alice) - before < 60 * 100 * 60, "over 60 bytes for each session and device"
    assert 0 < len(requests_to(alice, "/keys/claim")) <= 15
    sync(alice, rounds=24, every=HOUR)
    alice.requests.clear()
    sync(alice, rounds=48, every=HOUR)
    assert 0 < len(requests_to(alice, "/keys/claim")) <= 3


def cost_of_a_send_that_shares_no_key(members):
    """The SQL statements, and the steps that SQLite takes to run them."""
    server, users = FakeServer(), [f"@user{number}:module.test" for number in range(members)]
    for number, user in enumerate(users):
        publish_device(server, user, "D", post_quantum=number % 2)
    [alice] = room_of(server, ALICE, others=users)
    for _ in range(2):
        alice.say(ROOM)
        alice.sync()
    assert {recipient for _, (recipient, _), _ in server.to_device_log} == set(users)
    statements, steps = [], []
    alice.requests.clear()
    alice.database.connection.set_trace_callback(statements.append)
    alice.database.connection.set_progress_handler(lambda: steps.append(1), 1)
    alice.say(ROOM)
    assert not alice.requests
    return len(statements), len(steps)


def test_a_send_that_shares_no_key_costs_the_same_in_a_large_room_as_in_a_small_one():
    small, large = map(cost_of_a_send_that_shares_no_key, (2, 200))
    assert large[0] == small[0] > 0
    # One statement can read the whole room, so the steps count too.
    assert large[1] < 1.5 * small[1]
