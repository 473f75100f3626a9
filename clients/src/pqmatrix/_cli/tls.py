"""Whether a server offers hybrid TLS. Python's `ssl` can neither choose nor report the group, so OpenSSL is run."""

from yarl import URL

from .programs import output_of

GROUP = "X25519MLKEM768"


async def knows_hybrid(openssl: str) -> bool:
    return GROUP in await output_of(openssl, "list", "-tls-groups")


async def offers_hybrid(openssl: str, url: URL) -> bool | None:
    """None if no handshake succeeds at all."""
    host = url.raw_host or ""
    address = f"[{host}]:{url.port}" if ":" in host else f"{host}:{url.port}"
    connect = (openssl, "s_client", "-brief", "-connect", address, "-servername", host)
    if "CONNECTION ESTABLISHED" in await output_of(*connect, "-tls1_3", "-groups", GROUP):
        return True
    return False if "CONNECTION ESTABLISHED" in await output_of(*connect) else None
