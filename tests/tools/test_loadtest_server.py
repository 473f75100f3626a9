"""`pqmatrix-loadtest server`, as a new user or a script runs it."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import nio
import psutil
import pytest

from pqmatrix_loadtest.homeserver import answers
from support.world import ok

SERVER = [Path(sys.executable).with_name("pqmatrix-loadtest"), "server"]


class Running:
    def __init__(self, process):
        self.process, self.output = process, ""
        while "Ready." not in self.output:
            line = process.stdout.readline()
            assert line, self.output + process.stderr.read()
            self.output += line
        self.url, port = re.search(r"Homeserver: (http://127\.0\.0\.1:(\d+))", self.output).groups()
        self.port = int(port)
        self.passwords = dict(re.findall(r"@(\w+):localhost +password: (.+)", self.output))
        self.folder = Path(re.search(r"also in (.+)/NAME\.password", self.output)[1])

    def stop(self, number):
        """A terminal signals the whole group."""
        os.killpg(self.process.pid, number)
        return self.process.communicate()[1], self.process.returncode


@contextmanager
def serving(folder, *arguments):
    with subprocess.Popen(
        [*SERVER, "--port=0", *arguments],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=as_in_a_terminal,
    ) as process:
        try:
            yield Running(process)
        finally:
            process.terminate()


def as_in_a_terminal():
    """A test run in the background, or under nohup, would pass these on as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def refusal(*arguments):
    done = subprocess.run([*SERVER, "--port=0", *arguments], capture_output=True, text=True)
    assert done.returncode and not done.stdout
    return done.stderr


async def log_in(server, name):
    client = nio.AsyncClient(server.url, name, config=nio.AsyncClientConfig(encryption_enabled=False))
    try:
        return ok(await client.login(server.passwords[name])).access_token
    finally:
        await client.close()


async def test_users_log_in_with_the_printed_passwords_and_ctrl_c_leaves_nothing(tmp_path):
    with serving(tmp_path) as server:
        assert list(server.passwords) == ["alice", "bob"]
        assert answers(server.port, "/_matrix/org.pqmatrix/v1/capabilities")
        for name, password in server.passwords.items():
            await log_in(server, name)
            file = server.folder / f"{name}.password"
            assert (file.read_text(), file.stat().st_mode & 0o777) == (password + "\n", 0o600)
        [synapse] = psutil.Process(server.process.pid).children()
        assert server.stop(signal.SIGINT) == ("", 0)
    assert not synapse.is_running()
    assert list(tmp_path.iterdir()) == []


async def test_a_data_folder_keeps_users_and_logins_and_serves_one_server_at_a_time(tmp_path):
    with serving(tmp_path, "--data=new/data", "--users", "alice", "bob", "alice") as first:
        token = await log_in(first, "alice")
        assert "another server is running" in refusal(f"--data={first.folder}")
        assert first.stop(signal.SIGHUP) == ("", 129)
    assert not any(path.stat().st_mode & 0o077 for path in (first.folder, *first.folder.iterdir()))
    (first.folder / "bob.password").unlink()

    with serving(tmp_path, "--data=new/data", f"--port={first.port}", "--users", "alice", "bob", "carol") as second:
        assert (second.url, second.passwords["alice"]) == (first.url, first.passwords["alice"])
        assert "unknown" in second.passwords["bob"]
        assert answers(second.port, f"/_matrix/client/v3/account/whoami?access_token={token}")
        await log_in(second, "carol")

        [synapse] = psutil.Process(second.process.pid).children()
        synapse.kill()
        assert "Synapse stopped with status -9" in second.process.communicate()[1]
        assert second.process.returncode == 1


def test_a_port_that_is_taken_gives_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        message = refusal(f"--port={port}", f"--data={tmp_path / 'data'}")
    assert message == f"pqmatrix-loadtest: port {port} is already in use; choose another with --port\n"
    assert list(tmp_path.iterdir()) == []


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (config := tmp_path / "homeserver.yaml").write_text("mine")
    for data in (tmp_path, config):
        assert "new or empty folder" in refusal(f"--data={data}")
    assert (list(tmp_path.iterdir()), config.read_text()) == ([config], "mine")


@pytest.mark.parametrize("argument", ["--users=Alice", "--users=../alice", "--users=123", "--port=65536", "--port=x"])
def test_bad_arguments_are_refused(argument):
    assert "must " in refusal(argument)
