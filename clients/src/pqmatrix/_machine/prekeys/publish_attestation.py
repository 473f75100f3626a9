"""One ML-DSA signature over all our published prekeys, once this device has met an authenticated room."""

import secrets
from dataclasses import dataclass
from typing import Any

from unpaddedbase64 import encode_base64

from ..base import wire
from ..base.flows import Flow, call, client_path
from ..base.policy import AUTHENTICATED
from ..context import Part


@dataclass
class AttestationPublisher(Part):
    """It is a stock fallback key on both routes, so senders in other rooms never download it."""

    @property
    def is_due(self) -> bool:
        is_needed = self._context.settings.min_mode == "authenticated" or self._store.run(
            f"SELECT 1 FROM rooms WHERE mode >= {AUTHENTICATED} LIMIT 1"
        )
        return bool(is_needed and self._store.run("SELECT 1 FROM prekeys WHERE retired IS NULL AND NOT attested"))

    def publish(self) -> Flow[None]:
        hashes = self._store.column("SELECT hash FROM prekeys WHERE retired IS NULL ORDER BY hash")
        attestation = encode_base64(self._context.keyring.attest(b"".join(hashes)))
        body = {"fallback_keys": {f"{wire.ATTESTATION_ALGORITHM}:{secrets.token_hex(8)}": attestation}}
        yield from call("POST", client_path("keys", "upload"), body, dict[str, Any])
        self._store.run_many("UPDATE prekeys SET attested = 1 WHERE hash = ?", ((digest,) for digest in hashes))
