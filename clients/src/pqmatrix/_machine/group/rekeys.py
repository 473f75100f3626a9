"""The explicit rekeys that we made or heard of. Each rules out the epochs whose author did not know of it.

A date cannot show what an author knew: clocks are wrong, and servers are cut off from each other. So an
epoch's header names the rekeys that its author had heard of.
"""

from typing import NamedTuple

from ..base import limits, wire
from ..context import Part
from ..identities.devices import Trust
from ..rooms.state import Room


class Rekey(NamedTuple):
    # Counts up in the order in which we heard of them.
    id: int
    epoch_id: bytes
    # The digest of its author. None for a rekey from a version 1 store.
    digest: bytes | None

    @property
    def name(self) -> bytes:
        return self.epoch_id[: wire.SHORT_ID_LENGTH]


class Rekeys(Part):
    def remember(self, room_id: str, epoch_id: bytes, user_id: str, digest: bytes) -> None:
        self._store.run(
            "INSERT OR IGNORE INTO rekeys (room_id, epoch, user_id, digest) VALUES (?, ?, ?, ?)",
            *(room_id, epoch_id, user_id, digest),
        )
        # An author who knew of a device's later rekeys also knew of the keys that its earlier ones withdrew.
        self._store.run(
            """DELETE FROM rekeys WHERE id IN (
               SELECT id FROM rekeys WHERE room_id = ? AND digest = ? ORDER BY id DESC LIMIT -1 OFFSET ?)""",
            *(room_id, digest, limits.NAMED_REKEYS),
        )

    def is_ours(self, room_id: str, epoch_id: bytes) -> bool:
        sql = "SELECT 1 FROM rekeys WHERE room_id = ? AND epoch = ? AND coalesce(digest = ?, TRUE)"
        return bool(self._store.run(sql, room_id, epoch_id, self._context.me.digest))

    def binding(self, room: Room) -> list[Rekey]:
        """Those of the room's readers, less blocked devices, newest first.

        The others are remembered all the same: we may be late to learn of a member, and a block can end.
        """
        rows = self._store.run(
            """SELECT id, epoch, digest FROM rekeys WHERE room_id = ?1 AND (user_id IS NULL OR user_id = ?2 OR EXISTS (
                   SELECT 1 FROM members WHERE room_id = ?1 AND members.user_id = rekeys.user_id AND (joined OR ?3)
               )) AND NOT EXISTS (
                   SELECT 1 FROM devices WHERE (user_id, digest, trust) = (rekeys.user_id, rekeys.digest, ?4)
               ) ORDER BY id DESC""",
            *(room.room_id, self._context.me.user_id, room.invitees_read, Trust.BLACKLISTED),
        )
        return list(map(Rekey._make, rows))

    def latest_id(self) -> int:
        latest: int = self._store.value("SELECT coalesce(max(id), 0) FROM rekeys")
        return latest
