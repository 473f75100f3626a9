"""The shadows of devices and of people, what each client has been shown of them, and their Olm sessions."""

import json
from typing import Any, NamedTuple

from ..._machine import Identity
from .clients import Client
from .database import Tables

_KEPT_OLM_SESSIONS = 8


class Shadow(NamedTuple):
    id: int
    # Its keys are empty if no real device is behind the shadow.
    real: Identity
    # The shadow's own, signed by itself.
    keys: dict[str, Any]

    @property
    def user_id(self) -> str:
        return self.real.user_id

    @property
    def device_id(self) -> str:
        return str(self.keys["device_id"])

    def key(self, algorithm: str) -> str:
        return str(self.keys["keys"][f"{algorithm}:{self.device_id}"])


class ShadowRows(Tables):
    def get(self, row_id: int) -> Shadow:
        return self._where("id = ?", row_id)[0]

    def find(self, real: Identity) -> Shadow | None:
        condition = f"({', '.join(Identity._fields)}) = (?, ?, ?, ?, ?)"
        return next(iter(self._where(condition, *real)), None)

    def with_curve25519(self, key: str) -> Shadow | None:
        return next(iter(self._where("shadow_curve25519 = ?", key)), None)

    def add(self, real: Identity, keys: dict[str, Any], curve25519: str, secret: str) -> Shadow:
        sql = "INSERT INTO shadow_devices VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
        return Shadow(self._db.value(sql, *real, json.dumps(keys), curve25519, secret), real, keys)

    def upgrade(self, shadow: Shadow, real: Identity) -> Shadow:
        self._db.run("UPDATE shadow_devices SET pq_identity = ? WHERE id = ?", real.pq_identity, shadow.id)
        return shadow._replace(real=real)

    def secret(self, shadow: Shadow) -> str:
        return str(self._db.value("SELECT secret FROM shadow_devices WHERE id = ?", shadow.id))

    def set_secret(self, shadow: Shadow, secret: str) -> None:
        self._db.run("UPDATE shadow_devices SET secret = ? WHERE id = ?", secret, shadow.id)

    def people(self, user_id: str, master: str) -> dict[bytes, bytes]:
        """The secret of each shadow identity, by the real ML-DSA key that it stands for, the oldest first."""
        sql = "SELECT ml_dsa, secret FROM shadow_people WHERE user_id = ? AND master = ? ORDER BY rowid"
        return dict(self._db.run(sql, user_id, master))

    def add_person(self, user_id: str, master: str, ml_dsa: bytes, secret: bytes) -> None:
        self._db.run("INSERT INTO shadow_people VALUES (?, ?, ?, ?)", user_id, master, ml_dsa, secret)

    def upgrade_person(self, user_id: str, master: str, ml_dsa: bytes) -> None:
        sql = "UPDATE shadow_people SET ml_dsa = ? WHERE user_id = ? AND master = ? AND ml_dsa = x''"
        self._db.run(sql, ml_dsa, user_id, master)

    def shown(self, client: Client) -> dict[str, bytes]:
        return dict(self._db.run("SELECT user_id, digest FROM shown_users WHERE client = ?", client.id))

    def note_shown(self, client: Client, user_id: str, digest: bytes) -> None:
        self._db.run("REPLACE INTO shown_users VALUES (?, ?, ?)", client.id, user_id, digest)

    def olm_sessions(self, client: Client, shadow: Shadow) -> list[str]:
        """The most recently used first."""
        sql = "SELECT secret FROM olm_sessions WHERE client = ? AND shadow = ? ORDER BY id DESC"
        return self._db.column(sql, client.id, shadow.id)

    def save_olm_session(self, client: Client, shadow: Shadow, session_id: str, secret: str) -> None:
        self._db.run("REPLACE INTO olm_sessions VALUES (NULL, ?, ?, ?, ?)", client.id, shadow.id, session_id, secret)
        self._db.run(
            """DELETE FROM olm_sessions WHERE id IN (SELECT id FROM olm_sessions
               WHERE client = ? AND shadow = ? ORDER BY id DESC LIMIT -1 OFFSET ?)""",
            *(client.id, shadow.id, _KEPT_OLM_SESSIONS),
        )

    def _where(self, condition: str, *parameters: object) -> list[Shadow]:
        sql = f"SELECT id, {', '.join(Identity._fields)}, keys FROM shadow_devices WHERE {condition}"
        return [Shadow(row[0], Identity(*row[1:6]), json.loads(row[6])) for row in self._db.run(sql, *parameters)]
