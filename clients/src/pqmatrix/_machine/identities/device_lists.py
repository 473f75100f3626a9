"""Keeps users' device lists current through /keys/query."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct, field
from unpaddedbase64 import decode_base64, encode_base64

from ..base import limits, wire
from ..base.flows import Flow, batches, call, client_path
from ..context import Part, logger
from ..homeserver.module_api import server_of
from ..store.database import LIST, as_list
from .devices import Devices, Identity
from .signatures import is_signed


class QueryAnswer(Struct):
    device_keys: dict[str, dict[str, Any]]
    failures: dict[str, Any] = {}


class _DeviceKeys(Struct):
    user_id: wire.Name
    device_id: wire.Name
    keys: dict[str, wire.Name]
    unsigned: dict[str, Any] = {}
    pq_identity: Any = field(default=msgspec.UNSET, name=wire.IDENTITY_FIELD)


@dataclass
class DeviceLists(Part):
    _devices: Devices

    def __post_init__(self) -> None:
        super().__post_init__()
        # How many answers have been applied for each user. Two queries can overlap, and only one may count.
        self._answers = Counter[str]()

    def mark_stale(self, user_ids: Iterable[str]) -> None:
        self._store.run(f"UPDATE users SET stale = stale + 1, pause = 0 WHERE user_id IN {LIST}", as_list(user_ids))

    def doubt(self, user_id: str) -> None:
        """A device that we do not know has spoken, so we may have missed news of it."""
        if self._context.allow(f"query {user_id}", limits.REQUESTS):
            self.mark_stale([user_id])

    def mark_all_stale(self) -> None:
        self._store.run("UPDATE users SET stale = stale + 1")

    def stale(self, user_ids: Iterable[str]) -> list[str]:
        """Those who need a query. A server that did not answer is left alone for a while."""
        return self._store.column(
            """SELECT wanted.value FROM json_each(?) AS wanted LEFT JOIN users ON user_id = wanted.value
               WHERE stale IS NOT 0 AND (user_id IS NULL OR abs(? - failed_at) >= pause)""",
            as_list(set(user_ids)),
            self._context.now(),
        )

    def unanswered(self, user_ids: Iterable[str]) -> list[str]:
        return self._store.column(f"SELECT user_id FROM users WHERE stale AND user_id IN {LIST}", as_list(user_ids))

    def is_current(self, user_id: str) -> bool:
        return bool(self._store.run("SELECT 1 FROM users WHERE user_id = ? AND NOT stale", user_id))

    def refresh(self, user_ids: Iterable[str]) -> Flow[QueryAnswer]:
        """Query those of the users who need it."""
        total = QueryAnswer({}, {})
        for batch in batches(self.stale(user_ids)):
            with self._store.transaction(durable=False):
                self._store.run_many(
                    "INSERT OR IGNORE INTO users (user_id, stale) VALUES (?, 1)", ((user,) for user in batch)
                )
                changes = self._store.run(f"SELECT user_id, stale FROM users WHERE user_id IN {LIST}", as_list(batch))
            answers = {user: self._answers[user] for user in batch}
            body: dict[str, Any] = {"device_keys": {user: [] for user in batch}, "timeout": 10_000}
            answer = yield from call("POST", client_path("keys", "query"), body, QueryAnswer)
            for group in _groups(changes, answer):
                yield from self._context.pause()
                # The commit that gives these devices a key makes their pins durable too.
                with self._store.transaction(durable=False):
                    for user_id, count in group:
                        if self._answers[user_id] == answers[user_id]:
                            self._take_answer(user_id, count, answer)
            total.device_keys.update(answer.device_keys)
            total.failures.update(answer.failures)
        return total

    def _take_answer(self, user_id: str, changes: int, answer: QueryAnswer) -> None:
        if user_id in answer.device_keys and server_of(user_id) not in answer.failures:
            self._answers[user_id] += 1
            self._apply(user_id, answer.device_keys[user_id])
            self._store.run("UPDATE users SET stale = stale - ?, pause = 0 WHERE user_id = ?", changes, user_id)
        else:
            self._store.run(
                "UPDATE users SET failed_at = ?, pause = min(max(2 * pause, ?), ?) WHERE user_id = ?",
                *(self._context.now(), limits.MINUTE, limits.BACKOFF_MAX, user_id),
            )

    def _apply(self, user_id: str, entries: dict[str, Any]) -> None:
        me = self._context.me
        identities, unverifiable = {}, set()
        for device_id, entry in entries.items():
            if (user_id, device_id) == (me.user_id, me.device_id):
                continue
            try:
                identity, display_name = _verify(user_id, device_id, entry)
                identities[identity] = display_name
            except (KeyError, *wire.MALFORMED) as error:
                logger.warning("Skipping the keys of device %r of %r: %r", device_id, user_id, error)
                unverifiable.add(device_id)
        self._devices.update_listing(user_id, identities, unverifiable)


def _groups(changes: list[tuple[str, int]], answer: QueryAnswer) -> Iterator[list[tuple[str, int]]]:
    """Users with few enough devices in all to verify without stalling an event loop."""
    group, devices = [], 0
    for change in changes:
        group.append(change)
        devices += len(answer.device_keys.get(change[0], ()))
        if devices >= limits.DEVICES_BETWEEN_PAUSES:
            yield group
            group, devices = [], 0
    yield group


def _verify(user_id: str, device_id: str, entry: Any) -> tuple[Identity, str]:
    keys = msgspec.convert(entry, _DeviceKeys)
    ed25519, curve25519 = (_canonical_key(keys.keys[f"{kind}:{device_id}"]) for kind in ("ed25519", "curve25519"))
    if (keys.user_id, keys.device_id) != (user_id, device_id):
        raise ValueError("they name another device")
    if not is_signed(entry, user_id, device_id, ed25519):
        raise ValueError("bad signature")
    if keys.pq_identity is msgspec.UNSET:
        pq_identity = ""
    elif isinstance(keys.pq_identity, str) and 0 < len(keys.pq_identity) <= 512:
        pq_identity = keys.pq_identity.rstrip("=") or "unknown"
    else:
        pq_identity = "unknown"  # A later format: not usable, and above all not classical.
    display_name = str(keys.unsigned.get("device_display_name") or "")[:512]
    return Identity(user_id, device_id, ed25519, curve25519, pq_identity), display_name


def _canonical_key(text: str) -> str:
    """One spelling for each key, since keys are compared as text."""
    key = decode_base64(text)
    if len(key) != 32:
        raise ValueError("a key has the wrong length")
    return encode_base64(key)
