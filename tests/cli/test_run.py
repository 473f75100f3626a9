import json
import os
import subprocess
import sys

import pytest

from pqmatrix._cli.exit_codes import Exit
from pqmatrix._cli.parser import parse

BOT = """
import json, sys
import neighbour
from nio import AsyncClient

client = AsyncClient("http://127.0.0.1")
print(json.dumps([__name__, sys.argv[1:], hasattr(client, "room_rekey"), client._settings.min_mode]))
sys.exit(42)
"""


@pytest.mark.parametrize("target", [["bot.py"], ["-m", "bot"]])
def test_a_bot_gets_our_client_its_arguments_and_its_exit_code(tmp_path, home, target):
    (tmp_path / "bot.py").write_text(BOT)
    (tmp_path / "neighbour.py").touch()
    (home / "config.toml").write_text('min_mode = "required"')
    arguments = ["--help", "-m", "--", "--json", "-p"]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pqmatrix", "run", *target, *arguments], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stderr) == (42, b"")
    assert json.loads(done.stdout) == ["__main__", arguments, True, "required"]


PARENT = """
import json, multiprocessing, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
from nio import AsyncClient

CLIENT = AsyncClient("http://127.0.0.1")


def mode():
    return CLIENT.pq.min_mode if hasattr(CLIENT, "pq") else "stock nio"


def in_child(method, work):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(work).result()


def with_grandchild():
    return [mode(), in_child("forkserver", mode)]


if __name__ == "__main__":
    if sys.argv[1] == "multiprocessing":
        # Children that never see our start-up file, as under python -E.
        os.environ["PYTHONPATH"] = sys.argv[2]
        print(json.dumps(in_child("spawn", with_grandchild)))
    elif sys.argv[1] == "exec":
        subprocess.run([sys.executable, "-c", "import sys; print('nio' in sys.modules, sys.site_ran)"], check=True)
        subprocess.run([sys.executable, "-c", "from pqmatrix import AsyncClient; import bot; print(bot.mode())"])
        os.execv(sys.executable, [sys.executable, sys.argv[0], "again"])
    else:
        print(mode())
"""


def run_parent(folder, home, how):
    (folder / "bot.py").write_text(PARENT)
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("import sys; sys.site_ran = True")
    (home / "config.toml").write_text('min_mode = "required"')
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pqmatrix", "run", "bot.py", how, path]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_spawned_children_and_grandchildren_get_our_client_and_settings(tmp_path, home):
    assert json.loads(run_parent(tmp_path, home, "multiprocessing")) == ["required", "required"]


def test_a_new_interpreter_gets_our_client_once_it_imports_nio(tmp_path, home):
    assert run_parent(tmp_path, home, "exec").splitlines() == ["False True", "required", "required"]


async def test_what_cannot_run_is_named(nobody, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    await nobody.fails(Exit.USAGE, "No file", "run", "missing.py")
    await nobody.fails(Exit.USAGE, "No module", "run", "-m", "missing_bot.main")
    await nobody.fails(Exit.USAGE, "Name what to run", "run")


def test_common_options_go_anywhere():
    for line in ("-p bob --json room list", "room -p bob list --json", "room list --json --profile bob"):
        assert (parse(line.split()).profile, parse(line.split()).json) == ("bob", True)


def test_a_password_is_no_argument():
    with pytest.raises(SystemExit):
        parse(["cross-sign", "--password", "secret"])


def test_text_may_follow_a_file():
    assert parse(["send", "Plans", "-f", "a.txt", "Hello", "Bob"]).text == ["Hello", "Bob"]
