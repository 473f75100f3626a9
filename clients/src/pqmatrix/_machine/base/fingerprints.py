"""Fingerprints as people read and type them."""

import re


def show(fingerprint: bytes) -> str:
    return fingerprint.hex(" ", 2).upper()


def read(typed: str) -> bytes:
    digits = re.sub(r"[\W_]", "", typed).upper()
    if not re.fullmatch("[0-9A-F]{64}", digits):
        raise ValueError("A fingerprint is 64 digits, from 0 to 9 and A to F")
    return bytes.fromhex(digits)
