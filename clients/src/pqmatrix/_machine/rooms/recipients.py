"""Sorts a room's devices into those that get its keys and those that do not."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..._types import Blocker, Obstacle, strength
from ..base import kems
from ..base.policy import REQUIRED
from ..store.devices import Device, Identity
from ..store.rooms import Room
from ..store.trust import Pin, Trust


class UnverifiedDevice(Exception):
    def __init__(self, device: Device) -> None:
        super().__init__(f"Device {device.device_id} for user {device.user_id} is not verified or blacklisted.")
        self.device = device

    def __reduce__(self) -> tuple[type["UnverifiedDevice"], tuple[Device]]:
        return UnverifiedDevice, (self.device,)


class Readers(NamedTuple):
    """The only devices that the application lets read a message. The room's policy and our trust apply on top."""

    identities: frozenset[Identity]
    # Whether they may pass its key on to invitees.
    may_share: bool = False

    def include(self, device: Device) -> bool:
        """A device that has since upgraded to pqmatrix has kept its classical keys, and still counts."""
        return not self.identities.isdisjoint((device.identity, device.identity._replace(pq_identity="")))


@dataclass
class Recipients:
    post_quantum: list[Device] = field(default_factory=list)
    classical: list[Device] = field(default_factory=list)
    # With the obstacle, or None for a blacklisted device.
    excluded: list[tuple[Device, Obstacle | None]] = field(default_factory=list)
    # Those that are not among the application's `Readers`.
    denied: list[Device] = field(default_factory=list)

    @classmethod
    def of(cls, room: Room, devices: list[Device], readers: Readers | None = None) -> "Recipients":
        recipients = cls()
        for device in devices:
            obstacle = obstacle_for(room, device)
            if readers and not readers.include(device):
                recipients.denied.append(device)
            elif device.trust == Trust.BLACKLISTED:
                recipients.excluded.append((device, None))
            elif obstacle is None:
                recipients.post_quantum.append(device)
            elif obstacle is Obstacle.CLASSICAL and room.mode < REQUIRED:
                recipients.classical.append(device)
            else:
                recipients.excluded.append((device, obstacle))
        return recipients

    @property
    def devices(self) -> list[Device]:
        return self.post_quantum + self.classical

    @property
    def weak(self) -> list[Device]:
        return [
            device for device, obstacle in self.excluded if obstacle in (Obstacle.WEAK_KEM, Obstacle.UNAVAILABLE_KEM)
        ]

    @property
    def blockers(self) -> list[Blocker]:
        found = [(device, Obstacle.CLASSICAL) for device in self.classical] + self.excluded
        return [Blocker(device.user_id, device.device_id, obstacle) for device, obstacle in found if obstacle]


def obstacle_for(room: Room, device: Device) -> Obstacle | None:
    if device.downgraded:
        return Obstacle.DOWNGRADED
    if device.trust == Trust.CHANGED and not device.is_blocked:
        return Obstacle.IDENTITY_CHANGED
    if not device.is_admitted(authenticated=False):
        return device.standing.obstacle
    if device.is_classical:
        return Obstacle.CLASSICAL
    if not device.is_post_quantum:
        return Obstacle.UNSUPPORTED
    if room.is_authenticated and device.pin == Pin.VIOLATION:
        return Obstacle.REPLACED
    if not device.is_admitted(authenticated=room.is_authenticated):
        return device.standing.obstacle
    if not kems.is_available(device.suite):
        return Obstacle.UNAVAILABLE_KEM
    return Obstacle.WEAK_KEM if 0 < strength(device.suite) < room.min_strength else None
