"""What the load test reads, under a memory cap of 1 GB."""

import codecs
import gzip
import json
import re
import subprocess
import sys

import pytest

from pqmatrix_loadtest.limits import LimitError
from pqmatrix_loadtest.load.accounts import read_communities
from pqmatrix_loadtest.load.files import LOCUSTFILE
from pqmatrix_loadtest.load.workload import read_workload
from pqmatrix_loadtest.processes import Process, ServerError
from tools.oversized import UNDER_CAP, alias_bomb, endless, head, run_capped, stub, trickle, whole, write_files

FILES = {
    "huge": "",
    "huge-run/results.json": "",
    "huge-server/pqmatrix-loadtest-server": "",
    "huge-server/signing.key": "",
    "deep": "[" * 60_000,
    "deep-value": "seed: " + "[" * 60_000,
    "deep-setting": '{"workload": {"seed": ' + "[" * 60_000,
    "bomb-key": "? {" + ", ".join(alias_bomb()) + "}\n: 1",
    "binary": b"seed: \0",
    "dotted.toml": "a." * 30_000 + "a = 1",
    "dotted.yaml": "a." * 30_000 + "a: 1",
}
REFUSALS = {
    **{f"run --workload {name}": "over the limit of 64 KiB" for name in ("huge", "/dev/zero", "/dev/stdin")},
    **{f"run --workload {name}": "nothing nested" for name in ("deep", "deep-value", "bomb-key", "dotted.toml")},
    "run --workload dotted.yaml": "line 1: expected `name: value`",
    "run --workload binary": "not a text file",
    **{f"report {name}": "over the limit of 1 MiB" for name in ("huge", "huge-run", "/dev/zero", "/dev/stdin")},
    "report deep-setting": "more than 32 levels",
    "server --port 0 --data huge-server": "signing.key is over the limit of 64 KiB",
}


def syncs(sync, page=None):
    """A server that takes a filter and keys, and always gives the same sync and the same page of history."""
    other = {"filter_id": "1", "one_time_key_counts": {}, "device_keys": {}}

    def answer(request):
        body = sync if "/sync" in request.path else page if "/messages" in request.path else other
        return whole(json.dumps({"next_batch": "s", **body}).encode())

    return answer


def module_answers(body):
    """A server with the module, whose binary endpoints all give `body`."""
    stock = syncs({})

    def answer(request):
        if request.path.endswith("/capabilities"):
            return whole(b'{"versions": [1], "features": ["prekeys", "ciphertexts"], "max_keys_per_device": 500}')
        return whole(body) if "org.pqmatrix" in request.path else stock(request)

    return answer


FULL_SYNC = {"to_device": {"events": [{"type": "x", "sender": "@a:b", "content": {}}] * 100}}
GAP = {"rooms": {"leave": {"!a:b": {"timeline": {"events": [], "limited": True, "prev_batch": "p"}}}}}
ANSWERS = {
    "endless": (lambda _: endless(head()), "its answer is over the limit of 32 MiB"),
    "endless error": (lambda _: endless(head(502)), "its answer is over the limit of 32 MiB"),
    "2 GB": (lambda _: endless(head(200, "Content-Length: 2000000000")), "its answer is over the limit of 32 MiB"),
    "endless header": (lambda _: endless(b"HTTP/1.1 200 OK\r\nA: ", b"a" * 4096), "over the limit of 64 KiB"),
    "compressed": (lambda _: whole(gzip.compress(b"{}"), 200, "Content-Encoding: gzip"), "is compressed"),
    "deep": (lambda _: whole(b'{"a":' + b"[" * 10**6), "more than 32 levels"),
    "deep MessagePack": (module_answers(b"\x81\xa1x" + b"\x91" * 10**6), "nested too deeply"),
    "long MessagePack": (module_answers(b"\x81\xa1x\xdd\xff\xff\xff\xff"), "truncated"),
}
SLOW_ANSWERS = {
    "many values": (lambda _: whole(b'{"a":[' + b"{}," * 10**7 + b"0]}"), "more than 4,000,000"),
    "endless syncs": (syncs(FULL_SYNC), "not caught up after 2,000 answers"),
    "endless history": (syncs(FULL_SYNC | GAP, {"chunk": ["x" * 10**6], "end": "e"}), "over the limit of 128 MiB"),
}


def locust(folder, port, *arguments, prelude=""):
    """Its log, after it has failed without a traceback."""
    script = f"{UNDER_CAP}import locust.main\n{prelude}\nlocust.main.main()"
    options = ["-f", LOCUSTFILE, "--headless", "--only-summary", f"--host=http://127.0.0.1:{port}", *arguments]
    done = subprocess.run(
        [sys.executable, "-c", script, *options],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def assert_each_fails(folder, answers, prelude=""):
    """Each kind of answer goes to a community of its own, which the access token names."""
    accounts = [[f"@{n}-{person}:b", "D", name] for n, name in enumerate(answers) for person in range(2)]
    write_files(folder, {"accounts": json.dumps(accounts), "workload": "community_size: 2"})
    options = ["--accounts=accounts", "--workload=workload", f"--users={len(answers)}", "--spawn-rate=100"]
    with stub(lambda request: answers[request.headers["Authorization"].removeprefix("Bearer ")][0](request)) as server:
        log = locust(folder, server.server_port, *options, prelude=prelude)
    causes = [cause for _, cause in answers.values()]
    lines = re.findall("A community failed: (.*)", log)
    assert sorted(next((cause for cause in causes if cause in line), line) for line in lines) == sorted(causes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("inputs"), FILES)
    return folder


@pytest.fixture(scope="module")
def messages(folder):
    return run_capped("pqmatrix_loadtest.cli", list(REFUSALS), folder)


@pytest.mark.parametrize("command", REFUSALS)
def test_a_file_past_a_limit_gets_one_line(messages, command):
    [line] = messages[command].splitlines()
    assert REFUSALS[command] in line


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("huge", "huge is over the limit of 32 MiB"),
        pytest.param("/dev/zero", "/dev/zero is over the limit of 32 MiB", marks=pytest.mark.large),
        pytest.param("deep", "deep is nested more than 32 levels deep", marks=pytest.mark.large),
    ],
)
def test_locust_refuses_accounts_past_a_limit(folder, name, cause):
    with stub(lambda _: whole(b"{}")) as server:
        assert locust(folder, server.server_port, f"--accounts={name}").splitlines()[-1] == cause


def test_accounts_are_read_however_they_were_saved(tmp_path):
    text = json.dumps([[f"@{number}:b", "D", '\\"[' * 40] for number in range(1000)], indent=1).encode()
    write_files(tmp_path, {"clean": text, "saved": codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"), "deep": "[" * 33})
    clean = read_communities(tmp_path / "clean", read_workload())
    assert sum(map(len, clean)) == 1000 and read_communities(tmp_path / "saved", read_workload()) == clean
    with pytest.raises(LimitError, match="32 levels"):
        read_communities(tmp_path / "deep", read_workload())


def test_an_answer_past_a_limit_ends_its_community_with_one_line(tmp_path):
    assert_each_fails(tmp_path, ANSWERS)


@pytest.mark.large
def test_so_does_a_server_that_always_has_more(tmp_path):
    assert_each_fails(tmp_path, SLOW_ANSWERS)


@pytest.mark.large
def test_so_does_an_answer_that_trickles(tmp_path):
    prelude = "from pqmatrix_loadtest import limits; limits.ANSWER_SECONDS = 1"
    assert_each_fails(tmp_path, {"slow": (lambda _: trickle(head()), "took more than 1 seconds")}, prelude)


def test_a_failed_server_shows_only_the_end_of_a_huge_log(tmp_path):
    write_files(tmp_path, {"huge": ""})
    with pytest.raises(ServerError, match=r"last words\n$") as failure:
        Process("It", ["echo", "last words"], tmp_path / "huge").watch()
    assert len(str(failure.value)) < 4000
