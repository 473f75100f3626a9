"""The working tree's commands open what a past release's wrote: a profile, and a load test's results."""

import json
import secrets

import nio

from release.releases import working_tree
from release.stage import PQ
from support.world import ok

PASSWORD = "correct horse ü"
SMALLEST_WORKLOAD = """
sent_per_user_day: 2
received_per_user_day: 2
community_size: 2
rooms_per_user: 1
devices_per_user: 1
warm_up_days: 1
ticks_per_day: 1
sampled_share: 0.5
"""


async def test_a_profile_keeps_its_login_place_trust_and_history(stage, release, old, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text('keyring = false\nmin_mode = "required"\nratchet_messages = 20\n')

    async def pqmatrix(version, *arguments, stdin=""):
        output = await version.run(
            "pqmatrix",
            *("--profile", "work", "--json", *arguments),
            stdin=stdin,
            PQMATRIX_HOME=str(home),
            PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring",
        )
        return [json.loads(line) for line in output.splitlines()]

    def messages(lines):
        return [(line["body"], line["protection"], line["verified"]) for line in lines]

    registrar = nio.AsyncClient(stage.world.server.url)
    user_id = ok(await registrar.register(f"alice-{secrets.token_hex(4)}", PASSWORD)).user_id
    await registrar.close()
    bob, upgraded = await stage.login(old, "bob"), working_tree()
    await pqmatrix(release, "login", user_id, "--server", stage.proxy.url, stdin=PASSWORD)
    [created] = await pqmatrix(release, "room", "create", "Plans", "--invite", bob.user_id)
    await bob.join(room := created["room_id"])
    await bob.sync()
    await pqmatrix(release, "verify", bob.user_id, "--fingerprint", await bob.fingerprint())
    await bob.say(room, "before")
    assert messages(await pqmatrix(release, "listen", "--once")) == [("before", PQ, True)]

    await bob.say(room, "during")
    assert messages(await pqmatrix(upgraded, "listen", "--once")) == [("during", PQ, True)]
    await pqmatrix(upgraded, "send", "Plans", "after", "--verified-only")
    history = await pqmatrix(upgraded, "history", "Plans")
    assert messages(history) == [(body, PQ, True) for body in ("before", "during", "after")]
    await bob.sync()
    last = (await bob.heard())[-1]
    assert (last["content"]["body"], last["label"]) == ("after", PQ)


async def test_the_results_of_a_load_test_make_a_report(release, tmp_path):
    (tmp_path / "workload.yaml").write_text(SMALLEST_WORKLOAD)
    run = ("run", "--users", "2", "--workload", "workload.yaml", "--arms", "pq-module", "--sqlite", "--out", "run")
    await release.run("pqmatrix-loadtest", *run, cwd=tmp_path)
    await working_tree().run("pqmatrix-loadtest", "report", "run", "--out", "new.html", cwd=tmp_path)
    results = json.loads((tmp_path / "run" / "results.json").read_bytes())
    assert results["database"] in (tmp_path / "new.html").read_text()
