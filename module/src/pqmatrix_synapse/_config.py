"""The module's `config` in homeserver.yaml. `docs/admin-reference.md` gives the reason for each default."""

from typing import Annotated

import msgspec
from msgspec import Meta

_MIB = 1024 * 1024
Positive = Annotated[int, Meta(ge=1, le=2**53)]


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    federation: bool = True
    enforce_policy: bool = True
    new_rooms_required: bool = False
    max_body_bytes: Positive = 4 * _MIB
    max_keys_per_device: Positive = 500
    max_ciphertext_bytes_per_sender: Positive = 128 * _MIB
    max_ciphertext_bytes_per_recipient: Positive = 16 * _MIB
    max_ciphertext_bytes_per_pair: Positive = _MIB
    max_vault_bytes_per_user: Positive = 256 * _MIB
    max_claims_per_hour_per_pair: Positive = 20
    max_claims_per_hour_per_target: Positive = 1000
    sweep_interval_seconds: Annotated[int, Meta(ge=1, le=7 * 86400)] = 3600

    def __post_init__(self) -> None:
        if 2 * self.max_ciphertext_bytes_per_pair > self.max_ciphertext_bytes_per_recipient:
            raise ValueError(
                "max_ciphertext_bytes_per_pair must be at most half of max_ciphertext_bytes_per_recipient, "
                "or one sender could fill a mailbox"
            )


def parse_config(config: object) -> Config:
    """Raises `msgspec.ValidationError`, which names the key. Quoted numbers and booleans are fine."""
    return msgspec.convert(config or {}, Config, strict=False)
