"""Devices' ML-DSA keys, and the prekeys that they have attested. Only authenticated rooms need them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ..._core import check_signer, verify_attestations
from ..base import wire
from ..base.attempt import Attempt
from ..base.flows import Flow, batches
from ..base.log import logger
from ..base.reasons import NoKey
from ..base.wire import BadInput, Origin, Signer
from ..context import Part
from ..homeserver.claims import Claims
from ..store.devices import Device
from ..store.inbound import Own, SignerId
from .devices import Devices


class _Prekey(Protocol):
    @property
    def encoded(self) -> bytes: ...


P = TypeVar("P", bound=_Prekey)


@dataclass
class Signers(Part):
    _devices: Devices
    _claims: Claims

    def get(self, signer_id: SignerId) -> Signer:
        if signer_id is Own.DEVICE:
            return Signer(self._context.me.encoded, self._context.keyring.signing_key())
        return self._store.signers.get(signer_id)

    def adopt(self, signer: Signer | None, origin: Origin) -> SignerId | None:
        """Record the signer that came with a forwarded or restored key."""
        if signer is None:
            return None
        peer = check_signer(signer.descriptor, signer.key)
        if (peer.curve25519, peer.ed25519) != (origin.curve25519, origin.ed25519) or not origin.may_be_of(peer.user_id):
            raise BadInput("the signer is not the session's device")
        if peer.encoded == self._context.me.encoded:
            return Own.DEVICE
        device = self._devices.remember_descriptor(peer)
        self._store.signers.add(device.id, signer.key)
        return device.id

    def keep_attested(self, prekeys: Sequence[tuple[Device, P]], attempt: Attempt) -> Flow[list[tuple[Device, P]]]:
        yield from self._fetch([device for device, key in prekeys if not self._is_attested(device, key)], attempt)
        kept = []
        for device, key in prekeys:
            if self._is_attested(device, key):
                kept.append((device, key))
            else:
                attempt.causes.setdefault(device.id, NoKey.UNATTESTED)
        return kept

    def without_attestation(self, devices: Sequence[Device], attempt: Attempt) -> Flow[list[Device]]:
        yield from self._fetch([device for device in devices if not self._attested(device)], attempt)
        return [device for device in devices if not self._attested(device)]

    def _attested(self, device: Device) -> set[bytes]:
        return set(map(bytes, batches(self._store.signers.attested_hashes(device.id), 32)))

    def _is_attested(self, device: Device, prekey: _Prekey) -> bool:
        return wire.domain_hash("prekey", prekey.encoded) in self._attested(device)

    def _fetch(self, devices: Sequence[Device], attempt: Attempt) -> Flow[None]:
        for batch in batches(devices):
            claimed = yield from self._claims.binary_keys(batch, wire.ATTESTATION_ALGORITHM, attempt)
            offered = [(device, data) for device, data in zip(batch, claimed, strict=True) if data]
            results = verify_attestations([(device.descriptor, data) for device, data in offered])
            if None in results:
                logger.warning("The server gave %d attestations that fail verification", results.count(None))
            self._store.signers.save_attestations(
                (device.id, *result) for (device, _), result in zip(offered, results, strict=True) if result
            )
