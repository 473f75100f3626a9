"""The vault, through the nio client on a real Synapse."""

import hashlib
import hmac
import json
import secrets
import unicodedata

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from unpaddedbase64 import decode_base64

from pqmatrix import Unreadable, VaultError
from pqmatrix._core import CryptoError
from pqmatrix._machine.backup.vault_record import Record
from pqmatrix._machine.base.wire import MEGOLM, SIGNATURE_FIELD
from pqmatrix._machine.group.labels import Label
from pqmatrix_loadtest.homeserver import Homeserver
from support.reference import h, kdf, var
from support.services import both_databases, on
from support.world import CLASSICAL, MINUTE, PQ, World, ok

PASSPHRASE = "correct horse battery staple"
ROOM = "!history:example.org"


def make_history(client, count):
    """One Megolm session and one event each, as if the client had sent them. Every third is classical."""
    parts, history = client.parts, []
    keyring, origin = parts.context.keyring, parts.context.origin
    with parts.store.transaction():
        for number in range(count):
            outbound, key = keyring.create_outbound()
            parts.inbound.add(ROOM, origin, key, Label(3, post_quantum_only=True) if number % 3 else Label())
            content = {"msgtype": "m.text", "body": key.session_id}
            plaintext = json.dumps({"type": "m.room.message", "room_id": ROOM, "content": content})
            _, ciphertext = keyring.megolm_encrypt(outbound, plaintext.encode())
            event = {
                "type": "m.room.encrypted",
                "room_id": ROOM,
                "event_id": f"${key.session_id}",
                "sender": client.user_id,
                "origin_server_ts": 1,
                "content": {
                    "algorithm": MEGOLM,
                    "ciphertext": ciphertext,
                    "session_id": key.session_id,
                    "sender_key": origin.curve25519,
                    "device_id": client.device_id,
                },
            }
            history.append((event, PQ if number % 3 else CLASSICAL))
    return history


def assert_reads(client, history):
    for source, label in history:
        result = client.decrypt_source(ROOM, source)
        assert not isinstance(result, Unreadable), result
        assert (result.content["body"], result.protection) == (source["content"]["session_id"], label)


def key_count(client):
    return client.query("SELECT count(*) FROM room_keys")[0][0]


def lose_parcels(world, client, keep):
    """As when the server's database is restored from a backup."""
    world.server.sql("DELETE FROM pqmatrix_vault_parcels WHERE user_id = ? AND serial > ?", client.user_id, keep)
    world.server.sql("UPDATE pqmatrix_vaults SET parcels = ? WHERE user_id = ?", keep, client.user_id)


@pytest.fixture
async def saved(world):
    """A device, its history, and the recovery key of the vault that holds it."""
    alice = await world.login("alice")
    return alice, make_history(alice, 3), await alice.vault_create()


async def test_the_passphrase_alone_restores_ten_thousand_keys(world):
    alice = await world.login("alice")
    history = make_history(alice, 10_000)
    await alice.vault_create(PASSPHRASE)
    assert (await alice.vault_status()).pending_keys == 0
    ok(await alice.logout())

    new = await world.login("alice")
    assert new.decrypt_source(ROOM, history[0][0]) is Unreadable.NO_KEY
    assert await new.vault_restore(PASSPHRASE) == 10_000
    assert_reads(new, history)
    assert len(world.proxy.seen("/vault/fetch", new)) > 1
    status = await new.vault_status()
    assert (status.exists, status.connected, status.pending_keys) == (True, True, 0)


@both_databases
async def test_real_messages_keep_their_labels_and_signatures_after_everyone_logs_out(world):
    alice, bob, sam = *await world.people("alice", "bob"), await world.login("sam", stock=True)
    await alice.vault_create(PASSPHRASE)
    rooms = {
        "mixed": await world.room(bob, alice, sam),
        "required": await world.room(bob, alice, mode="required"),
        "authenticated": await world.room(bob, alice, mode="authenticated"),
    }
    sent = [
        (name, room, await speaker.say(room, name))
        for name, room in rooms.items()
        for speaker in ((alice, bob, sam) if name == "mixed" else (alice, bob))
    ]
    await world.sync(alice)
    await alice.vault_back_up()
    for client in (alice, bob):
        ok(await client.logout())

    new = await world.login("alice")
    assert await new.vault_restore(PASSPHRASE) == len(sent)
    for name, room, event_id in sent:
        encrypted = await world.raw_event(new, room, event_id)
        event = new.decrypt_event(encrypted)
        assert (event.body, event.verified) == (name, False)
        assert new.protection(event) is (CLASSICAL if name == "mixed" else PQ)
        if name == "authenticated":
            source = (await world.raw_event(new, room, event_id)).source
            del source["content"][SIGNATURE_FIELD]
            assert new.decrypt_source(room, source) is Unreadable.UNSIGNED


async def test_a_wrong_secret_restores_nothing(world):
    alice, new = await world.people("alice", "alice")
    make_history(alice, 1)
    await alice.vault_create(PASSPHRASE)
    for wrong in (PASSPHRASE.upper(), "", Record.create(alice.user_id, None)[2]):
        with pytest.raises(VaultError, match="Wrong passphrase or recovery key"):
            await new.vault_restore(wrong)
    assert (key_count(new), (await new.vault_status()).connected) == (0, False)


def forge_parcel(public, entry, metadata):
    """What anyone can make from the vault's public key: everything is right but the MAC."""
    ephemeral = x25519.X25519PrivateKey.generate()
    shared, ciphertext = mlkem.MLKEM1024PublicKey.from_public_bytes(public[35:]).encapsulate()
    offer = ephemeral.public_key().public_bytes_raw() + ciphertext
    material = ephemeral.exchange(x25519.X25519PublicKey.from_public_bytes(public[2:34])) + shared
    body = var(msgspec.msgpack.encode(metadata)) + var(decode_base64(entry["session_key"]))
    body += hmac.digest(secrets.token_bytes(32), body, hashlib.sha256)
    key = kdf(material, "vault-parcel", h("vault-parcel", public + offer))
    return b"\x01" + offer + AESGCM(key).encrypt(bytes(12), body, None)


async def test_a_forged_entry_is_reported_and_the_rest_restored(world, saved):
    alice, history, recovery_key = saved
    mallory, new = await world.people("mallory", "alice")
    [(planted, _)] = make_history(mallory, 1)
    [entry] = mallory.machine.backup.export_keys()
    record = Record.decode(world.proxy.seen("/vault/create")[0].request["record"])
    parcel = forge_parcel(record.public, entry, [1, ROOM, mallory.parts.context.origin, 3, True])
    # The parcel opens, so only the MAC stands in its way.
    assert new.parts.context.keyring.vault_unpack(record.unlock(alice.user_id, recovery_key), parcel) == [None]

    world.proxy.after("/vault/fetch", lambda exchange: exchange.response["parcels"].insert(0, [0, parcel]))
    with pytest.raises(VaultError, match=r"1 forged or damaged entries.*3 were restored"):
        await new.vault_restore(recovery_key)
    assert_reads(new, history)
    assert new.decrypt_source(ROOM, planted) is Unreadable.NO_KEY


async def test_a_swapped_key_is_reported_and_gets_nothing(world, saved):
    alice, _, recovery_key = saved
    new = await world.login("alice")
    real = Record.decode(world.proxy.seen("/vault/create")[0].request["record"])
    swapped, master, _ = Record.create(alice.user_id, None)
    swapped.recovery_slot = real.recovery_slot
    world.server.sql(
        "UPDATE pqmatrix_vaults SET id = ?, record = ? WHERE user_id = ?",
        *(swapped.id, msgspec.msgpack.encode(swapped), alice.user_id),
    )
    for client in (alice, new):
        make_history(client, 1)
        with pytest.raises(VaultError, match="swapped"):
            await client.vault_restore(recovery_key)
        assert not (await client.vault_status()).connected
    with pytest.raises(VaultError, match="swapped"):
        await alice.vault_back_up()
    await new.vault_back_up()
    assert world.proxy.seen("/vault/upload", new) == []
    with pytest.raises(CryptoError):
        new.parts.context.keyring.vault_unpack(master, world.proxy.seen("/vault/upload")[-1].request["parcel"])


async def test_another_users_vault_does_not_open_even_with_its_secret(world, saved):
    _, _, recovery_key = saved
    bob = await world.login("bob")
    stored = {**world.proxy.seen("/vault/create")[0].request, "parcels": 0, "bytes": 0}
    world.proxy.after("/vault/info", lambda exchange: exchange.response.update(vault=stored))
    with pytest.raises(VaultError, match="Wrong recovery key"):
        await bob.vault_restore(recovery_key)


async def test_the_recovery_key_as_people_type_it(world, saved):
    _, history, key = saved
    new = await world.login("alice")
    for typed in (
        key,
        key.lower(),
        key.replace(" ", ""),
        key.replace(" ", "-"),
        key.replace(" ", "\u2013"),
        key.replace(" ", "\u00a0"),
        f"\ufeff {key[:30]}\r\n{key[30:]}\n",
        key.translate(str.maketrans("OIB", "018")),
    ):
        assert await new.vault_restore(typed) == 3
    assert_reads(new, history)
    assert key_count(new) == 3
    with pytest.raises(VaultError, match="Wrong recovery key"):
        await new.vault_restore(key[:-1])


async def test_a_passphrase_opens_in_any_unicode_form(world):
    alice, new = await world.people("alice", "alice")
    make_history(alice, 1)
    passphrase = "Cr\u00e8me \ufb01ne \uff21 \ud55c\uae00 \U0001f511"
    await alice.vault_create(passphrase)
    assert await new.vault_restore(unicodedata.normalize("NFKD", passphrase)) == 1
    with pytest.raises(VaultError, match="Wrong"):
        await new.vault_restore(passphrase.replace("\u00e8", "e"))


async def test_a_secret_that_is_not_valid_text_is_a_vault_error(saved):
    """Python makes lone surrogates of bytes in arguments and the environment that the locale cannot decode."""
    alice, _, recovery_key = saved
    with pytest.raises(VaultError):
        await alice.vault_change_passphrase(recovery_key, "cr\udce8me")


async def test_new_keys_are_backed_up_unasked_and_after_a_restart(world, saved):
    alice, history, recovery_key = saved
    history += make_history(alice, 2)
    await world.sync(alice)
    assert (await alice.vault_status()).pending_keys == 2
    world.advance(MINUTE)
    await world.sync(alice)
    assert (await alice.vault_status()).pending_keys == 0
    history += make_history(alice, 2)
    await world.sync(await world.restart(alice))

    second = await world.login("alice")
    history += make_history(second, 1)
    assert await second.vault_restore(recovery_key) == 7
    await world.sync(second)
    third = await world.login("alice")
    assert await third.vault_restore(recovery_key) == 8
    assert_reads(third, history)


async def test_a_change_of_passphrase(world, saved):
    alice, _, recovery_key = saved
    new = await world.login("alice")
    await alice.vault_change_passphrase(recovery_key, "first")
    with pytest.raises(VaultError, match="empty"):
        await alice.vault_change_passphrase(recovery_key, " ")
    await alice.vault_change_passphrase("first", "second")
    with pytest.raises(VaultError, match="Wrong"):
        await new.vault_change_passphrase("first", "third")
    assert await new.vault_restore("second") == await new.vault_restore(recovery_key) == 3
    await alice.vault_change_passphrase(recovery_key, None)
    with pytest.raises(VaultError, match="has no passphrase"):
        await new.vault_restore("second")


async def test_a_second_vault_needs_the_first_deleted(world, saved):
    alice, history, old_key = saved
    other = await world.login("alice")
    for client in (alice, other):
        with pytest.raises(VaultError, match="already has a vault"):
            await client.vault_create()
    assert await other.vault_restore(old_key) == 3

    await other.vault_delete()
    assert not (await alice.vault_status()).exists
    assert world.server.sql("SELECT 1 FROM pqmatrix_vault_parcels WHERE user_id = ?", alice.user_id) == []
    for call in (other.vault_delete(), other.vault_restore(old_key)):
        with pytest.raises(VaultError, match="has no vault"):
            await call
    history += make_history(alice, 1)
    with pytest.raises(VaultError, match="deleted"):
        await alice.vault_back_up()

    new_key = await other.vault_create()
    with pytest.raises(VaultError, match="Wrong"):
        await alice.vault_restore(old_key)
    assert await alice.vault_restore(new_key) == 3
    await alice.vault_back_up()
    await other.vault_restore(new_key)
    assert_reads(other, history)


async def test_a_full_vault_loses_nothing(tmp_path):
    with Homeserver(max_vault_bytes_per_user=2**20) as server:
        async with World(server, tmp_path) as world:
            alice, new = await world.people("alice", "alice")
            history = make_history(alice, 3)
            recovery_key = await alice.vault_create()
            resize = "UPDATE pqmatrix_vaults SET size = ?"
            server.sql(resize, 2**20 - 220_000)
            history += make_history(alice, 650)
            with pytest.raises(VaultError, match="quota"):
                await alice.vault_back_up()
            status = await alice.vault_status()
            assert (status.pending_keys, status.quota_bytes) == (150, 2**20)
            assert await new.vault_restore(recovery_key) == 503

            server.sql(resize, 0)
            await world.sync(await world.restart(alice))
            assert await new.vault_restore(recovery_key) == 653
            assert_reads(new, history)


async def test_a_server_that_lost_parcels_is_refilled(world, saved):
    alice, history, recovery_key = saved
    lose_parcels(world, alice, keep=0)
    history += make_history(alice, 1)
    await alice.vault_back_up()
    new = await world.login("alice")
    await new.vault_restore(recovery_key)
    assert_reads(new, history)


async def test_a_device_that_only_restored_refills_the_server_too(world, saved):
    alice, history, recovery_key = saved
    second, third = await world.people("alice", "alice")
    await second.vault_restore(recovery_key)
    ok(await alice.logout())
    lose_parcels(world, second, keep=0)
    history += make_history(second, 1)
    await second.vault_back_up()
    await third.vault_restore(recovery_key)
    assert_reads(third, history)


@on("stock")
async def test_without_the_module_every_call_says_so(world):
    alice = await world.login("alice")
    for call in (
        alice.vault_create,
        alice.vault_status,
        alice.vault_delete,
        lambda: alice.vault_restore(PASSPHRASE),
        lambda: alice.vault_change_passphrase(PASSPHRASE, None),
    ):
        with pytest.raises(VaultError, match="needs the pqmatrix module"):
            await call()


async def test_an_outage_is_not_reported_as_a_missing_module(world):
    outage = world.proxy.before("/v1/capabilities", lambda exchange: exchange.fail(503))
    alice = await world.login("alice")
    with pytest.raises(VaultError) as caught:
        await alice.vault_status()
    outage.remove()
    assert not (await alice.vault_status()).exists
    assert "does not offer" not in str(caught.value)


async def test_the_stock_key_backup_is_left_alone(world):
    alice = await world.login("alice")

    async def stock_backup(method, body=None):
        url = f"{world.server.url}/_matrix/client/v3/room_keys/version"
        headers = {"Authorization": f"Bearer {alice.access_token}"}
        async with world.proxy._session.request(method, url, json=body, headers=headers) as response:
            assert response.status == 200
            return await response.json()

    await stock_backup("POST", {"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {}})
    before = await stock_backup("GET")
    await alice.say(await world.room(alice), "hello")
    assert await alice.vault_restore(await alice.vault_create()) == 1
    await alice.vault_delete()
    assert await stock_backup("GET") == before
    assert world.proxy.seen("/room_keys/|/account_data/") == []
