"""The MessagePack bodies of the endpoints. `schemas/module/` describes the same shapes."""

from typing import Annotated

from msgspec import Meta, Struct, field

# Both keep a request's SQL under SQLite's limit of 32,766 parameters.
MAX_DEVICES = 1000
MAX_IDS = 1000

Name = Annotated[str, Meta(min_length=1, max_length=512, pattern=r"^[^\x00]*$")]
Serial = Annotated[int, Meta(ge=0, le=2**53)]
KeyId = Annotated[bytes, Meta(min_length=8, max_length=8)]
CiphertextId = Annotated[bytes, Meta(min_length=16, max_length=16)]
Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
# Large enough for any KEM whose keys or ciphertexts fit a to-device message.
KemData = Annotated[bytes, Meta(min_length=64, max_length=48 * 1024)]


class Empty(Struct):
    pass


class KeyUpload(Struct):
    serial: Serial
    one_time_keys: Annotated[list[KemData], Meta(max_length=500)] = []
    rotating_key: KemData | None = None


class Retire(Struct):
    through: Serial


class KeyCount(Struct):
    serial: int
    one_time_keys: int
    rotating_key_id: bytes | None


class Rotation(Struct):
    serial: Serial
    rotating_key: KemData
    # Ciphertexts to acknowledge.
    ids: Annotated[list[CiphertextId], Meta(max_length=MAX_IDS)] = []


class Rotated(KeyCount):
    is_taken: bool
    has_wraps: bool
    # Whether the key is now also the device's stock fallback key.
    is_fallback: bool = False
    # That of the capabilities.
    revision: int = 0


class Claim(Struct):
    devices: Annotated[list[tuple[Name, Name]], Meta(max_length=MAX_DEVICES)]


class RotatingQuery(Struct):
    devices: Annotated[list[tuple[Name, Name, KeyId | None]], Meta(max_length=MAX_DEVICES)]


class Keys(Struct):
    """For each device asked about: a prekey, true for "the one you have", or nil for none."""

    keys: list[bytes | bool | None]


class CiphertextUpload(Struct):
    epoch_id: Hash
    header: Annotated[bytes, Meta(min_length=1, max_length=1024)]
    wraps: Annotated[list[tuple[Name, Name, KemData]], Meta(max_length=MAX_DEVICES)]
    roster: Annotated[bytes, Meta(min_length=8, max_length=8 * 100_000)] | None = None


class Refused(Struct):
    refused: list[int]


class Ciphertext(Struct):
    id: bytes
    epoch_id: bytes
    header: bytes
    wrap: bytes
    sender: str


class Mailbox(Struct):
    ciphertexts: list[Ciphertext]
    more: bool


class Acknowledge(Struct):
    ids: Annotated[list[CiphertextId], Meta(max_length=MAX_IDS)]


class RosterQuery(Struct):
    hash: Hash


class Roster(Struct):
    roster: bytes | None


class VaultName(Struct):
    id: Hash


class VaultRecord(Struct):
    id: Hash
    record: Annotated[bytes, Meta(min_length=1, max_length=8 * 1024)]


class Vault(Struct):
    id: bytes
    record: bytes
    parcels: int
    size: int = field(name="bytes")


class VaultInfo(Struct):
    vault: Vault | None
    quota: int


class ParcelUpload(Struct):
    id: Hash
    # The minimum makes the quota bound the rows too. A real parcel holds a KEM ciphertext, so it is larger.
    parcel: Annotated[bytes, Meta(min_length=512, max_length=512 * 1024)]


class VaultTotals(Struct):
    parcels: int
    size: int = field(name="bytes")


class ParcelQuery(Struct):
    id: Hash
    after: Serial


class ParcelPage(Struct):
    parcels: list[tuple[int, bytes]]
    more: bool
