"""A client that was paired with any release stays paired, and sees the same keys."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import vodozemac

from formats.freeze import ALICE, BOB
from formats.freeze_proxy import AWAITED, BOBS_DEVICE, ROOM, open_parts
from pqmatrix import StoreError
from pqmatrix._proxy.store import FILE, database


@pytest.mark.parametrize("version", range(1, database.VERSION + 1))
def test_the_proxys_store_opens_whole(version, tmp_path):
    sample = Path(__file__).with_name(f"proxy_version_{version}")
    held = json.loads((sample / "client.json").read_bytes())
    with closing(sqlite3.connect(tmp_path / FILE)) as connection:
        connection.executescript((sample / "proxy.sql").read_text())
    parts = open_parts(tmp_path)
    with closing(store := parts.store):
        client, shadow = parts.pairing.client_with(held["token"]), parts.devices.of(BOBS_DEVICE)
        assert (client.display_name, parts.pairing.password, shadow.keys) == (
            "Element",
            held["password"],
            held["shadow"],
        )
        assert parts.devices.one_time_key(shadow)
        people = parts.people.local(ALICE), parts.people.of(BOB, "master", b"")
        assert [person.master.public for person in people] == held["masters"]

        message = parts.sender.open(client, ROOM, "m.room.encrypted", held["sent"])
        assert (message.content, message.readers.identities) == ({"body": "out"}, {BOBS_DEVICE})
        encrypted = parts.local_sessions.encrypt(client, shadow, ROOM, "real", "m.room.message", {})
        reader = vodozemac.InboundGroupSession(vodozemac.SessionKey(held["local_key"]))
        assert reader.decrypt(vodozemac.MegolmMessage.from_base64(encrypted["ciphertext"])).message_index == 1

        assert store.clients.account_data(client) == {"m.secret_storage.default_key": {"key": "a"}}
        assert [row.event for row in store.awaited.of_sessions(client, ["real"])] == [AWAITED]
        assert store.rooms.expects_post_quantum(client, ROOM)
        assert [item.payload["content"]["body"] for item in store.queues.news(client, 0)] == ["a notice"]
        assert [event["type"] for _, event in store.queues.mail(client)] == ["org.example"]


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as connection:
        connection.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    with pytest.raises(StoreError, match="from a newer pqmatrix"):
        open_parts(tmp_path)
