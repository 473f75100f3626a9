"""One ML-DSA signature over all our published prekeys, once this device has met an authenticated room."""

import secrets
from dataclasses import dataclass
from typing import Any

from unpaddedbase64 import encode_base64

from ..base import wire
from ..base.flows import Flow, call, client_path
from ..context import Part


@dataclass
class AttestationPublisher(Part):
    """It is a stock fallback key on both routes, so senders in other rooms never download it."""

    @property
    def is_due(self) -> bool:
        is_needed = self._context.settings.min_mode == "authenticated" or self._store.rooms.has_authenticated()
        return is_needed and self._store.prekeys.has_unattested()

    def publish(self) -> Flow[None]:
        hashes = self._store.prekeys.hashes_in_use()
        attestation = encode_base64(self._context.keyring.attest(b"".join(hashes)))
        body = {"fallback_keys": {f"{wire.ATTESTATION_ALGORITHM}:{secrets.token_hex(8)}": attestation}}
        yield from call("POST", client_path("keys", "upload"), body, dict[str, Any])
        self._store.prekeys.mark_attested(hashes)
