import json
import subprocess
import sys

import pytest

from pqmatrix._cli.errors import Exit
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
