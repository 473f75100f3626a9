"""The working tree's module takes over a past release's tables, in place or from an export."""

import pytest

from pqmatrix_loadtest.homeserver import Homeserver
from pqmatrix_loadtest.processes import Process
from release.releases import working_tree
from release.stage import PQ, Stage, talk
from support.world import World


class Versioned(Homeserver):
    """Runs the Synapse and the module of `release`, which may be changed between starts."""

    def __init__(self, release, **options):
        super().__init__(**options)
        self.release = release

    def launch(self, app, *arguments):
        command = [self.release.python, "-m", f"synapse.app.{app}", "-c", "homeserver.yaml", *arguments]
        return Process("Synapse", command, self.folder / "log", cwd=self.folder, env=self.release.environment)

    async def admin(self, *arguments):
        return await self.release.run("pqmatrix-synapse", *arguments, cwd=self.folder)


async def in_place(server):
    server.release = working_tree()


async def through_an_export(server):
    await server.admin("export", "tables")
    server.has_module = False
    server.write_config()
    await server.admin("purge", "--yes")
    server.release, server.has_module = working_tree(), True
    server.write_config()
    await server.admin("import", "tables")


@pytest.mark.parametrize(
    ("database", "upgrade"), [("sqlite", in_place), ("postgres", in_place), ("sqlite", through_an_export)]
)
async def test_prekeys_ciphertexts_and_vaults_outlast_an_upgrade(
    request, release, old, new, tmp_path, database, upgrade
):
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    with Versioned(release, postgres=postgres) as server:
        async with World(server, tmp_path) as world, Stage(world) as stage:
            # The working tree's client must work with the past module too, since admins upgrade in their own time.
            alice, bob = await stage.login(old, "alice"), await stage.login(new, "bob")
            offline, stranger = await stage.login(old, "offline"), await stage.login(old, "stranger")
            room = await stage.room("authenticated", alice, bob, offline)
            before = await talk(room, alice, bob)
            recovery_key = await alice.vault_create(None)
            await alice.vault_back_up()
            assert server.sql("SELECT 1 FROM pqmatrix_ciphertexts")

            server.stop()
            await upgrade(server)
            server.start()

            # The senders have not synced since, so the epoch can only come from the stored ciphertext.
            await offline.sync()
            assert await offline.labels(*before) == [PQ, PQ]
            laptop = await stage.login(new, "alice")
            await laptop.vault_restore(recovery_key)
            assert await laptop.labels(*before, room_id=room) == [PQ, PQ]

            # The stranger has not synced either, so a first contact gets a prekey that the past module stored.
            await stranger.join(other_room := await bob.create_room("required"))
            await bob.sync()
            world.proxy.log.clear()
            greeting = await bob.say(other_room, "a first contact")
            assert world.proxy.seen("org.pqmatrix/v1/keys/claim") and not world.proxy.seen("v3/keys/claim")
            await stranger.sync()
            assert await stranger.labels(greeting) == [PQ]

            await alice.rekey(room)
            await talk(room, alice, bob, offline, laptop)
            assert "are current" in await server.admin("check", "--url", server.url)
