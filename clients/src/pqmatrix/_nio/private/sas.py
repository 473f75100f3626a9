"""nio's emoji verification, corrected to the specification.

Stock nio 0.26 writes the commitment in hex and picks other emoji than the specification does. A peer
that shows itself to be that nio gets the same, since otherwise the two could never agree.
"""

import re
from dataclasses import replace
from datetime import timedelta
from typing import Any

import nio
from nio.crypto import OlmDevice
from nio.crypto import Sas as StockSas
from unpaddedbase64 import decode_base64, encode_base64

_MAC = "hkdf-hmac-sha256.v2"
_OLD_MAC = "hkdf-hmac-sha256"


class _LibolmMacs:
    """The old MAC method is defined by libolm's faulty base64."""

    def __init__(self, established: Any) -> None:
        self.bytes = established.bytes
        self.calculate_mac = established.calculate_mac_invalid_base64


class Sas(StockSas):
    # The specification's. nio allows one minute for the whole exchange.
    _max_age = _max_event_timeout = timedelta(minutes=10)
    _peer_is_stock_nio = False

    @classmethod
    def from_key_verification_start(
        cls,
        own_user: str,
        own_device: str,
        own_fp_key: str,
        other_olm_device: OlmDevice,
        event: nio.KeyVerificationStart,
    ) -> "Sas":
        offered = event.message_authentication_codes
        acceptable = replace(event, message_authentication_codes=[_OLD_MAC]) if _MAC in offered else event
        sas = super().from_key_verification_start(own_user, own_device, own_fp_key, other_olm_device, acceptable)
        assert isinstance(sas, Sas)
        sas.mac_methods = offered
        sas._peer_is_stock_nio = offered == [_OLD_MAC] and event.key_agreement_protocols == cls._key_agreeemnt_protocols
        if sas.commitment and not sas._peer_is_stock_nio:
            sas.commitment = encode_base64(bytes.fromhex(sas.commitment))
        return sas

    def start_verification(self) -> nio.ToDeviceMessage:
        message = super().start_verification()
        message.content["message_authentication_codes"] = [_MAC, _OLD_MAC]
        return message

    def accept_verification(self) -> nio.ToDeviceMessage:
        message = super().accept_verification()
        if _MAC in self.mac_methods:
            self.chosen_mac_method = message.content["message_authentication_code"] = _MAC
        return message

    def receive_accept_event(self, event: nio.KeyVerificationAccept) -> None:
        method = event.message_authentication_code
        is_hex = bool(re.fullmatch("[0-9a-f]{64}", event.commitment))
        commitment = event.commitment if is_hex else decode_base64(event.commitment).hex()
        super().receive_accept_event(  # type: ignore[no-untyped-call]
            replace(event, commitment=commitment, message_authentication_code=_OLD_MAC if method == _MAC else method)
        )
        self._peer_is_stock_nio, self.chosen_mac_method = is_hex, method

    def establish_sas(self, their_public_key: str) -> None:
        super().establish_sas(their_public_key)
        if self.chosen_mac_method == _OLD_MAC and not self._peer_is_stock_nio:
            self.established_sas = _LibolmMacs(self.established_sas)  # type: ignore[assignment]

    def receive_mac_event(self, event: nio.KeyVerificationMac) -> None:
        super().receive_mac_event(event)  # type: ignore[no-untyped-call]
        # nio would call the device verified although no MAC covered its key.
        if not self.verified_devices and not self.canceled:
            self.cancel()
            self.cancel_code, self.cancel_reason = self._key_mismatch_error

    def _generate_emoji(self, extra_info: str) -> list[tuple[str, str]]:
        if self._peer_is_stock_nio:
            return super()._generate_emoji(extra_info)
        assert self.established_sas
        return [self.emoji[index] for index in self.established_sas.bytes(extra_info).emoji_indices]
