"""Whether a server offers hybrid TLS. Python's `ssl` can neither choose nor report the group, so OpenSSL is run."""

import subprocess

from yarl import URL

GROUP = "X25519MLKEM768"


def knows_hybrid(openssl: str) -> bool:
    return GROUP in _run(openssl, "list", "-tls-groups")


def offers_hybrid(openssl: str, url: URL) -> bool | None:
    """None if no handshake succeeds at all."""
    host = url.raw_host or ""
    address = f"[{host}]:{url.port}" if ":" in host else f"{host}:{url.port}"
    connect = (openssl, "s_client", "-brief", "-connect", address, "-servername", host)
    if "CONNECTION ESTABLISHED" in _run(*connect, "-tls1_3", "-groups", GROUP):
        return True
    return False if "CONNECTION ESTABLISHED" in _run(*connect) else None


def _run(*command: str) -> str:
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr
