"""The rooms of an account that is in many, as the first sync of a new device shows them."""

import hashlib
import json
import random
from dataclasses import dataclass

import vodozemac
from unpaddedbase64 import encode_base64

from .live import text
from .synapse_shapes import MEGOLM, Json, event, joined_room, new_room

# The least and the most in a room.
_OTHER_MEMBERS = (1, 5)
_MESSAGES = (1, 5)
# One other member in so many is a regular, who is in many rooms.
_REGULAR_ODDS = 3
_REGULARS = 50
_DAY_MS = 24 * 60 * 60 * 1000


@dataclass(frozen=True)
class BusyAccount:
    # The `rooms.join` of a sync response.
    rooms: Json
    members: dict[str, set[str]]
    messages: int


def busy_account(user_id: str, size: int) -> BusyAccount:
    """The same size always gives the same members and the same number of messages."""
    dice = random.Random(0)
    rooms, members, messages = {}, {}, 0
    for number in range(size):
        others = sorted({_someone(dice, size) for _ in range(dice.randint(*_OTHER_MEMBERS))})
        room_id, events = new_room(f"Room {number}", [*others, user_id], age_ms=30 * _DAY_MS)
        speakers = dice.choices(others, k=dice.randint(*_MESSAGES))
        rooms[room_id] = joined_room(events + _conversation(room_id, speakers), "s0", is_first=True)
        members[room_id] = {*others, user_id}
        messages += len(speakers)
    return BusyAccount(rooms, members, messages)


def _someone(dice: random.Random, size: int) -> str:
    """A regular, or one of twice as many people as there are rooms, most of whom are in one or two."""
    if dice.randrange(_REGULAR_ODDS) == 0:
        return f"@regular{dice.randrange(_REGULARS)}:localhost"
    return f"@person{dice.randrange(2 * size)}:localhost"


def _conversation(room_id: str, speakers: list[str]) -> list[Json]:
    """Yesterday's messages, under a Megolm key for each speaker. A device that is new today has none of the keys."""
    sessions = {speaker: vodozemac.GroupSession() for speaker in speakers}
    plaintext = json.dumps({"type": "m.room.message", "room_id": room_id, "content": text("See you at noon")}).encode()
    return [
        event(
            speaker,
            "m.room.encrypted",
            {
                "algorithm": MEGOLM,
                "ciphertext": sessions[speaker].encrypt(plaintext).to_base64(),
                "device_id": "ABCDEFGHIJ",
                "sender_key": encode_base64(hashlib.sha256(speaker.encode()).digest()),
                "session_id": sessions[speaker].session_id,
            },
            age_ms=_DAY_MS,
        )
        for speaker in speakers
    ]
