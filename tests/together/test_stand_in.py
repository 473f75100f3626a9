"""`connected` as a guest, seen from inside the guest's process."""

import asyncio
import json
import signal
from argparse import Namespace

import pytest
from nio import ToDeviceMessage

from pqmatrix import StoreError, VaultError
from pqmatrix._cli.config import Config
from pqmatrix._cli.connection import connected
from pqmatrix._cli.exit_codes import Exit
from pqmatrix._cli.invocation import Invocation
from pqmatrix._cli.output import Output
from pqmatrix._cli.profiles import Profile
from pqmatrix._machine import PlainMail, RequestFailed
from pqmatrix._session.errors import Failure
from pqmatrix._session.sync import SyncLoop
from pqmatrix._sharing.packing import pack, pack_error, unpack, unpack_outcome
from pqmatrix_loadtest.processes import free_port
from support.world import ok


def as_alice(**options):
    return connected(Invocation(Namespace(), Config(), Profile("alice"), Output(as_json=False)), **options)


async def test_the_door_works_alike_before_and_after_a_change_of_owner(world, plans, listen):
    alice, bob, room_id = plans
    listener = await listen(alice)
    async with as_alice() as client:
        machine, driver, _ = client._online()
        devices, news, revisions = machine.devices, [], []
        client._news_callbacks.append(news.append)
        syncs = SyncLoop(client, sync_filter={"room": {"timeline": {"limit": 1}}})
        for turn in range(2):
            ok(await bob.to_device(ToDeviceMessage("org.example", alice.user_id, "*", {"turn": turn})))
            await syncs.catch_up()
            assert (await driver.run(machine.room_status(room_id))).mode == "required"
            [device] = devices.by_ids(row.id for row in devices.known(bob.user_id))
            with pytest.raises(ValueError, match="not the fingerprint"):
                devices.verify_fingerprint(device, client.pq_fingerprint())
            with pytest.raises(RequestFailed) as failure:
                await driver.run(machine.rooms.set_policy("!none:localhost", "required", None))
            assert (failure.value.status, failure.value.was_sent) == (403, True)
            revisions.append(devices.revision)
            if turn == 0:
                await listener.ends(-signal.SIGKILL, by=signal.SIGKILL)
        assert revisions[1] > revisions[0] + 2**32
        assert [mail.source["content"]["turn"] for mail in news if isinstance(mail, PlainMail)] == [0, 1]
    for _ in range(2):
        async with as_alice() as client:
            assert client._online().machine.listeners.is_shared
            await alice("status")


async def test_a_cancelled_wait_ends_at_once_and_frees_the_room(world, plans, listen):
    alice, _, room_id = plans
    listener, release = await listen(alice), asyncio.Event()
    async with as_alice() as client:
        await SyncLoop(client).catch_up()
        rule = world.proxy.before("/sendToDevice/", lambda _: release.wait(), times=1)
        rekeying = asyncio.create_task(client.room_rekey(room_id, True))
        await listener.until(lambda: rule.hits)
        rekeying.cancel()
        assert (await asyncio.wait([rekeying], timeout=1))[0] and rekeying.cancelled()
        release.set()
        ok(await client.room_rekey(room_id, True))
    await listener.ends(Exit.INTERRUPTED, by=signal.SIGINT)


async def test_no_request_goes_round_an_http_proxy(world, person, listen, short_waits):
    alice, closed = await person("alice"), f"http://127.0.0.1:{free_port()}"
    seen = len(world.proxy.log)
    with pytest.raises(Failure, match="Cannot reach"):
        async with as_alice(http_proxy=closed):
            pass
    assert len(world.proxy.log) == seen
    await listen(alice)
    with pytest.raises(StoreError, match="HTTP proxy"):
        async with as_alice(http_proxy=closed):
            pass


def test_an_error_keeps_its_fields_and_its_causes():
    class Unknown(OSError):
        pass

    error = VaultError("outer")
    error.__cause__ = RequestFailed("inner", 502, "M_DOWN")
    error.__cause__.__cause__ = Unknown("innermost")
    with pytest.raises(VaultError, match="outer") as raised:
        unpack_outcome(pack_error(error))
    cause = raised.value.__cause__
    assert (str(cause), cause.status, cause.errcode) == ("inner", 502, "M_DOWN")
    assert repr(cause.__cause__) == "OSError('innermost')"


def test_the_deepest_event_that_parses_can_be_forwarded():
    value = unpack(pack(json.loads('{"a":' * 900 + "1" + "}" * 900)))
    for _ in range(900):
        value = value["a"]
    assert value == 1
