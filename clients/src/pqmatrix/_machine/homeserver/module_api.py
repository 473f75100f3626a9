"""The client side of the Synapse module's endpoints."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from ..base import limits, wire
from ..base.flows import Flow, Request, RequestFailed, call
from ..base.log import logger
from ..context import Part

T = TypeVar("T")


class _Capabilities(Struct):
    versions: list[int]
    features: list[str]
    max_keys_per_device: Annotated[int, Meta(ge=1, le=2**53)] = limits.POOL_MAX


class KeyCount(Struct):
    serial: wire.Time
    one_time_keys: wire.Time
    rotating_key_id: bytes | None


class _Keys(Struct):
    keys: list[bytes | bool | None]


class _Refused(Struct):
    refused: list[int]


class Ciphertext(Struct):
    id: bytes
    epoch_id: bytes
    header: bytes
    wrap: bytes
    sender: wire.Name | None = None


class PendingWraps(Struct):
    ciphertexts: list[Ciphertext]
    more: bool


class _Roster(Struct):
    roster: bytes | None


class Empty(Struct):
    pass


class ModuleApi(Part):
    """Its requests are never repeated by the driver: the stock route is the answer to a failing module."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._checked: int | None = None
        self.max_keys = limits.POOL_MAX
        self.is_present = self._state.module_present
        self._federates = self._state.module_federates
        self._server = wire.server_of(self._context.me.user_id)

    @property
    def is_check_due(self) -> bool:
        is_old = self._checked is None or self._context.elapsed(self._checked) >= limits.MODULE_CHECK_PERIOD
        return is_old and not self._throttles.is_backing_off("discovery")

    def reaches(self, user_id: str) -> bool:
        """Whether the module may have, or can fetch, this user's prekeys."""
        return self.serves(user_id) or self._federates

    def serves(self, user_id: str) -> bool:
        """Whether the module can hold this user's ciphertexts."""
        return wire.server_of(user_id) == self._server and self.is_present

    def discover(self) -> Flow[bool]:
        """Returns whether the server answered. An outage says nothing about the module, so it changes nothing."""
        try:
            found = yield from call("GET", wire.MODULE_PREFIX + "capabilities", None, _Capabilities, may_repeat=False)
            features = found.features if 1 in found.versions else []
            self.max_keys = found.max_keys_per_device
        except RequestFailed as error:
            if error.status in (0, 429) or error.status >= 500:
                logger.warning("Could not look for the pqmatrix module: %s", error)
                self._throttles.record_attempt("discovery", failed=True)
                return False
            features = []
        self._checked = self._context.now()
        self._throttles.record_attempt("discovery", failed=False)
        self.is_present, self._federates = "prekeys" in features, "federation" in features
        self._state.module_present, self._state.module_federates = self.is_present, self._federates
        return True

    def count(self) -> Flow[KeyCount]:
        return self.call("keys/count", None, KeyCount)

    def upload(self, serial: int, one_time_keys: list[bytes], rotating_key: bytes | None) -> Flow[KeyCount]:
        return self.call(
            "keys/upload", {"serial": serial, "one_time_keys": one_time_keys, "rotating_key": rotating_key}, KeyCount
        )

    def retire(self, through: int) -> Flow[KeyCount]:
        return self.call("keys/retire", {"through": through}, KeyCount)

    def keys(self, endpoint: str, devices: Sequence[tuple[object, ...]]) -> Flow[list[bytes | bool | None]]:
        """Call `keys/claim` or `keys/rotating`. A failure reads as "no keys here"."""
        try:
            answer = yield from self.call(endpoint, {"devices": devices}, _Keys, timeout=limits.PEER_REQUEST_TIMEOUT)
            if len(answer.keys) == len(devices):
                return answer.keys
        except RequestFailed as error:
            logger.warning("Using the stock route: %s", error)
        return [None] * len(devices)

    def deposit(
        self, epoch_id: bytes, header: bytes, roster: bytes | None, wraps: Sequence[tuple[str, str, bytes]]
    ) -> Flow[set[int]]:
        """Returns the positions of the wraps that the module took."""
        body = {"epoch_id": epoch_id, "header": header, "roster": roster, "wraps": wraps}
        try:
            answer = yield from self.call("ciphertexts/upload", body, _Refused)
        except RequestFailed as error:
            logger.warning("Using the stock route: %s", error)
            return set()
        return set(range(len(wraps))) - set(answer.refused)

    def pending_wraps(self) -> Flow[PendingWraps]:
        return self.call("ciphertexts/fetch", None, PendingWraps)

    def acknowledge(self, ids: list[bytes]) -> Flow[None]:
        yield from self.call("ciphertexts/ack", {"ids": ids}, Empty)

    def roster(self, roster_hash: bytes) -> Flow[bytes | None]:
        try:
            return (yield from self.call("rosters/fetch", {"hash": roster_hash}, _Roster)).roster
        except RequestFailed as error:
            logger.warning("Going without a roster: %s", error)
            return None

    def call(self, endpoint: str, body: object, shape: type[T], *, timeout: int | None = None) -> Flow[T]:
        method, encoded = ("GET", None) if body is None else ("POST", wire.encode(body))
        request = Request(
            method, wire.MODULE_PREFIX + endpoint, encoded, "application/msgpack", may_repeat=False, timeout=timeout
        )
        response = yield request
        if response.status == 404:
            self._checked = None
        if response.status != 200:
            raise RequestFailed.of(request, response)
        try:
            return msgspec.msgpack.decode(response.body, type=shape)
        except RecursionError:
            raise RequestFailed(f"{request} gave an answer that is nested too deeply to parse") from None
        except wire.MALFORMED as error:
            raise RequestFailed(f"{request.path} gave a malformed answer: {error}") from error
