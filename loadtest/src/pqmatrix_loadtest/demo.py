"""Three people talk through a real Synapse: first with pqmatrix, then with stock nio for comparison."""

import json
import logging
import secrets
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import nio

import pqmatrix

from .errors import CommandError
from .homeserver import Homeserver
from .traffic import metered_session

T = TypeVar("T")
_ENCRYPTION = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


class DemoError(CommandError):
    """The story did not go as told."""


def _expect(kind: type[T], response: object) -> T:
    if not isinstance(response, kind):
        raise DemoError(f"Expected {kind.__name__}, got {response}")
    return response


class Story:
    """The same script for either client class."""

    def __init__(self, server: Homeserver, client_class: type[nio.AsyncClient], narrate: Callable[[str], None]) -> None:
        self._server = server
        self._client_class = client_class
        self._narrate = narrate
        self._names: dict[str, str] = {}
        self._read: list[tuple[str, str]] = []
        self.traffic: Counter[str] = Counter()
        self.sizes: dict[str, int] = {}

    async def run(self, suffix: str) -> None:
        async with AsyncExitStack() as stack:
            alice, bob, carol = [await self._log_in(stack, name, suffix) for name in ("alice", "bob", "carol")]
            created = await alice.room_create(invite=[bob.user_id, carol.user_id], initial_state=[_ENCRYPTION])
            self._room = _expect(nio.RoomCreateResponse, created).room_id
            for client in (bob, carol):
                _expect(nio.JoinResponse, await client.join(self._room))
            await self._sync(alice, bob, carol)
            if isinstance(alice, pqmatrix.AsyncClient):
                _expect(nio.RoomPutStateResponse, await alice.room_set_pq_policy(self._room, "required"))

            self._narrate("Carol is offline.")
            await self._say(alice, "Is this safe from a quantum computer?", bob)
            self._show_server(carol)
            self._narrate("Carol comes online.")
            await self._sync(carol)
            await self._say(bob, "So says the label.", alice, carol)
            await self._say(carol, "I have read both. Goodbye!", alice, bob)

            self._narrate("Carol leaves, which rekeys the room.")
            _expect(nio.RoomLeaveResponse, await carol.room_leave(self._room))
            await self._sync(alice, bob, carol)
            last = await self._say(alice, "Just the two of us now.", bob)
            await self._check_locked_out(carol, alice, last)

            alice.invalidate_outbound_session(self._room)
            before = self.traffic.copy()
            await self._say(alice, "And a new Megolm key costs less than before.", bob)
            spent = self.traffic - before
            self.sizes = {
                "one more room key": spent["sending room keys"],
                "one more message": spent["sending messages"],
            }
        if len(self._read) != 8:
            raise DemoError(f"Expected 8 messages to be read, not {self._read}")

    async def _log_in(self, stack: AsyncExitStack, name: str, suffix: str) -> nio.AsyncClient:
        [account] = self._server.provision([name + suffix])
        store = stack.enter_context(tempfile.TemporaryDirectory(prefix="pqmatrix-demo-"))
        client = self._client_class(
            self._server.url, store_path=store, config=nio.AsyncClientConfig(pickle_key=secrets.token_hex())
        )
        client.client_session = metered_session(self.traffic)
        stack.push_async_callback(client.close)
        client.restore_login(*account)
        self._names[account.user_id] = name.capitalize()

        def on_message(_: nio.MatrixRoom, event: Any) -> None:
            if event.sender == client.user_id:
                return
            self._read.append((name, event.body))
            if isinstance(client, pqmatrix.AsyncClient):
                protection = client.protection(event)
                self._narrate(
                    f"  {name.capitalize():5} reads [{protection.value}] {self._names[event.sender]}: {event.body}"
                )
                if protection is not pqmatrix.Protection.POST_QUANTUM:
                    raise DemoError("A message was not post-quantum")

        client.add_event_callback(on_message, nio.RoomMessageText)
        await self._sync(client)
        return client

    async def _sync(self, *clients: nio.AsyncClient) -> None:
        for client in clients:
            _expect(nio.SyncResponse, await client.sync())
            # What sync_forever does. Stock nio needs it.
            if client.should_upload_keys:
                await client.keys_upload()
            if client.should_query_keys:
                await client.keys_query()

    async def _say(self, sender: nio.AsyncClient, body: str, *readers: nio.AsyncClient) -> str:
        response = await sender.room_send(
            self._room, "m.room.message", {"msgtype": "m.text", "body": body}, ignore_unverified_devices=True
        )
        await self._sync(*readers)
        return _expect(nio.RoomSendResponse, response).event_id

    async def _check_locked_out(self, leaver: nio.AsyncClient, member: nio.AsyncClient, event_id: str) -> None:
        [(stored,)] = self._server.sql("SELECT json FROM event_json WHERE event_id = ?", event_id)
        event = nio.Event.parse_event({**json.loads(stored), "event_id": event_id})
        await self._sync(leaver, member)
        try:
            leaver.decrypt_event(event)
        except nio.EncryptionError:
            self._narrate("  Carol is handed that event from the server's database, and cannot read it.")
        else:
            raise DemoError("Carol read a message that was sent after she left")

    def _show_server(self, offline: nio.AsyncClient) -> None:
        if not isinstance(offline, pqmatrix.AsyncClient):
            return
        sql = self._server.sql
        [(event,)] = sql("SELECT json FROM event_json JOIN events USING (event_id) WHERE type = 'm.room.encrypted'")
        content = {
            key: value if len(str(value)) < 25 else f"{value[:16]}..."
            for key, value in json.loads(event)["content"].items()
        }
        [(kind, size)] = [
            (json.loads(m)["type"], len(m))
            for (m,) in sql("SELECT message_json FROM device_inbox WHERE user_id = ?", offline.user_id)
        ]
        [(wraps, wrap_bytes)] = sql("SELECT count(*), sum(length(wrap)) FROM pqmatrix_ciphertexts")
        [(keys, key_bytes)] = sql("SELECT sum(remaining), max(key_size) FROM pqmatrix_one_time_keys")
        self._narrate("  The server now stores:")
        self._narrate(f"    the room event      {json.dumps(content)}")
        self._narrate(
            f"    for Carol           a {kind} to-device message ({size:,} B), {wraps} wrapped PSK ({wrap_bytes:,} B)"
        )
        self._narrate(f"    for future senders  {keys} one-time prekeys, X25519 + ML-KEM-1024 ({key_bytes:,} B each)")


async def run_demo() -> None:
    # Stock nio warns at each first contact.
    logging.getLogger("nio").setLevel(logging.ERROR)
    print("Starting Synapse on SQLite, with the pqmatrix module...", flush=True)
    with Homeserver() as server:
        print()
        ours = Story(server, pqmatrix.AsyncClient, print)
        await ours.run("")
        stock = Story(server, nio.AsyncClient, lambda _: None)
        await stock.run("2")
    print("\nThe same story with stock matrix-nio, in bytes of HTTP bodies. First contact is most of it.\n")
    print(f"  {'':24}{'classical':>10}{'pqmatrix':>10}")
    rows = [(purpose, stock.traffic[purpose], ours.traffic[purpose]) for purpose in ours.traffic | stock.traffic]
    rows.append(("total", stock.traffic.total(), ours.traffic.total()))
    rows += [(name, stock.sizes[name], size) for name, size in ours.sizes.items()]
    for name, classical, post_quantum in rows:
        print(f"  {name:24}{classical:>10,}{post_quantum:>10,}")
    print("\nThe server and the stores have been removed.")
