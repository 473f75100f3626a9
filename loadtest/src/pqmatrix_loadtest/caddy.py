"""The compose file's proxy, run natively on loopback. For `localhost`, Caddy is its own certificate authority."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .homeserver import answers
from .processes import Process, free_port


class Proxy(NamedTuple):
    port: int
    root_certificate: Path


@contextmanager
def run_caddy(program: Path, caddyfile: Path, synapse_port: int) -> Iterator[Proxy]:
    with TemporaryDirectory(prefix="pqmatrix-caddy-") as home:
        proxy = Proxy(free_port(), Path(home, ".local/share/caddy/pki/authorities/local/root.crt"))
        health_port = free_port()
        # Nothing is inherited, so Caddy neither reads nor changes the user's own certificates.
        environment = {
            "HOME": home,
            "XDG_DATA_HOME": f"{home}/.local/share",
            "SERVER_NAME": "localhost",
            "BIND": "127.0.0.1",
            "SYNAPSE": f"127.0.0.1:{synapse_port}",
            "HTTP_PORT": str(free_port()),
            "HTTPS_PORT": str(proxy.port),
            "HEALTH_PORT": str(health_port),
        }
        command = [program, "run", "--adapter", "caddyfile", "--config", caddyfile]
        process = Process("Caddy", command, Path(home, "log"), env=environment)
        try:
            process.wait_until(lambda: answers(health_port, "/health") and _has_certificate(proxy))
            yield proxy
        finally:
            process.stop()


def _has_certificate(proxy: Proxy) -> bool:
    try:
        context = ssl.create_default_context(cafile=proxy.root_certificate)
        with socket.create_connection(("127.0.0.1", proxy.port), timeout=10) as connection:
            context.wrap_socket(connection, server_hostname="localhost").close()
    except OSError:
        return False
    return True
