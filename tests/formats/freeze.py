"""Makes the sample of a stored format. Run it once for each format version, from `tests/`: python -m formats.freeze

The keys in a sample are throwaway ones.
"""

import json
from pathlib import Path

from pqmatrix import Settings
from pqmatrix._machine.store import database as store
from support.actors import Actor, ClassicalActor
from support.fake_server import FakeServer
from support.world import encryption

ALICE, BOB, OLD = "@alice:module.test", "@bob:module.test", "@old:stock.test"
ROOMS = {"!mixed": None, "!required": "required", "!authenticated": "authenticated"}
PASSPHRASE = "a frozen passphrase"


def dump(connection, path):
    [version] = connection.execute("PRAGMA user_version").fetchone()
    path.write_text("\n".join([*connection.iterdump(), f"PRAGMA user_version = {version};\n"]))


def freeze(folder):
    server = FakeServer()
    alice, bob = (Actor(server, user, "DEVICE", Settings(ratchet_messages=1)) for user in (ALICE, BOB))
    old = ClassicalActor(server, OLD, "OLD")
    for room_id, mode in ROOMS.items():
        server.add_event(room_id, ALICE, "m.room.create", {}, "")
        server.add_event(room_id, ALICE, "m.room.encryption", encryption(mode)["content"], "")
        for user in (ALICE, BOB, OLD):
            server.set_membership(room_id, user, "join")
    alice.sync()
    alice.run(alice.machine.backup.create(PASSPHRASE))
    for speaker in (bob, alice):
        for room_id in ROOMS:
            for actor in (bob, alice, old):
                actor.sync()
            speaker.say(room_id, f"{speaker.user_id} in {room_id}")
    # Bob stays behind, so that the sample holds mail, a ciphertext and a ratchet step on their way.
    alice.run(alice.machine.rooms.rekey("!required", ignore_unverified=True))
    alice.say("!required", "on its way")
    alice.run(alice.machine.backup.back_up())

    folder.mkdir()
    for name, connection in (
        ("alice", alice.database.connection),
        ("bob", bob.database.connection),
        ("module", server.module),
    ):
        dump(connection, folder / f"{name}.sql")
    devices = [[address, {**vars(device), "used_fallbacks": []}] for address, device in server.devices.items()]
    state = {"now": server.now, "position": server.position, "rooms": server.rooms, "devices": devices}
    (folder / "server.json").write_text(json.dumps(state))


if __name__ == "__main__":
    freeze(Path(__file__).with_name(f"version_{store.VERSION}"))
