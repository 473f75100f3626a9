"""The machine's devices and trust, in the shape of nio's `DeviceStore`."""

from collections.abc import ItemsView, Iterator, KeysView, ValuesView

from nio.crypto import DeviceStore, OlmDevice, TrustState

from .._machine.identities.devices import Device, Listing, Trust
from .._machine.machine import Machine

# Of a device id's identities, nio is shown the listed one, and the pinned one before a downgraded one.
_BEST_LAST = f"ORDER BY listing = {Listing.LISTED}, NOT downgraded, id"


class DeviceView(DeviceStore):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._devices = machine.devices
        # As in nio, a device is one object, so a reference that the application keeps sees changes of trust.
        self._objects: dict[int, OlmDevice] = {}

    def wrap(self, device: Device) -> OlmDevice:
        keys = {"ed25519": device.ed25519, "curve25519": device.curve25519}
        wrapped = self._objects.setdefault(device.id, OlmDevice(device.user_id, device.device_id, keys))
        wrapped.display_name = device.display_name
        wrapped.deleted = device.listing != Listing.LISTED
        wrapped.trust_state = TrustState.unset if device.trust == Trust.CHANGED else TrustState(device.trust)
        return wrapped

    def trust(self, device: OlmDevice) -> int | None:
        row = self.row(device)
        return row.trust if row else None

    def set_trust(self, device: OlmDevice, trust: Trust, *, only_from: Trust | None = None) -> bool:
        """Returns whether anything changed. Trust goes to these very keys, never to the device id."""
        row = self.row(device)
        if row is None or row.trust == trust or only_from not in (None, row.trust):
            return False
        self._devices.set_trust([row], trust)
        device.trust_state = self.wrap(row._replace(trust=trust)).trust_state
        return True

    def mark_compared(self, device: OlmDevice) -> None:
        if row := self.row(device):
            self._machine.mark_compared(row)
            device.trust_state = self.wrap(self._devices.get(row.id)).trust_state

    def row(self, device: OlmDevice) -> Device | None:
        rows = self._devices.where(
            f"(user_id, device_id, ed25519, curve25519) = (?, ?, ?, ?) {_BEST_LAST}",
            *(device.user_id, device.device_id, device.ed25519, device.curve25519),
        )
        return rows[-1] if rows else None

    def _by_user(self, condition: str = "1", *parameters: object) -> dict[str, dict[str, OlmDevice]]:
        users: dict[str, dict[str, OlmDevice]] = {}
        for device in self._devices.where(f"{condition} AND listing != {Listing.NEVER} {_BEST_LAST}", *parameters):
            users.setdefault(device.user_id, {})[device.device_id] = self.wrap(device)
        return users

    def __getitem__(self, user_id: str) -> dict[str, OlmDevice]:
        return self._by_user("user_id = ?", user_id).get(user_id, {})

    def __iter__(self) -> Iterator[OlmDevice]:
        return (device for devices in self.values() for device in devices.values())

    def items(self) -> ItemsView[str, dict[str, OlmDevice]]:
        return self._by_user().items()

    def values(self) -> ValuesView[dict[str, OlmDevice]]:
        return self._by_user().values()

    @property
    def users(self) -> KeysView[str]:
        return self._by_user().keys()

    def devices(self, user_id: str) -> KeysView[str]:
        return self[user_id].keys()

    def active_user_devices(self, user_id: str) -> Iterator[OlmDevice]:
        return (device for device in self[user_id].values() if not device.deleted)

    def add(self, device: OlmDevice) -> bool:
        raise NotImplementedError("pqmatrix learns devices only from signed device keys")
