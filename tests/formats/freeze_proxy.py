"""Makes the sample of the proxy's store. Run it once for each version, from `tests/`: python -m formats.freeze_proxy

The keys in a sample are throwaway ones.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import vodozemac

from formats.freeze import ALICE, BOB, dump
from pqmatrix._machine import MEGOLM, Identity
from pqmatrix._proxy.parts import Parts
from pqmatrix._proxy.shadows.client_sessions import ClientSessions
from pqmatrix._proxy.store import FILE, Store, database
from pqmatrix._proxy.upstream import Upstream

PICKLE_KEY, ROOM = "a frozen pickle key", "!room"
BOBS_DEVICE = Identity(BOB, "DEVICE", "ed25519", "curve25519", "pq")
AWAITED = {"event_id": "$late", "sender": BOB, "origin_server_ts": 1, "content": {"session_id": "real"}}


def open_parts(folder):
    return Parts(Store(folder, PICKLE_KEY), Upstream(ALICE, "DEVICE"), verified_only=False)


def fill(parts):
    """Returns what a client would hold."""
    store, (client, token) = parts.store, parts.pairing.pair("Element")
    shadow, session = parts.devices.of(BOBS_DEVICE), vodozemac.GroupSession()
    key = {"algorithm": MEGOLM, "room_id": ROOM, "session_key": session.session_key.to_base64()}
    ClientSessions(store).take_key(client, shadow, key)
    message = session.encrypt(
        json.dumps({"type": "m.room.message", "content": {"body": "out"}, "room_id": ROOM}).encode()
    )
    parts.local_sessions.encrypt(client, shadow, ROOM, "real", "m.room.message", {})
    [local] = store.local_sessions.unshared(client)
    store.clients.set_account_data(client, "m.secret_storage.default_key", {"key": "a"})
    store.awaited.add(client, ROOM, AWAITED, None, placeholder=True)
    store.rooms.set_expectation(client, ROOM, post_quantum=True)
    parts.outbox.notice(client, "a notice")
    parts.outbox.mail(client, {"sender": BOB, "type": "org.example", "content": {}})
    return {
        "token": token,
        "password": parts.pairing.password,
        "shadow": shadow.keys,
        "masters": [parts.people.local(ALICE).master.public, parts.people.of(BOB, "master", b"").master.public],
        "sent": {"algorithm": MEGOLM, "session_id": session.session_id, "ciphertext": message.to_base64()},
        "local_key": vodozemac.GroupSession.from_pickle(local.first_secret, store.key).session_key.to_base64(),
    }


if __name__ == "__main__":
    (sample := Path(__file__).with_name(f"proxy_version_{database.VERSION}")).mkdir()
    with TemporaryDirectory() as folder, closing((parts := open_parts(Path(folder))).store):
        (sample / "client.json").write_text(json.dumps(fill(parts)))
        with closing(sqlite3.connect(Path(folder, FILE))) as connection:
            dump(connection, sample / "proxy.sql")
