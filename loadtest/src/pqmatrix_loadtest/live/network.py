"""A worker's way to the servers. It counts every exchange into the worker's journal."""

import time
from http import HTTPStatus
from typing import Any

from locust.contrib.fasthttp import FastHttpSession
from locust.event import EventHook

from pqmatrix._machine import MODULE_PREFIX, Request, Response, client_path

from .. import limits
from ..load.meter import count_exchange
from ..load.tally import Tally
from ..load.transport import exchange
from ..traffic import purpose_of
from .orders import Journal, Seat

# No limit in practice: the pool opens a connection only when all that it has are in use.
_CONNECTIONS = 10**6


class Network:
    def __init__(self, request_event: EventHook) -> None:
        self.journal = Journal()
        self.hides_module = False
        self.pending = 0
        self._request_event = request_event
        self._sessions: dict[str, FastHttpSession] = {}

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].client.close()

    def exchange(self, seat: Seat, request: Request, *, is_poll: bool = False, is_hoarding: bool = False) -> Response:
        path = request.path.partition("?")[0]
        if self.hides_module and path.startswith(MODULE_PREFIX):
            return Response(HTTPStatus.NOT_FOUND)
        session = self._session(seat.sync_url if path == client_path("sync") else seat.url)
        started = time.monotonic()
        self.pending += not is_poll
        try:
            response, header_bytes = exchange(session, seat.account, request)
        finally:
            self.pending -= not is_poll
        journal, tally = self.journal, Tally()
        count_exchange(tally, request, response, header_bytes)
        if is_hoarding:
            journal.hoarded_keys += tally.claims - min(tally.claims, tally.last_resort_claims)
            tally.claims = tally.last_resort_claims = 0
        journal.tally.add(tally)
        if tally.failed_requests:
            journal.note_error(f"{purpose_of(path)}: {f'status {response.status}' if response.status else 'no answer'}")
        if not is_poll:
            journal.request_ms.append(1000 * (time.monotonic() - started))
            journal.last_activity = time.time()
        return response

    def _session(self, url: str) -> FastHttpSession:
        if url not in self._sessions:
            waits: dict[str, Any] = dict.fromkeys(("connection_timeout", "network_timeout"), limits.ANSWER_SECONDS)
            session = FastHttpSession(url, self._request_event, None, False, concurrency=_CONNECTIONS, **waits)
            # Locust turns redirects off for one request at a time, which does not hold when requests overlap.
            session.client.redirect_response_codes = frozenset()  # type: ignore[misc]
            self._sessions[url] = session
        return self._sessions[url]
