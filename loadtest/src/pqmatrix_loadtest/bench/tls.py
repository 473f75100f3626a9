"""A TLS 1.3 handshake with the compose file's proxy: the hybrid group beside X25519."""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from OpenSSL import SSL

from ..caddy import Proxy, run_caddy
from ..processes import ServerError, free_port
from .measure import BenchError, Unavailable, check, medians
from .options import Options
from .report import Row, Table

_CLASSICAL, _HYBRID = _GROUPS = ("X25519", "X25519MLKEM768")
# OpenSSL loads its algorithms on first use.
_WARM_UP = 5
_FIRST_OPENSSL_WITH_ML_KEM = 0x30500000
# Neither pyOpenSSL nor `ssl` can choose these groups. OpenSSL's config file can, for a whole process.
_CONFIG = """\
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = defaults
[defaults]
Groups = {group}
"""


def run(options: Options) -> Iterator[Table]:
    openssl = SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode()
    if SSL.OPENSSL_VERSION_NUMBER < _FIRST_OPENSSL_WITH_ML_KEM:
        raise Unavailable(f"`cryptography` is built on {openssl}, which has no ML-KEM; install its wheel from PyPI")
    samples = defaultdict(list)
    with ExitStack() as stack:
        proxy = _start_proxy(stack, options)
        clients = {group: stack.enter_context(_client(proxy, group)) for group in _GROUPS}
        for turn in range(_WARM_UP + options.handshakes):
            for group in reversed(_GROUPS) if turn % 2 else _GROUPS:
                samples[group].append(clients[group]())
    baseline = Row({"group": _CLASSICAL}, medians(samples[_CLASSICAL][_WARM_UP:]))
    hybrid = Row({"group": _HYBRID}, medians(samples[_HYBRID][_WARM_UP:]), baseline)
    notes = [f"{options.handshakes} full handshakes of each, from {openssl} to Caddy on loopback."]
    yield Table("tls", "A TLS 1.3 handshake with the proxy", [baseline, hybrid], notes)


def _start_proxy(stack: ExitStack, options: Options) -> Proxy:
    if not (caddy := options.caddy or shutil.which("caddy")):
        raise Unavailable("caddy is not on the PATH; install Caddy 2.10 or later, or name it with --caddy")
    if not options.caddyfile.is_file():
        raise Unavailable(f"there is no {options.caddyfile}; name the repository's deploy/Caddyfile with --caddyfile")
    try:
        # No request follows a handshake, so no Synapse is needed behind it.
        return stack.enter_context(run_caddy(Path(caddy), options.caddyfile, synapse_port=free_port()))
    except ServerError as error:
        cause = str(error).strip().splitlines()[-1]
        raise Unavailable(f"{options.caddyfile} needs Caddy 2.10 or later, and {caddy} said: {cause}") from error


@contextmanager
def _client(proxy: Proxy, group: str) -> Iterator[Callable[[], dict[str, float]]]:
    """A process that offers only `group`. Each call makes it shake hands once."""
    command = [sys.executable, "-m", f"{__package__}.tls_probe", str(proxy.port), str(proxy.root_certificate)]
    with NamedTemporaryFile("w", prefix="pqmatrix-bench-") as config:
        print(_CONFIG.format(group=group), file=config, flush=True)
        environment = {**os.environ, "OPENSSL_CONF": config.name}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as probe:

            def shake() -> dict[str, float]:
                assert probe.stdin and probe.stdout and probe.stderr
                print(file=probe.stdin, flush=True)
                if not (line := probe.stdout.readline()):
                    raise BenchError(f"a handshake with {group} failed: {probe.stderr.read().strip()}")
                negotiated, values = json.loads(line)
                check(str(negotiated).upper() == group, f"{negotiated} was negotiated in place of {group}")
                return dict(values)

            yield shake
