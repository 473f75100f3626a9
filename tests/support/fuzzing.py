"""Fuzz targets for the Python decoders: `python -m support.fuzzing TARGET [libFuzzer options]`, from tests/.

Each takes real traffic and damages it as the input says, so that the fuzzer gets past the outer checks.
"""

import atexit
import copy
import io
import logging
import shutil
import sqlite3
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

import msgpack
import msgspec
import nio
from synapse.module_api.errors import SynapseError
from unpaddedbase64 import encode_base64

from pqmatrix import VaultError
from pqmatrix._machine.backup.vault_record import Record
from pqmatrix._machine.base import limits, wire
from pqmatrix._machine.base.flows import RequestFailed, Response
from pqmatrix._machine.base.policy import PolicyError
from pqmatrix._nio import events, key_files, parsing
from pqmatrix_synapse._devices import Address
from pqmatrix_synapse._messages import KeyUpload
from pqmatrix_synapse._migrate import migrate
from pqmatrix_synapse._policy import _read as read_policy
from pqmatrix_synapse._prekey_format import check_upload
from pqmatrix_synapse._sql import Transaction
from pqmatrix_synapse._transfer import TransferError, export_tables, import_tables
from support.actors import Actor, ClassicalActor
from support.fake_server import FakeServer, copy_database
from support.world import encryption

ROOM, SIGNED_ROOM = "!room", "!signed"
ODD = [None, True, 0, -1, 2**53, 2**64 - 1, 1.5, "", "\0", "x" * 600, [], {}, [None], {"x": None}]


def damage(value, stream, depth=0):
    """Walk into a value and change one thing, as the bytes of `stream` direct."""
    choice = next(stream, 0)
    if isinstance(value, dict | list) and value and (choice % 8 or depth == 0):
        value = copy.copy(value)
        key = (list(value) if isinstance(value, dict) else range(len(value)))[next(stream, 0) % len(value)]
        if choice > 240:
            del value[key]
        else:
            value[key] = damage(value[key], stream, depth + 1)
        return value
    if isinstance(value, str | bytes) and choice > 100:
        start = (next(stream, 0) + 256 * next(stream, 0)) % (len(value) + 1)
        patch = bytes(next(stream, 0) for _ in range(choice % 4))
        patch = patch if isinstance(value, bytes) else patch.decode("latin-1")
        return value[:start] + patch + (value[start + len(patch) :] if choice < 220 else value[:0])
    return ODD[choice % len(ODD)]


def damage_often(value, stream):
    for _ in range(1 + next(stream, 0) % 3):
        value = damage(value, stream)
    return value


class Scene:
    """Bob, with mail of every kind waiting for him."""

    def __init__(self):
        self.server = server = FakeServer()
        self.alice, self.bob, self.far = (
            Actor(server, user, "D") for user in ("@a:module.test", "@b:module.test", "@c:stock.test")
        )
        old = ClassicalActor(server, "@old:stock.test", "D")
        server.add_event(ROOM, old.user_id, "m.room.create", {}, "")
        server.add_event(ROOM, old.user_id, "m.room.history_visibility", {"history_visibility": "joined"}, "")
        server.add_event(
            ROOM, old.user_id, "m.room.encryption", encryption("preferred", rotation_period_msgs=5)["content"], ""
        )
        for actor in (self.alice, self.bob, self.far, old):
            server.set_membership(ROOM, actor.user_id, "join")
        server.add_event(SIGNED_ROOM, old.user_id, "m.room.encryption", encryption("authenticated")["content"], "")
        for actor in (self.alice, self.bob, self.far):
            server.set_membership(SIGNED_ROOM, actor.user_id, "join")
            actor.sync()
        own = self.bob.say(ROOM)["content"]["session_id"]
        self.alice.say(ROOM), self.far.say(ROOM)
        self.signed_event = self.alice.say(SIGNED_ROOM)
        session = {"algorithm": wire.MEGOLM, "room_id": ROOM, "session_id": own}
        request = {"action": "request", "request_id": "1", "requesting_device_id": "D", "body": session}
        olm = server.devices[old.address].queue[0]["content"]
        olm = {**olm, "ciphertext": {self.bob.parts.context.me.curve25519: next(iter(olm["ciphertext"].values()))}}
        for kind, content in {
            "m.room_key_request": request,
            "m.room_key.withheld": {**session, "code": "x"},
            "m.room.encrypted": olm,
        }.items():
            server.devices[self.bob.address].queue.append({"type": kind, "sender": old.user_id, "content": content})
        self.sync = server.sync(self.bob.address, None)
        self.payloads = self._payloads(own)
        *_, self.export = self.alice.machine.backup.export_keys()
        self.recovery_key = self.bob.run(self.bob.machine.backup.create(None))
        record, self.vault = self.bob.run(self.bob.parts.vault._unlock(self.recovery_key))
        self.record = msgspec.msgpack.decode(wire.encode(record))
        self._backup = self.bob.back_up(), copy_database(server.module), copy.deepcopy(server.devices)

    def _payloads(self, session_id):
        alice, keyring = self.alice.parts, self.alice.parts.context.keyring
        session = alice.store.outbound.live(ROOM)
        epoch, [key] = alice.store.epochs.get(session.epoch_id), alice.store.inbound.by_session(session.session_id)
        [wrap] = keyring.wrap(
            epoch.secret, [(self.bob.parts.context.me.encoded, self.bob.parts.prekeys.rotating.encoded)]
        )
        grant, sealed = epoch.grant(wrap), keyring.seal(epoch.secret, ROOM, key.secret, 0)
        items = [
            (1, ROOM, session_id, 0),
            (2, ROOM, encode_base64(self.bob.parts.store.outbound.live(ROOM).epoch_id), 0),
        ]
        signer = wire.Signer(alice.context.me.encoded, keyring.signing_key())
        payloads = [
            wire.RoomKey(ROOM, epoch.id, sealed, True, grant, 1),
            wire.KeyRequest(alice.prekeys.create_for_request(), items),
            wire.EpochAnswer(epoch.id, grant),
            wire.SessionAnswer(epoch.id, grant, sealed, True, key.origin),
            wire.RoomKey(SIGNED_ROOM, epoch.id, sealed, True, grant, 1, signed=True),
            wire.SessionAnswer(epoch.id, grant, sealed, True, key.origin, signer),
            wire.Refusal(items),
            wire.Repair([bytes(16)]),
        ]
        return msgspec.msgpack.decode(wire.encode(payloads))

    def reset(self):
        self.bob.restore(self._backup[0])
        self._backup[1].backup(self.server.module)
        self.server.devices = copy.deepcopy(self._backup[2])
        self.bob.requests.clear(), self.server.to_device_log.clear()
        self.bob.before_request = lambda _: None
        return self.bob


scene = cache(Scene)


def carry_on(bob, body):
    bob.run(bob.machine.receive_sync(body, None))
    response = parsing.parse_sync(body)
    for room_id, room in response.rooms.join.items() if isinstance(response, nio.SyncResponse) else ():
        for event in room.timeline.events:
            if isinstance(event, nio.MegolmEvent):
                events.from_result(event, *bob.machine.decrypt([(room_id, event.source)], live=True))
    bob.run(bob.machine.upkeep())
    for event in bob.machine.take_events():
        events.to_device_event(event)


def sync(data):
    """Sync responses: state, room events, Olm and pairwise messages, key requests. Also key exports."""
    bob, stream = scene().reset(), iter(data)
    carry_on(bob, damage_often(scene().sync, stream))
    bob.parts.key_files.import_entry(damage(scene().export, stream))
    bob.decrypt_source(SIGNED_ROOM, damage(scene().signed_event, stream))


def payloads(data):
    """What an authenticated peer can put in a channel."""
    bob, stream, alice = scene().reset(), iter(data), scene().alice.parts
    payload = damage_often(scene().payloads[next(stream, 0) % len(scene().payloads)], stream)
    [device] = alice.store.devices.listed([bob.user_id])
    secret, mail = alice.store.channels.working([device.id], authenticated=False, with_secrets=True)[0].secret, []
    for plaintext in (wire.encode(payload), data):
        [(secret, message)] = alice.context.keyring.encrypt([(secret, plaintext)], alice.context.now(), 1, 1)
        mail.append(
            {"type": wire.MESSAGE_TYPE, "sender": scene().alice.user_id, "content": {"m": encode_base64(message)}}
        )
    carry_on(bob, {"next_batch": "1", "to_device": {"events": scene().sync["to_device"]["events"] + mail}})


def damage_one_response(bob, stream, among):
    target, count = next(stream, 0) % among, 0

    def answer(request):
        nonlocal count
        response, count = scene().server.handle(bob.address, request), count + 1
        codec = msgspec.json if response.body[:1] in b"[{" else msgspec.msgpack
        return (
            Response(200, codec.encode(damage_often(codec.decode(response.body), stream)))
            if count - 1 == target
            else response
        )

    bob.before_request = answer


def responses(data):
    """The server's answer to every request that the machine makes."""
    bob, stream = scene().reset(), iter(data)
    room_id = (ROOM, SIGNED_ROOM)[next(stream, 0) % 2]
    damage_one_response(bob, stream, 24)
    bob.database.run("DELETE FROM olm_sessions"), bob.database.run("DELETE FROM channels")
    carry_on(bob, {key: scene().sync[key] for key in ("next_batch", "to_device")})
    with suppress(RequestFailed, PolicyError):
        bob.run(bob.machine.rooms.rekey(room_id, ignore_unverified=True))


def vault(data):
    """The vault's responses and record, and entries from a device that holds its MAC key."""
    bob, stream, alice = scene().reset(), iter(data), scene().alice.parts
    backup, keyring = bob.machine.backup, alice.context.keyring
    [key] = alice.store.inbound.by_session(scene().signed_event["content"]["session_id"])
    metadata = damage_often(msgspec.msgpack.decode(alice.vault._entry(key)[0]), stream)
    parcel = keyring.vault_pack(keyring.vault_writer(scene().vault), [(wire.encode(metadata), key.secret)])
    bob.run(bob.parts.module.call("vault/upload", {"id": bob.parts.store.state.vault_id, "parcel": parcel}, dict))
    with suppress(VaultError):
        Record.decode(wire.encode(damage(scene().record, stream))).unlock(bob.user_id, scene().recovery_key)
    damage_one_response(bob, stream, 8)
    with suppress(RequestFailed, VaultError):
        bob.run(backup.restore(scene().recovery_key))
    with suppress(RequestFailed, VaultError):
        bob.parts.store.inbound.queue_all_for_vault()
        bob.run(backup.back_up())
        bob.run(backup.status())
        bob.run(backup.delete())
    bob.decrypt_source(SIGNED_ROOM, scene().signed_event)


@cache
def uploads():
    """A key export, a module export, and a device's keys with an upload of its own."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    key_files.write(str(folder / "keys"), "", 1, [scene().export])
    module = sqlite3.connect(":memory:", isolation_level=None)
    migrate(txn := Transaction(module.cursor(), False, 0))
    txn.run("INSERT INTO pqmatrix_rosters VALUES (x'00', 'a', x'00', 0)")
    export_tables(txn, tables := io.BytesIO())
    bob = scene().reset()
    upload = [
        scene().server.devices[bob.address].keys,
        {"serial": 1, "rotating_key": bob.parts.prekeys.rotating.encoded},
    ]
    return folder, (folder / "keys").read_bytes(), txn, list(msgpack.Unpacker(io.BytesIO(tables.getvalue()))), upload


def files_and_uploads(data):
    """Key export files, and what the module reads: its own exports, uploaded prekeys and policies."""
    (folder, keys, txn, tables, upload), stream = uploads(), iter(data)
    (folder / "damaged").write_bytes(damage(keys, iter([200 + data[0] % 50, *data[1:]])) if data else b"")
    with suppress(nio.EncryptionError), patch.object(limits, "MAX_ROUNDS", 10):
        key_files.read(str(folder / "damaged"), "")
    for file in (b"".join(map(msgpack.packb, damage_often(tables, stream))), data):
        txn.run("DELETE FROM pqmatrix_rosters")
        with suppress(TransferError, sqlite3.Error):  # The command turns both into a message.
            import_tables(txn, io.BytesIO(file))
    device_keys, request = (damage(part, stream) if next(stream, 0) % 2 else part for part in upload)
    with suppress(SynapseError, msgspec.ValidationError):
        check_upload(msgspec.convert(request, KeyUpload), Address(*scene().bob.address), device_keys)
    read_policy({wire.POLICY_FIELD: damage_often({"version": 1, "mode": "required", "min_kem": "ML-KEM-768"}, stream)})


TARGETS = {target.__name__: target for target in (sync, payloads, responses, vault, files_and_uploads)}

if __name__ == "__main__":
    import atheris

    logging.disable()
    scene()
    for module in [
        module for name, module in sys.modules.items() if name.startswith(("pqmatrix.", "pqmatrix_synapse."))
    ]:
        for owner in [module, *(value for value in vars(module).values() if isinstance(value, type))]:
            for function in vars(owner).values():
                if getattr(function, "__module__", None) == module.__name__ and hasattr(function, "__code__"):
                    atheris.instrument_func(function)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]])
    atheris.Fuzz()
