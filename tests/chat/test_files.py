"""A slow download, and input that is too large."""

from textual import events

from chat.seat import chatting
from cli.stubs import stubbing_world
from pqmatrix._session import limits
from pqmatrix._session.uploads import send_file
from support.world import ok


async def test_a_slow_download_delays_only_itself(server, tmp_path):
    async with stubbing_world(server, tmp_path) as world:
        alice, bob = await world.people("alice", "bob")
        room = await world.room(alice, bob)
        for name in ("slow", "quick"):
            (tmp_path / name).write_text(name)
            ok(await send_file(bob, room, tmp_path / name, ignore_unverified=True))
        release = world.proxy.hold(world.proxy.media_ids[0])
        async with chatting(await world.restart(alice), saved := tmp_path / "saved") as seat:
            await seat.see("/save 2")
            await seat.enter("/save 1")
            await seat.enter("/save 2")
            await bob.say(room, "meanwhile")
            await seat.see("/save 1; being fetched(?s:.*)/save 2; saved as quick(?s:.*)meanwhile")
            await seat.pilot.press("ctrl+q")
            await seat.see("A file is still being")
            await seat.pilot.press("escape")
            release.set()
            await seat.see("/save 1; saved as slow")
            assert {path.name: path.read_text() for path in saved.iterdir()} == {"slow": "slow", "quick": "quick"}

            seat.app.post_message(events.Paste("x" * (limits.TYPED_BYTES + 1)))
            await seat.see("The paste is over the limit")
            assert seat.draft == ""
            await seat.enter("/send /dev/zero")
            await seat.see("regular\\s+file")
