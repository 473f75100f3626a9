"""Fingerprints, as people read and type them."""

import re

from nio.crypto import OlmDevice

from .._core import Descriptor
from .device_view import DeviceView


def show(device: Descriptor) -> str:
    return device.fingerprint.hex(" ", 2).upper()


def descriptor_of(devices: DeviceView, device: OlmDevice) -> Descriptor:
    row = devices.row(device)
    if row is None or not row.is_post_quantum:
        raise ValueError(f"Device {device.id!r} of {device.user_id!r} has no post-quantum identity")
    return Descriptor(row.user_id, row.device_id, row.ed25519, row.curve25519, row.pq_identity)


def verify(devices: DeviceView, device: OlmDevice, typed: str) -> None:
    digits = re.sub(r"[\W_]", "", typed).lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("A fingerprint is 64 digits, from 0 to 9 and A to F")
    if digits != descriptor_of(devices, device).fingerprint.hex():
        raise ValueError(f"That is not the fingerprint of device {device.id!r} of {device.user_id!r}")
    devices.mark_compared(device)
