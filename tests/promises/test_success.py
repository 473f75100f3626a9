"""Success means that it happened: failed requests, keys that we still owe, and a store that cannot be written."""

import sqlite3

import nio
import pytest

from pqmatrix import Blocker, Obstacle, StoreError
from support.services import with_either_peer
from support.world import HOUR, ok

ANSWERS = {
    "a proxy's page": (502, "text/html", b"<h1>Bad Gateway</h1>"),
    "no body": (500, "text/plain", b""),
    "an empty object": (403, "application/json", {}),
    "a success with the wrong status": (500, "application/json", {"event_id": "$x", "room_id": "!x", "chunk": []}),
}


@pytest.mark.parametrize("answer", ANSWERS)
async def test_no_method_takes_an_error_answer_for_success(world, pair, tmp_path, answer):
    alice, bob, room = pair
    event = await world.raw_event(alice, room, await bob.say(room, "hello"))
    status, content_type, body = ANSWERS[answer]
    world.proxy.before("", lambda e: vars(e).update(status=status, content_type=content_type, response=body))
    calls = {
        "room_invite": (room, bob.user_id),
        "room_kick": (room, bob.user_id),
        "room_ban": (room, bob.user_id),
        "room_unban": (room, bob.user_id),
        "room_leave": (room,),
        "room_forget": (room,),
        "join": (room,),
        "room_create": (),
        "room_typing": (room,),
        "room_read_markers": (room, event.event_id),
        "room_redact": (room, event.event_id),
        "room_put_state": (room, "m.room.name", {}),
        "room_get_state_event": (room, "m.room.name"),
        "room_messages": (room,),
        "room_put_alias": ("#a:localhost", room),
        "room_send": (room, "m.room.message", {}, None, True),
        "room_set_pq_policy": (room,),
        "room_rekey": (room, True),
        "request_room_key": (event,),
        "rotate_keys": (),
        "get_profile": (),
        "get_displayname": (),
        "get_avatar": (),
        "set_displayname": ("Alice",),
        "set_presence": ("online",),
        "delete_devices": (["OTHER"],),
        "update_device": (alice.device_id, {}),
        "to_device": (nio.ToDeviceMessage("com.example", *bob.account[:2], {}),),
        "download": ("mxc://localhost/file", None, True, None, None, tmp_path / "file"),
        "thumbnail": ("localhost", "file", 1, 1),
        "sync": (),
        "logout": (),
    }
    responses = {name: await getattr(alice, name)(*arguments) for name, arguments in calls.items()}
    assert [name for name, response in responses.items() if not isinstance(response, nio.ErrorResponse)] == []
    assert type(responses["room_get_state_event"]) is nio.RoomGetStateEventError
    assert type(responses["download"]) is nio.DownloadError and not (tmp_path / "file").exists()
    assert type(responses["logout"]) is nio.LogoutError and alice.logged_in


async def test_a_page_in_the_place_of_an_answer_is_no_success_and_a_challenge_no_failure(world):
    [alice] = await world.people("alice")
    assert isinstance(await alice.delete_devices([alice.device_id]), nio.DeleteDevicesAuthResponse)
    world.proxy.before("/logout", lambda e: vars(e).update(status=200, content_type="text/html", response=b"<p>Wi-Fi"))
    assert isinstance(await alice.logout(), nio.LogoutError)


async def test_a_refused_key_request_is_an_error(world, pair):
    alice, bob, room = pair
    event = await world.raw_event(bob, room, await alice.say(room, "hello"))
    world.proxy.before("/sendToDevice/", lambda exchange: exchange.fail(403, "M_FORBIDDEN"))
    assert isinstance(await bob.request_room_key(event), nio.RoomKeyRequestError)


def no_keys(exchange):
    exchange.response = {"keys": [None]} if "keys" in exchange.response else {"one_time_keys": {}}


async def owed(client, room):
    return [b for b in await client.blockers(room) if b.obstacle is not Obstacle.CLASSICAL]


@with_either_peer
@pytest.mark.parametrize("hindrance", ["the request waits", "the request is given up"])
async def test_a_key_is_named_as_owed_until_the_server_has_it(world, stock, hindrance):
    alice, bob = await world.login("alice"), await world.login("bob", stock=stock)
    room = await world.room(alice, bob)
    outage = world.proxy.after("/keys/(claim|rotating)", no_keys)
    await alice.say(room, "hello")
    assert [blocker.user_id for blocker in await owed(alice, room)] == [bob.user_id]
    outage.remove()
    status = 503 if hindrance == "the request waits" else 400
    outage = world.proxy.before("/sendToDevice/", lambda exchange: exchange.fail(status))
    for _ in range(6):
        world.advance(HOUR)
        await world.sync(alice)
        assert await owed(alice, room) == [Blocker(bob.user_id, bob.device_id, Obstacle.KEY_OWED)]
    outage.remove()
    world.advance(HOUR)
    await world.sync(alice)
    assert await owed(alice, room) == []
    await world.sync(bob, alice, rounds=2)
    assert bob.texts == ["hello"]


async def test_a_leaver_stays_owed_and_a_blocked_device_does_not(world, pair):
    alice, bob, room = pair
    world.proxy.after("/keys/(claim|rotating)", no_keys)
    await alice.say(room, "hello")
    ok(await bob.room_leave(room))
    await world.sync(alice)
    assert [blocker.user_id for blocker in await owed(alice, room)] == [bob.user_id]
    alice.blacklist_device(alice.device_of(bob))
    assert await owed(alice, room) == []


class FullDisk:
    """A connection on which every write fails, from a chosen one on."""

    def __init__(self, connection, writes_left):
        self._connection, self.writes_left = connection, writes_left

    def __getattr__(self, name):
        found = getattr(self._connection, name)
        return self._guarded(found) if name in ("execute", "executemany") else found

    def _guarded(self, method):
        def run(sql, *arguments):
            if sql.split()[0] in ("INSERT", "UPDATE", "DELETE", "REPLACE"):
                self.writes_left -= 1
                if self.writes_left < 0:
                    raise sqlite3.OperationalError("database or disk is full")
            return method(sql, *arguments)

        return run


async def test_the_next_sync_delivers_what_a_full_disk_held_up(world, pair):
    alice, bob, room = pair
    store, said = bob.database, []
    for writes in range(1000):
        alice.invalidate_outbound_session(room)
        said += [f"{writes}a", f"{writes}b"]
        for body in said[-2:]:
            await alice.say(room, body)
        connection = store.connection
        store._connection = disk = FullDisk(connection, writes)
        try:
            ok(await bob.sync())
        except StoreError as error:
            assert "disk is full" in str(error)
        finally:
            store._connection = connection
        ok(await bob.sync())
        assert bob.texts == said
        if disk.writes_left >= 0:
            break
    assert writes > 10


async def test_sqlites_own_full_disk_is_a_store_error(world, pair):
    alice, _, room = pair
    [(pages,)] = alice.query("PRAGMA page_count")
    alice.query(f"PRAGMA max_page_count = {pages}")
    with pytest.raises(StoreError, match="full"):
        for _ in range(10):
            ok(await alice.rotate_keys())
    alice.query("PRAGMA max_page_count = 100000")
    await alice.say(room, "goes on")
