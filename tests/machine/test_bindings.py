"""Whom a key speaks for, when peers claim each other's keys."""

import pytest

from pqmatrix._machine.base.wire import Origin
from pqmatrix._machine.group.labels import Label
from pqmatrix._machine.store.devices import Identity, Trust
from support.actors import Actor
from support.fake_server import FakeServer
from support.world import CLASSICAL, PQ, encryption

ROOM = "!room"


@pytest.fixture
def scene():
    server = FakeServer()
    actors = [Actor(server, f"@{name}:module.test", "D") for name in ("alice", "bob")]
    server.add_event(ROOM, actors[0].user_id, "m.room.encryption", encryption()["content"], "")
    for actor in actors:
        server.set_membership(ROOM, actor.user_id, "join")
        actor.sync()
    return *actors, actors[0].say(ROOM)


def key_of(actor):
    [entry] = actor.machine.backup.export_keys()
    return entry, actor.parts.context.origin


def test_verifying_keys_for_one_user_verifies_them_for_no_other(scene):
    alice, bob, event = scene
    bob.sync()
    _, origin = key_of(alice)
    twin = bob.parts.devices.remember(Identity("@mallory:module.test", "D", origin.ed25519, origin.curve25519, ""))
    bob.machine.devices.set_trust([twin], Trust.VERIFIED)
    assert not bob.decrypt_source(ROOM, event).verified


def test_a_stranger_who_names_the_senders_curve_key_displaces_no_imported_key(scene):
    alice, bob, event = scene
    entry, origin = key_of(alice)
    bob.parts.key_files.import_entry(entry)
    text = entry["session_key"]
    junk = bob.parts.context.keyring.import_key(text[:20] + "A" * 40 + text[60:])
    bob.parts.inbound.add(ROOM, Origin("@mallory:module.test", origin.curve25519, "her own"), junk, Label(3, True))
    assert bob.decrypt_source(ROOM, event).content == {"body": "hello"}


def test_a_label_falls_with_a_classical_copy_and_never_rises(scene):
    alice, bob, event = scene
    bob.sync()
    entry, origin = key_of(alice)
    assert bob.decrypt_source(ROOM, event).protection is PQ
    for label in (Label(), Label(3, post_quantum_only=True)):
        bob.parts.inbound.add(ROOM, origin, bob.parts.context.keyring.import_key(entry["session_key"]), label)
        assert bob.decrypt_source(ROOM, event).protection is CLASSICAL
