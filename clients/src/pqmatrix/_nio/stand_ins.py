"""What applications and nio itself find at `client.olm` and `client.store`. Neither holds a secret."""

from typing import Any

import nio
from nio.crypto import OlmDevice, OutgoingKeyRequest, Sas

from .._machine.base import wire
from .._machine.base.policy import Floor
from .._machine.identities.devices import Trust
from .._machine.machine import Machine
from . import events
from .device_view import DeviceView
from .verification import Verifications


class _Trust:
    def __init__(self, machine: Machine, device_store: DeviceView) -> None:
        self._machine = machine
        self.device_store = device_store
        self.user_id = machine.context.me.user_id
        self.device_id = machine.context.me.device_id

    def verify_device(self, device: OlmDevice) -> bool:
        return self.device_store.set_trust(device, Trust.VERIFIED)

    def unverify_device(self, device: OlmDevice) -> bool:
        return self.device_store.set_trust(device, Trust.UNSET, only_from=Trust.VERIFIED)

    def blacklist_device(self, device: OlmDevice) -> bool:
        return self.device_store.set_trust(device, Trust.BLACKLISTED)

    def unblacklist_device(self, device: OlmDevice) -> bool:
        return self.device_store.set_trust(device, Trust.UNSET, only_from=Trust.BLACKLISTED)

    def ignore_device(self, device: OlmDevice) -> bool:
        return self.device_store.set_trust(device, Trust.IGNORED)

    def unignore_device(self, device: OlmDevice) -> bool:
        return self.device_store.set_trust(device, Trust.UNSET, only_from=Trust.IGNORED)

    def is_device_verified(self, device: OlmDevice) -> bool:
        return self.device_store.trust(device) == Trust.VERIFIED

    def is_device_blacklisted(self, device: OlmDevice) -> bool:
        return self.device_store.trust(device) == Trust.BLACKLISTED

    def is_device_ignored(self, device: OlmDevice) -> bool:
        return self.device_store.trust(device) == Trust.IGNORED


class StoreStandIn(_Trust):
    @property
    def database_path(self) -> str:
        return str(self._machine.store.path or ":memory:")

    def ignore_devices(self, devices: list[OlmDevice]) -> None:
        with self._machine.store.transaction():
            for device in devices:
                self.ignore_device(device)

    def load_device_keys(self) -> DeviceView:
        return self.device_store

    def load_sync_token(self) -> str | None:
        token: str | None = self._machine.store.get("sync_token")
        return token

    def save_sync_token(self, token: str) -> None:
        self._machine.finish_sync(token)

    def load_encrypted_rooms(self) -> set[str]:
        return self._machine.rooms.encrypted_ids()

    def save_encrypted_rooms(self, room_ids: set[str]) -> None:
        for room_id in room_ids:
            self._machine.rooms.latch(room_id, {})

    def delete_encrypted_room(self, room_id: str) -> None:
        """A forgotten room stays latched, in case we are invited back."""


class _Account:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.identity_keys = {"ed25519": machine.context.me.ed25519, "curve25519": machine.context.me.curve25519}

    @property
    def shared(self) -> bool:
        return self._machine.publisher.stock.has_published_identity

    def sign(self, message: str) -> str:
        return self._machine.context.keyring.sign(self._machine.store.get("account"), [message.encode()])[0]


class OlmStandIn(_Trust):
    # The machine claims keys by itself, so nio never has any to claim.
    wedged_devices = key_request_devices_no_session = ()

    def __init__(self, machine: Machine, device_store: DeviceView) -> None:
        super().__init__(machine, device_store)
        self.account = _Account(machine)
        self.verifications = Verifications(machine.context.me, device_store)
        self.key_verifications = self.verifications.by_transaction
        self.outgoing_to_device_messages = self.verifications.outgoing

    @property
    def should_upload_keys(self) -> bool:
        return self._machine.publisher.is_due

    @property
    def users_for_key_query(self) -> set[str]:
        return set(self._machine.device_lists.stale(self._machine.rooms.all_members()))

    @property
    def should_query_keys(self) -> bool:
        return bool(self.users_for_key_query)

    @property
    def outgoing_key_requests(self) -> dict[str, OutgoingKeyRequest]:
        wants = self._machine.wants.open_sessions()
        return {want.name: OutgoingKeyRequest(want.name, want.name, want.room_id, wire.MEGOLM) for want in wants}

    def user_fully_verified(self, user_id: str) -> bool:
        return all(d.verified or d.blacklisted for d in self.device_store.active_user_devices(user_id))

    def decrypt(self, event: nio.MegolmEvent, *, wait: bool = False) -> events.RoomEvent:
        return events.from_result(event, self._machine.timeline.decrypt(event.room_id, event.source, wait=wait))

    def decrypt_megolm_event(self, event: nio.MegolmEvent, room_id: str | None = None) -> events.RoomEvent:
        event.room_id = room_id or event.room_id
        if not event.room_id:
            raise nio.EncryptionError("Event doesn't contain a room id")
        decrypted = self.decrypt(event)
        if reason := events.why_unreadable(decrypted):
            raise nio.EncryptionError(f"Cannot decrypt {event.event_id!r}: {reason.value}")
        return decrypted

    def get_missing_sessions(self, users: list[str]) -> dict[str, list[str]]:
        missing: dict[str, list[str]] = {}
        for device in self._machine.devices.listed(users):
            if not (
                self._machine.channels.best(device, Floor())
                if device.is_post_quantum
                else self._machine.olm.has_session(device)
            ):
                missing.setdefault(device.user_id, []).append(device.device_id)
        return missing

    def get_users_for_key_claiming(self) -> dict[str, list[str]]:
        raise nio.LocalProtocolError("No wedged sessions found.")

    def get_active_key_requests(self, user_id: str, device_id: str) -> list[nio.ToDeviceEvent]:
        return [events.from_notice(request) for request in self._machine.answering.held(user_id, device_id)]

    def continue_key_share(self, event: nio.RoomKeyRequest) -> bool:
        if event not in self.get_active_key_requests(event.sender, event.requesting_device_id):
            raise nio.LocalProtocolError("No such pending key share request found")
        return self._machine.answering.release(event.sender, event.requesting_device_id, event.request_id)

    def cancel_key_share(self, event: nio.RoomKeyRequest) -> bool:
        return self._machine.answering.cancel(event.sender, event.requesting_device_id, event.request_id)

    def create_sas(self, device: OlmDevice) -> nio.ToDeviceMessage:
        return self.verifications.start(device)

    def get_active_sas(self, user_id: str, device_id: str) -> Sas | None:
        return self.verifications.active(user_id, device_id)

    def clear_verifications(self) -> list[nio.ToDeviceEvent]:
        return self.verifications.expire()

    def update_tracked_users(self, room: nio.MatrixRoom) -> None:
        """The machine tracks members itself."""

    def handle_response(self, response: Any) -> None:
        if isinstance(response, nio.ToDeviceResponse):
            self.verifications.mark_sent(response.to_device_message)
