"""Huge, endless and deeply nested input of each kind gets one line, under a 1 GB memory cap."""

import asyncio
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cli.stubs import answering, streaming, stub_server
from pqmatrix._cli.config import load_config
from pqmatrix._cli.exit_codes import Exit
from pqmatrix._cli.place import Place
from pqmatrix._cli.profiles import Profile
from pqmatrix._session import limits
from pqmatrix._session.bounded import OverLimit, check_nesting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

TOO_LARGE, TOO_DEEP = "over the limit of", "nested deeper than the limit of 100"
DEEP_JSON = b'{"a":' + b"[" * 40_000 + b"]" * 40_000 + b"}"
USER = "@alice:localhost"


@pytest.fixture(scope="module")
def forker():
    program = [sys.executable, Path(__file__).with_name("capped.py")]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def capped(forker, home, tmp_path):
    """Runs source, and returns its exit code, output and errors."""

    async def run(source, stdin=os.devnull):
        out, err = tmp_path / "out", tmp_path / "err"
        environment = {name: os.environ[name] for name in ("PQMATRIX_HOME", "PYTHON_KEYRING_BACKEND")}
        job = {"source": source, "streams": list(map(str, (stdin, out, err))), "environment": environment}
        print(json.dumps(job), file=forker.stdin, flush=True)
        return int(await asyncio.to_thread(forker.stdout.readline)), out.read_text(), err.read_text()

    return run


@pytest.fixture
def refused(capped):
    async def check(code, cause, *arguments, stdin=os.devnull):
        source = f"from pqmatrix._cli import main; raise SystemExit(main({list(map(str, arguments))}))"
        found, out, err = await capped(source, stdin)
        assert (found, out, err.count("\n"), cause in err, len(err) < 600) == (code, "", 1, True, True), err[:3000]

    return check


@pytest.fixture
async def site():
    """Knows just enough of Matrix for a command to reach the input that is under test."""
    async with stub_server() as server:
        server.stubs["/versions"] = answering(b'{"versions": ["v1.11"]}')
        server.stubs["/whoami"] = answering(json.dumps({"user_id": USER, "device_id": "A"}).encode())
        yield server


@pytest.fixture
def profile(home, site):
    (folder := home / "profiles" / "default").mkdir(parents=True)
    (folder / "account.json").write_text(json.dumps({"homeserver": site.url, "user_id": USER, "device_id": "A"}))
    (folder / "secrets.json").write_text(json.dumps({"access_token": "token", "pickle_key": "key"}))
    return folder


def huge(path):
    with path.open("wb") as file:
        file.truncate(2_000_000_000)
    return path


def endless(path):
    path.unlink(missing_ok=True)
    path.symlink_to("/dev/zero")
    return path


def deep(path):
    path.write_bytes(DEEP_JSON)
    return path


@pytest.mark.parametrize("make", [huge, endless])
async def test_a_large_config(home, refused, make):
    make(home / "config.toml")
    await refused(Exit.USAGE, TOO_LARGE, "profiles")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("a." * 30_000 + "a = 1", TOO_DEEP, id="dotted key"),
        pytest.param("[" + '"a".' * 20_000 + "a]", TOO_DEEP, id="dotted table"),
        pytest.param("kem = " + "[\n" * 30_000, TOO_DEEP, id="arrays"),
        pytest.param("kem = " + "{a=" * 30_000, TOO_DEEP, id="inline tables"),
        pytest.param('x = ["""\n#""", ' + "[" * 30_000, TOO_DEEP, id="behind a string"),
        pytest.param("ratchet_days = " + "9" * 60_000, "digits", id="long number"),
        pytest.param("a" * 60_000 + " = 1", "not a setting", id="long key"),
        pytest.param(f'kem = "{"a" * 60_000}"', "must be one of", id="long value"),
    ],
)
async def test_a_tangled_config(home, refused, text, cause):
    (home / "config.toml").write_text(text)
    await refused(Exit.USAGE, cause, "profiles")


def test_strings_and_comments_are_not_nesting(home):
    dots = "." * 200
    (home / "config.toml").write_text(f"# it's {dots}\ndownloads = '{dots}' # {'[' * 200}")
    assert load_config().downloads == dots
    check_nesting(json.dumps(['"' + "[" * 200, *[[]] * 200]))
    check_nesting("[" * limits.NESTING)
    with pytest.raises(OverLimit):
        check_nesting('["\\\\",' + "[" * limits.NESTING)


@pytest.mark.parametrize("make", [huge, endless])
async def test_a_large_secret(site, refused, tmp_path, make):
    login, secret = ("login", "alice", "--server", site.url), make(tmp_path / "secret")
    await refused(Exit.USAGE, TOO_LARGE, *login, "--secret-file", secret)
    await refused(Exit.USAGE, TOO_LARGE, *login, stdin=secret)


@pytest.mark.parametrize("make", [huge, endless])
async def test_a_large_message(profile, refused, tmp_path, make):
    await refused(Exit.USAGE, TOO_LARGE, "send", "Plans", stdin=make(tmp_path / "message"))


@pytest.mark.parametrize("name", ["account.json", "secrets.json", "listen.json"])
@pytest.mark.parametrize(("make", "cause"), [(huge, TOO_LARGE), (endless, TOO_LARGE), (deep, TOO_DEEP)])
async def test_a_profiles_file(profile, refused, name, make, cause):
    make(profile / name)
    await refused(Exit.STORE, cause, "listen", "--once")


def test_a_sender_cannot_make_the_place_file_unreadable(home, capsys):
    def event(junk):
        content = {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "x", "junk": junk}
        content |= dict.fromkeys(("sender_key", "device_id", "session_id"), "x")
        source = {"type": "m.room.encrypted", "event_id": "$1", "sender": USER, "origin_server_ts": 1}
        return "!room:localhost", json.dumps({**source, "content": content})

    place = Place(waiting=[event(json.loads("[" * 200 + "]" * 200)), event("\x7f" * 65_000), event("\ud800")])
    large, odd = place.waiting_events()
    assert "nested too deeply" in capsys.readouterr().err
    place.keep_waiting([large] * (limits.WAITING_EVENTS - 1) + [odd])
    (profile := Profile("default")).folder.parent.mkdir()
    place.save(profile)
    assert (profile.folder / "listen.json").stat().st_size <= limits.PLACE_BYTES
    assert json.loads(place.waiting[-1][1]) == odd[1].source


ANSWERS = {
    "endless": (streaming(b" " * 65536), TOO_LARGE),
    "2 GB": (streaming(b" " * 65536, headers={"Content-Length": "2000000000"}), TOO_LARGE),
    "compressed": (streaming(gzip.compress(b" " * 20_000_000), headers={"Content-Encoding": "gzip"}), TOO_LARGE),
    "deep": (answering(DEEP_JSON), TOO_DEEP),
}


@pytest.mark.parametrize("path", ["/.well-known/", "/versions", "/capabilities", "/keys/query"])
@pytest.mark.parametrize("answer", ANSWERS)
async def test_a_servers_answer(site, refused, tmp_path, path, answer):
    site.stubs[path], cause = ANSWERS[answer]
    (token := tmp_path / "token").write_text("token")
    command = ("login", "--token") if path == "/keys/query" else ("doctor",)
    server = site.url.removeprefix("http://") if path == "/.well-known/" else site.url
    await refused(Exit.FAILED, cause, *command, "--server", server, stdin=token)


THROUGH_THE_CLIENT = {"/whoami": ("status",), "/sync": ("listen", "--once"), "/login": ("-p", "new", "login", "alice")}


@pytest.mark.large
@pytest.mark.parametrize("path", THROUGH_THE_CLIENT)
@pytest.mark.parametrize("answer", ANSWERS)
async def test_an_answer_that_the_client_parses(profile, site, refused, tmp_path, path, answer):
    site.stubs[path], cause = ANSWERS[answer]
    # The client's limit on nesting is its own, since a sync holds whatever others have sent.
    cause = "nested" if answer == "deep" else cause
    (password := tmp_path / "password").write_text("password")
    server = ("--server", site.url) if path == "/login" else ()
    await refused(Exit.FAILED, cause, *THROUGH_THE_CLIENT[path], *server, stdin=password)


async def test_a_programs_endless_output(capped, tmp_path):
    (program := tmp_path / "openssl").write_text("#!/bin/sh\ncat /dev/zero\n")
    program.chmod(0o700)
    source = (
        "import asyncio, yarl; from pqmatrix._cli.server_checks import check_tls\n"
        f"print(asyncio.run(check_tls(yarl.URL('https://127.0.0.1'), {str(program)!r}))[0].detail)"
    )
    code, out, err = await capped(source)
    assert (code, TOO_LARGE in out, err) == (0, True, "")
