"""Megolm decryption in vodozemac alone, with no HTTP, JSON, store or checks of a client."""

import time
from collections.abc import Sequence

import vodozemac

from .client_meter import frozen_heap
from .measure import check

_AES_BLOCK = 16


def time_decryption(batches: Sequence[int], ciphertext_bytes: int) -> dict[str, float]:
    """The time to decode and decrypt so many messages in each batch. A batch has a key of its own."""
    plaintext = plaintext_for(ciphertext_bytes)
    work = []
    for size in batches:
        outbound = vodozemac.GroupSession()
        inbound = vodozemac.InboundGroupSession(outbound.session_key)
        work += [(inbound, outbound.encrypt(plaintext).to_base64()) for _ in range(size)]
    with frozen_heap():
        start, cpu = time.perf_counter(), time.process_time()
        read = [session.decrypt(vodozemac.MegolmMessage.from_base64(message)).plaintext for session, message in work]
        cost = {"time_ms": (time.perf_counter() - start) * 1000, "cpu_ms": (time.process_time() - cpu) * 1000}
    check(read == [plaintext] * sum(batches), "vodozemac misread a message")
    return cost


def plaintext_for(ciphertext_bytes: int) -> bytes:
    """The shortest plaintext whose Megolm message is that long. Padding makes messages grow by whole blocks."""
    plaintext = b""
    while len(vodozemac.GroupSession().encrypt(plaintext).to_bytes()) < ciphertext_bytes:
        plaintext += b"x" * _AES_BLOCK
    return plaintext
