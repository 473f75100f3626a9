"""An application's own encrypted to-device messages, such as the media keys of a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from ..base import wire
from ..base.attempt import Attempt
from ..base.flows import Flow
from ..base.policy import PolicyError
from ..context import Part
from ..pairwise.channels import Channels
from ..pairwise.olm import Olm, OlmMessage
from ..pairwise.queue import ToDeviceQueue
from ..rooms.recipients import Recipients
from ..rooms.state import Rooms
from ..store.devices import Device, Identity


@dataclass
class CustomMessages(Part):
    _rooms: Rooms
    _channels: Channels
    _olm: Olm
    _queue: ToDeviceQueue

    def send(self, event_type: str, contents: Mapping[Identity, dict[str, Any]], room_id: str) -> Flow[None]:
        """They go only to devices that could get this room's keys. One that has no usable prekey goes without."""
        if not wire.is_applications_own(event_type):
            raise PolicyError(f"Only pqmatrix itself sends {event_type}")

        def devices(*, post_quantum: bool) -> list[Device]:
            listed = self._store.devices.listed({identity.user_id for identity in contents})
            recipients = Recipients.of(self._rooms.get(room_id), [d for d in listed if d.identity in contents])
            return recipients.post_quantum if post_quantum else recipients.classical

        attempt, floor = Attempt(), self._rooms.get(room_id).floor
        yield from self._channels.open_missing(devices(post_quantum=True), floor, attempt)
        yield from self._olm.open_missing(devices(post_quantum=False), attempt)
        encode = msgspec.json.encode
        messages = [(d, wire.Custom(event_type, encode(contents[d.identity]))) for d in devices(post_quantum=True)]
        self._channels.send(messages, floor)
        self._olm.send([OlmMessage(d, event_type, contents[d.identity]) for d in devices(post_quantum=False)])
        yield from self._queue.flush(attempt)
        attempt.raise_failure()
