"""Our own Megolm sessions, and the record of who may read each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._core import StoredKey
from ..context import Part
from ..identities.devices import Device

# Whether a key of an `outbound` row, from `first_index` on, is of any use: it opens a message or announces a rekey.
IS_NEEDED = """(first_index < next_index OR outbound.epoch IN (
    SELECT epoch FROM rekeys JOIN epochs ON epochs.id = epoch WHERE rekeys.room_id = outbound.room_id AND ours))"""


class Session(NamedTuple):
    id: int
    session_id: str
    room_id: str
    epoch_id: bytes
    post_quantum: bool
    signed: bool
    created: int
    next_index: int
    secret: bytes  # None once it has ended


class Outbound(Part):
    def where(self, condition: str, *parameters: object) -> list[Session]:
        return [Session(*row) for row in self._store.run(f"SELECT * FROM outbound WHERE {condition}", *parameters)]

    def live(self, room_id: str) -> Session | None:
        return next(iter(self.where("room_id = ? AND secret IS NOT NULL", room_id)), None)

    def start(self, room_id: str, epoch_id: bytes, *, post_quantum: bool, signed: bool) -> tuple[Session, StoredKey]:
        self.end(room_id)
        secret, key = self._context.keyring.create_outbound()
        [row] = self._store.run(
            """INSERT INTO outbound (session_id, room_id, epoch, post_quantum, signed, created, secret)
               VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING *""",
            *(key.session_id, room_id, epoch_id, post_quantum, signed, self._context.now(), secret),
        )
        return Session(*row), key

    def end(self, room_id: str) -> None:
        self._store.run("UPDATE outbound SET secret = NULL WHERE room_id = ? AND secret IS NOT NULL", room_id)

    def end_all(self) -> None:
        self._store.run("UPDATE outbound SET secret = NULL WHERE secret IS NOT NULL")

    def end_through(self, last_id: int, room_id: str | None) -> None:
        self._store.run(
            "UPDATE outbound SET secret = NULL WHERE secret IS NOT NULL AND id <= ? AND room_id = coalesce(?, room_id)",
            *(last_id, room_id),
        )

    def end_those_shared_with(self, device: Device) -> None:
        self._store.run(
            """UPDATE outbound SET secret = NULL WHERE secret IS NOT NULL
               AND EXISTS (SELECT 1 FROM shares WHERE session = outbound.id AND device = ?)""",
            device.id,
        )

    def encrypt(self, session: Session, plaintext: bytes) -> str:
        """The ratchet is saved before the ciphertext exists anywhere else, so no index is used twice."""
        secret, ciphertext = self._context.keyring.megolm_encrypt(session.secret, plaintext)
        self._store.run("UPDATE outbound SET secret = ?, next_index = next_index + 1 WHERE id = ?", secret, session.id)
        return ciphertext

    def readers(self, session: Session) -> set[int]:
        return set(self._store.column("SELECT device FROM shares WHERE session = ?", session.id))

    def served(self, session: Session) -> list[int]:
        return self._store.column("SELECT device FROM shares WHERE session = ? AND NOT owed", session.id)

    def note_sent(self, session: int) -> None:
        """The server has taken every request with this session's key, so the copies for Olm can go."""
        self._store.run("UPDATE shares SET secret = NULL WHERE session = ? AND NOT owed AND secret NOT NULL", session)

    def note_answered(self, session_id: str, device: Device) -> None:
        """The device has asked for the key, and got it that way."""
        self._store.run(
            "UPDATE shares SET owed = 0 WHERE device = ? AND session IN (SELECT id FROM outbound WHERE session_id = ?)",
            *(device.id, session_id),
        )

    def owe_again(self, session: int, addresses: Iterable[tuple[str, str]]) -> None:
        """The request that held these devices' key was never taken."""
        self._store.run_many(
            f"""UPDATE shares SET owed = 1 FROM outbound WHERE id = session AND session = ? AND {IS_NEEDED}
                AND device IN (SELECT id FROM devices WHERE user_id = ? AND device_id = ?)""",
            ((session, *address) for address in addresses),
        )

    def first_index_for(self, session: Session, device: Device) -> int | None:
        index: int | None = self._store.value(
            "SELECT first_index FROM shares WHERE session = ? AND device = ?", session.id, device.id
        )
        return index

    def add_readers(self, session: Session, devices: Sequence[Device]) -> None:
        """From now on these devices are owed the key, from the current index."""
        signed_key = None
        if any(not device.is_post_quantum for device in devices):
            if session.post_quantum:
                raise AssertionError("a post-quantum session cannot have a classical reader")
            signed_key = self._context.keyring.signed_key(session.secret)
        self._store.run_many(
            "INSERT INTO shares (session, device, first_index, secret) VALUES (?, ?, ?, ?)",
            ((session.id, d.id, session.next_index, None if d.is_post_quantum else signed_key) for d in devices),
        )
