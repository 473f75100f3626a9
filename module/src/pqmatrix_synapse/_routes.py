"""The client endpoints."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from . import _ciphertexts, _messages, _prekeys
from ._devices import Address
from ._sql import Transaction

PREFIX = "/_matrix/org.pqmatrix/v1"
CAPABILITIES = {"versions": [1], "features": ["prekeys", "ciphertexts"]}


class Route(NamedTuple):
    method: str
    body: type[Struct]
    handler: Callable[[Transaction, Address, Any], Struct]


ROUTES = {
    "keys/upload": Route("POST", _messages.KeyUpload, _prekeys.upload),
    "keys/count": Route("GET", _messages.Empty, _prekeys.count),
    "keys/retire": Route("POST", _messages.Retire, _prekeys.retire),
    "keys/claim": Route("POST", _messages.Claim, _prekeys.claim),
    "keys/rotating": Route("POST", _messages.RotatingQuery, _prekeys.rotating),
    "ciphertexts/upload": Route("POST", _messages.CiphertextUpload, _ciphertexts.upload),
    "ciphertexts/fetch": Route("GET", _messages.Empty, _ciphertexts.fetch),
    "ciphertexts/ack": Route("POST", _messages.Acknowledge, _ciphertexts.acknowledge),
    "rosters/fetch": Route("POST", _messages.RosterQuery, _ciphertexts.roster),
}
