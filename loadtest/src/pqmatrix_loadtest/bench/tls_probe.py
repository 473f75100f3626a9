"""The client of the `tls` suite. For each line of input it shakes hands once, and prints the group and the costs."""

import json
import socket
import sys
import time

from OpenSSL import SSL

_BUFFER = 65536


def main(port: str, root_certificate: str) -> None:
    context = SSL.Context(SSL.TLS_CLIENT_METHOD)
    context.set_min_proto_version(SSL.TLS1_3_VERSION)
    context.load_verify_locations(root_certificate)
    context.set_verify(SSL.VERIFY_PEER)
    for _ in sys.stdin:
        with socket.create_connection(("127.0.0.1", int(port)), timeout=30) as wire:
            print(json.dumps(_shake(context, wire)), flush=True)


def _shake(context: SSL.Context, wire: socket.socket) -> tuple[str | None, dict[str, float]]:
    # Without a socket of its own, every byte passes through here and can be counted.
    tls = SSL.Connection(context, None)
    tls.set_connect_state()
    tls.set_tlsext_host_name(b"localhost")
    sent = received = 0
    start, cpu = time.perf_counter(), time.process_time()
    while True:
        is_done = _advance(tls)
        wire.sendall(flight := _pending(tls))
        sent += len(flight)
        if is_done:
            break
        if not (answer := wire.recv(_BUFFER)):
            raise ConnectionError("the proxy closed the connection")
        received += tls.bio_write(answer)
    return tls.get_group_name(), {
        "handshake_us": (time.perf_counter() - start) * 1e6,
        "client_cpu_us": (time.process_time() - cpu) * 1e6,
        "sent_bytes": sent,
        "received_bytes": received,
    }


def _advance(tls: SSL.Connection) -> bool:
    try:
        tls.do_handshake()
    except SSL.WantReadError:
        return False
    return True


def _pending(tls: SSL.Connection) -> bytes:
    try:
        return tls.bio_read(_BUFFER)
    except SSL.WantReadError:
        return b""


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, SSL.Error) as error:
        sys.exit(str(error))
