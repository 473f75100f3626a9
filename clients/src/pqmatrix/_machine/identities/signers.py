"""Devices' ML-DSA keys, and the prekeys that they have attested. Only authenticated rooms need them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ..._core import check_signer, verify_attestations
from ..base import wire
from ..base.flows import Flow, batches
from ..base.wire import Origin, Signer
from ..context import Part, logger
from ..homeserver.claims import claim_binary
from .devices import Device, Devices

# In the place of a device's row, which this device does not have.
OURSELVES = 0


class _Prekey(Protocol):
    @property
    def encoded(self) -> bytes: ...


P = TypeVar("P", bound=_Prekey)


@dataclass
class Signers(Part):
    _devices: Devices

    def get(self, signer_id: int) -> Signer:
        if signer_id == OURSELVES:
            return Signer(self._context.me.encoded, self._context.keyring.signing_key())
        sql = "SELECT descriptor, key FROM signers JOIN devices ON id = device WHERE device = ?"
        return Signer(*self._store.run(sql, signer_id)[0])

    def add(self, device: Device, checked_key: bytes) -> None:
        self._store.run("INSERT OR IGNORE INTO signers (device, key) VALUES (?, ?)", device.id, checked_key)

    def adopt(self, signer: Signer | None, origin: Origin) -> int | None:
        """Record the signer that came with a forwarded or restored key."""
        if signer is None:
            return None
        peer = check_signer(signer.descriptor, signer.key)
        if (peer.curve25519, peer.ed25519) != (origin.curve25519, origin.ed25519) or origin.user_id not in (
            peer.user_id,
            "",
        ):
            raise ValueError("the signer is not the session's device")
        if peer.encoded == self._context.me.encoded:
            return OURSELVES
        self.add(device := self._devices.remember_descriptor(peer), signer.key)
        return device.id

    def keep_attested(self, prekeys: Sequence[tuple[Device, P]]) -> Flow[list[tuple[Device, P]]]:
        yield from self._fetch([device for device, key in prekeys if not self._is_attested(device, key)])
        return [(device, key) for device, key in prekeys if self._is_attested(device, key)]

    def without_attestation(self, devices: Sequence[Device]) -> Flow[list[Device]]:
        yield from self._fetch([device for device in devices if not self._attested(device)])
        return [device for device in devices if not self._attested(device)]

    def _attested(self, device: Device) -> set[bytes]:
        hashes = self._store.value("SELECT prekeys FROM signers WHERE device = ?", device.id) or b""
        return set(map(bytes, batches(hashes, 32)))

    def _is_attested(self, device: Device, prekey: _Prekey) -> bool:
        return wire.labelled_hash("prekey", prekey.encoded) in self._attested(device)

    def _fetch(self, devices: Sequence[Device]) -> Flow[None]:
        for batch in batches(devices):
            claimed = yield from claim_binary(batch, wire.ATTESTATION_ALGORITHM)
            offered = [(device, data) for device, data in zip(batch, claimed, strict=True) if data]
            results = verify_attestations([(device.descriptor, data) for device, data in offered])
            if None in results:
                logger.warning("The server gave %d attestations that fail verification", results.count(None))
            self._store.run_many(
                "REPLACE INTO signers VALUES (?, ?, ?)",
                ((device.id, *result) for (device, _), result in zip(offered, results, strict=True) if result),
            )
