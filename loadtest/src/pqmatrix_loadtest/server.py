"""`pqmatrix-loadtest server`: a Synapse with a few users, to try the `pqmatrix` command on."""

import errno
import http.client
import json
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import filelock

from .homeserver import Homeserver
from .limits import SMALL_BYTES, read_file
from .processes import ServerError

_MARKER = "pqmatrix-loadtest-server"


def serve(port: int, data: Path | None, users: Sequence[str]) -> None:
    _check_free(port)
    # The folder holds passwords and access tokens. Synapse inherits this.
    os.umask(0o077)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = stack.enter_context(_claim(data.absolute())) if data else None
        print("Starting Synapse with the pqmatrix module...", flush=True)
        server = stack.enter_context(Homeserver(port=port, folder=folder))
        passwords = {f"@{name}:{server.name}": _register(server, name) for name in users}
        print(f"\nHomeserver: {server.url}\n")
        for user_id, password in passwords.items():
            print(f"  {user_id:{max(map(len, passwords))}}  password: {password}")
        print(f"\nEach password is also in {server.folder / 'NAME.password'}")
        fate = "The data stays for the next start." if data else "That deletes the data; --data DIR keeps it."
        print(f"Ready. Ctrl-C stops the server. {fate}", flush=True)
        assert server.process
        server.process.watch()


def _check_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = "is already in use" if error.errno == errno.EADDRINUSE else "is not allowed for this user"
        raise ServerError(f"port {port} {cause}; choose another with --port") from error


@contextmanager
def _claim(folder: Path) -> Iterator[Path]:
    """Refuses other people's folders: each start rewrites homeserver.yaml, which could be a real server's."""
    if not (folder / _MARKER).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ServerError(f"{folder} holds something else; give --data a new or empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARKER).touch()
    try:
        lock = filelock.FileLock(folder / "lock", mode=0o600).acquire(blocking=False)
    except filelock.Timeout:
        raise ServerError(f"another server is running on {folder}") from None
    with lock:
        yield folder


def _register(server: Homeserver, name: str) -> str:
    """Returns the password to show. A user from an earlier start is left as it is."""
    file, password = server.folder / f"{name}.password", secrets.token_hex(12)
    body = {"username": name, "password": password, "inhibit_login": True, "auth": {"type": "m.login.dummy"}}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request("POST", "/_matrix/client/v3/register", json.dumps(body))
        answer = json.loads(connection.getresponse().read(SMALL_BYTES))
    if answer.get("errcode") == "M_USER_IN_USE":
        if not file.exists():
            return f"(unknown: the user exists, and {file.name} does not)"
        return read_file(file, SMALL_BYTES).decode(errors="replace").strip()
    if "errcode" in answer:
        raise ServerError(f"Synapse did not register {name}: {answer['error']}")
    file.write_text(password + "\n")
    return password
