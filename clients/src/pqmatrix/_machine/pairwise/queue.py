"""To-device messages, saved with the state that produced them and sent in order until the server takes them."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from ..base import limits
from ..base.flows import Flow, RequestFailed, call, client_path
from ..context import Part, logger
from ..group.outbound import Outbound
from ..identities.devices import Device


@dataclass
class Outbox(Part):
    _outbound: Outbound

    def add(
        self, event_type: str, messages: Iterable[tuple[Device, dict[str, Any]]], *, key_of: int | None = None
    ) -> None:
        """`key_of` is the Megolm session of ours whose key the messages share."""
        requests: list[dict[tuple[str, str], dict[str, Any]]] = []
        for device, content in messages:
            address = (device.user_id, device.device_id)
            # A request holds one message for each device.
            if not requests or address in requests[-1] or len(requests[-1]) == limits.BATCH:
                requests.append({})
            requests[-1][address] = content
        for request in requests:
            nested: dict[str, dict[str, Any]] = {}
            for (user_id, device_id), content in request.items():
                nested.setdefault(user_id, {})[device_id] = content
            path = client_path("sendToDevice", event_type, secrets.token_urlsafe(12))
            body = msgspec.json.encode({"messages": nested})
            self._store.run(
                "INSERT INTO outbox (path, body, tries_left, session) VALUES (?, ?, ?, ?)",
                *(path, body, limits.OUTBOX_REFUSALS if key_of else 0, key_of),
            )

    @property
    def is_empty(self) -> bool:
        return not self._store.run("SELECT 1 FROM outbox LIMIT 1")

    def queued_keys(self) -> Iterator[tuple[int, set[tuple[str, str]]]]:
        """Each request that shares a key of ours: the session, and the user and device ids that it is for."""
        for session, body in self._store.run("SELECT session, body FROM outbox WHERE session NOT NULL"):
            yield session, _addresses(body)

    def flush(self) -> Flow[RequestFailed | None]:
        """A refused request that holds no room key is dropped. Returns the last such refusal."""
        dropped = None
        while rows := self._store.run("SELECT id, path, body, tries_left, session FROM outbox ORDER BY id LIMIT 1"):
            [(row_id, path, body, tries_left, session)] = rows
            try:
                yield from call("PUT", path, msgspec.Raw(body), dict[str, Any])
            except RequestFailed as error:
                if not 400 <= error.status < 500 or error.status in (401, 408, 429):
                    raise
                if tries_left:
                    self._count_refusal(row_id, tries_left - 1, session, body)
                    raise
                logger.warning("Dropping a request that holds no room key: %s", error)
                dropped = error
            # If this is lost, the request is repeated under the same transaction id.
            with self._store.transaction(durable=False):
                self._store.run("DELETE FROM outbox WHERE id = ?", row_id)
                if session and not self._store.run("SELECT 1 FROM outbox WHERE session = ? LIMIT 1", session):
                    self._outbound.note_sent(session)
        return dropped

    def _count_refusal(self, row_id: int, tries_left: int, session: int | None, body: bytes) -> None:
        """One request that the server never takes must not block all others."""
        with self._store.transaction():
            self._store.run("UPDATE outbox SET tries_left = ? WHERE id = ?", tries_left, row_id)
            if not tries_left:
                logger.error("Giving up a request with room keys that the server keeps refusing")
                self._store.run("DELETE FROM outbox WHERE id = ?", row_id)
                self._outbound.end_all()
                if session:
                    self._outbound.owe_again(session, _addresses(body))


def _addresses(body: bytes) -> set[tuple[str, str]]:
    messages = msgspec.json.decode(body)["messages"]
    return {(user_id, device_id) for user_id, devices in messages.items() for device_id in devices}
