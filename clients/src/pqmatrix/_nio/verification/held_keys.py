"""The other user's keys as we held them when a verification began. The emoji can verify these and no others."""

from nio.crypto import OlmDevice

from ..._machine import Machine, Trust
from ..device_view import DeviceView
from .outcome import VerificationError, VerificationResult


class HeldKeys:
    def __init__(self, machine: Machine, view: DeviceView, user_id: str, only: OlmDevice | None = None) -> None:
        """With `only`, that device alone can be verified, and no master key takes part on either side."""
        self._machine, self._view, self._user_id = machine, view, user_id
        rows = [view.row(only)] if only else machine.devices.known(user_id)
        me = (machine.user_id, machine.device_id)
        self._rows = {row.device_id: row for row in rows if row and row.is_listed and row.address != me}
        self.their_master_key = "" if only else machine.people.master_key(user_id)
        self.our_master_key = "" if only else machine.people.own_master_key()

    @property
    def devices_to_ask(self) -> list[str]:
        """A blocked device may be stolen, and could answer first. So it is asked only if there is no other."""
        return [name for name, row in self._rows.items() if row.trust != Trust.BLACKLISTED] or list(self._rows)

    def device(self, device_id: str | None) -> OlmDevice:
        if device_id is None or device_id not in self._rows:
            raise VerificationError("The other device is not among those that its server lists", "m.key_mismatch")
        return self._view.wrap(self._rows[device_id])

    def is_classical(self, device: OlmDevice) -> bool:
        return self._rows[device.id].is_classical

    def verify(self, device: OlmDevice, *, with_master_key: bool) -> VerificationResult:
        """Call once the emoji have matched and the MAC is good. Raises if a key has been replaced meanwhile."""
        row = self._view.row(device)
        is_unchanged = row is not None and row.is_listed and row.id == self._rows[device.id].id
        if is_unchanged and with_master_key:
            is_unchanged = self._machine.people.verify_master_key(self._user_id, self.their_master_key)
        if not is_unchanged:
            raise VerificationError("The other side's keys changed during the verification", "m.key_mismatch")
        self._view.set_trust(device, Trust.VERIFIED)
        return VerificationResult(device, with_master_key)
