"""The load test's clients and checks, on a real Synapse and without locust."""

import asyncio
import http.client
import json
import secrets
import time
from contextlib import closing
from functools import partial

import msgspec
import pytest

from pqmatrix import Settings
from pqmatrix._machine.base.flows import Response
from pqmatrix_loadtest.driving import encrypted_events, run_flow
from pqmatrix_loadtest.homeserver import Account
from pqmatrix_loadtest.load.clients import Classical, PostQuantum
from pqmatrix_loadtest.load.community import Community
from pqmatrix_loadtest.load.device import Device
from pqmatrix_loadtest.load.disk import live_bytes
from pqmatrix_loadtest.load.meter import count_exchange
from pqmatrix_loadtest.load.tally import Tally
from pqmatrix_loadtest.load.workload import read_workload
from pqmatrix_loadtest.stock_client import StockClient
from support.fake_server import FakeServer
from support.services import both_databases

HELLO = {"msgtype": "m.text", "body": "hello"}


def exchange(url, account, request):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        headers = {"Authorization": f"Bearer {account.access_token}", "Content-Type": request.content_type}
        connection.request(request.method, request.path, request.body, headers)
        answer = connection.getresponse()
        return Response(answer.status, answer.read())


def accounts_on(server, count=2):
    return server.provision(f"load-{secrets.token_hex(4)}" for _ in range(count))


def pair(url, accounts, make=Classical, clock=time.time, through=exchange):
    """Two devices that have published their keys and share a room."""
    devices = [Device(a.user_id, make(a, clock), partial(through, url, a)) for a in accounts]
    for device in devices:
        device.sync()
        device.upkeep()
    room_id = devices[0].create_room()
    devices[1].set_membership(room_id, joins=True)
    devices[0].sync()
    return *devices, room_id


def say(device, room_id):
    return device.send(room_id, device.encrypt(room_id, HELLO))


def shape(value):
    """Structure and sizes. Ids and keys count by their length."""
    if isinstance(value, dict):
        return sorted(
            (name if name.replace("_", "").isalpha() and name.islower() else str(len(name)), shape(item))
            for name, item in value.items()
        )
    return [shape(item) for item in value] if isinstance(value, list) else len(str(value))


async def test_the_classical_client_sends_what_stock_nio_sends(world):
    alice, bob = [await world.login(name, stock=True) for name in ("alice", "bobby")]
    room_id = await world.room(alice, bob)
    await alice.say(room_id, "hello")
    accounts = [world.provision(name) for name in ("carol", "david")]

    def talk():
        carol, _, room_id = pair(world.proxy.url, accounts)
        say(carol, room_id)

    await asyncio.to_thread(talk)
    for endpoint in ("/keys/upload", "/keys/claim", "/sendToDevice/", "/send/m.room.encrypted"):
        theirs, ours = (world.proxy.seen(endpoint, client)[0].request for client in (alice, accounts[0]))
        # nio publishes no fallback key.
        assert bool(ours.pop("fallback_keys", None)) == (endpoint == "/keys/upload")
        assert shape(ours) == shape(theirs), endpoint


def test_the_classical_client_rotates_when_the_specification_says(server):
    now = [time.time()]
    alice, bob, room_id = pair(server.url, accounts_on(server), clock=lambda: now[0])
    sessions = [alice.encrypt(room_id, HELLO)["session_id"] for _ in range(101)]
    assert len(set(sessions[:100])) == 1
    now[0] += 7 * 86400
    sessions.append(alice.encrypt(room_id, HELLO)["session_id"])
    bob.set_membership(room_id, joins=False)
    alice.sync()
    sessions.append(alice.encrypt(room_id, HELLO)["session_id"])
    assert len(set(sessions)) == 4


def test_the_classical_client_refills_only_what_is_missing():
    with closing((client := StockClient("@a:b", "A", None, time.time)).store):
        sync = {"device_unused_fallback_key_types": ["signed_curve25519"]}
        assert not list(client.refill(sync | {"device_one_time_keys_count": {"signed_curve25519": 50}}))
        body = json.loads(next(client.refill(sync | {"device_one_time_keys_count": {"signed_curve25519": 47}})).body)
        assert (len(body["one_time_keys"]), "fallback_keys" in body) == (3, False)


@pytest.mark.parametrize("make", [Classical, partial(PostQuantum, settings=Settings())], ids=["classical", "pq"])
def test_a_claim_on_an_empty_pool_counts_as_a_last_resort(server, make):
    tally, accounts = Tally(), accounts_on(server)

    def counted(url, account, request):
        count_exchange(tally, request, response := exchange(url, account, request), 0)
        return response

    alice, bob, room_id = pair(server.url, accounts, make, through=counted)
    server.sql("DELETE FROM e2e_one_time_keys_json WHERE user_id = ?", accounts[1].user_id)
    theirs = "SELECT id FROM pqmatrix_devices WHERE user_id = ?"
    server.sql(f"DELETE FROM pqmatrix_one_time_keys WHERE device IN ({theirs})", accounts[1].user_id)
    before = tally.claims, tally.last_resort_claims
    assert {say(alice, room_id): HELLO} == bob.sync()
    assert (before, tally.claims, tally.last_resort_claims) == ((0, 0), 1, 1)


def test_a_gap_in_the_timeline_is_filled(server, monkeypatch):
    monkeypatch.setattr("pqmatrix_loadtest.load.device._PAGE", 2)
    alice, bob, room_id = pair(server.url, accounts_on(server))
    assert {say(alice, room_id): HELLO for _ in range(7)} == bob.sync()


def test_a_classical_message_does_not_count_as_read_in_a_post_quantum_arm(server):
    makers = iter([Classical, partial(PostQuantum, settings=Settings())])
    alice, bob, room_id = pair(server.url, accounts_on(server), lambda *arguments: next(makers)(*arguments))
    say(alice, room_id)
    assert bob.sync() == {}
    assert bob.client._machine._parts.store.database.run("SELECT 1 FROM seen")


@pytest.mark.parametrize("classical", [True, False])
def test_messages_whose_keys_are_lost_count_as_undecryptable(server, classical):
    def lossy(account, request):
        return Response(200, b"{}") if "/sendToDevice/" in request.path else exchange(server.url, account, request), 0

    changes = {"sent_per_user_day": 2, "sampled_share": 1, "offline_share": 0, "one_to_one_room_share": 1}
    workload = msgspec.structs.replace(read_workload(), **changes)
    with closing(Community(workload, 0, accounts_on(server), lossy, classical=classical)) as community:
        community.publish_keys()
        community.make_rooms()
        list(community.live(1))
        tally = community.close_phase()
    assert (tally.decrypted, tally.undecryptable) == (0, 4)


@both_databases
def test_disk_use_is_that_of_live_rows(server):
    server.settle()
    alice, _, room_id = pair(server.url, accounts_on(server))
    before = live_bytes(server)
    server.sql("UPDATE e2e_one_time_keys_json SET key_json = key_json")
    say(alice, room_id)
    after = live_bytes(server)
    assert -500 < after.total["e2e_one_time_keys_json"] - before.total["e2e_one_time_keys_json"] < -250
    assert 600 < (grown := after.total["event_json"] - before.total["event_json"]) < 1600
    # On SQLite the messages' part is estimated from the mean row, which depends on what other tests have stored.
    of_messages = after.messages["event_json"] - before.messages["event_json"]
    assert of_messages == grown if server.postgres_arguments else of_messages > 0


def test_the_classical_client_reads_a_message_whose_key_comes_a_sync_later():
    server = FakeServer()
    clients = {
        user: Classical(Account(user, "D", ""), lambda: server.now) for user in ("@a:stock.test", "@b:stock.test")
    }
    sender, reader = clients

    def run(user, flow):
        return run_flow(flow, lambda request: server.handle((user, "D"), request))

    for user in clients:
        server.set_membership("!room", user, "join")
    for user, client in clients.items():
        run(user, client.receive(sync := server.sync((user, "D"), None), None, []))
        run(user, client.upkeep(sync))
    content = run(sender, clients[sender].encrypt("!room", {"body": "early"}))
    event_id = server.add_event("!room", sender, "m.room.encrypted", content)["event_id"]

    sync = server.sync((reader, "D"), sync["next_batch"])
    late = {"next_batch": "later", "to_device": sync.pop("to_device")}
    assert run(reader, clients[reader].receive(sync, "earlier", list(encrypted_events(sync)))) == {}
    assert run(reader, clients[reader].receive(late, sync["next_batch"], [])) == {event_id: {"body": "early"}}
