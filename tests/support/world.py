"""Real clients on a real Synapse, behind a recording proxy."""

import asyncio
import secrets
import shutil
import time
import warnings
from pathlib import Path

import nio

import pqmatrix
from support.insider import Insider
from support.proxy import Proxy
from support.schemas import validate_exchange

PQ, CLASSICAL = pqmatrix.Protection.POST_QUANTUM, pqmatrix.Protection.CLASSICAL
MINUTE, HOUR, DAY = 60, 3600, 86400
# Known to the tests that look inside stores. nio's default keeps each start quick.
PICKLE_KEY = "DEFAULT_KEY"
# How clients are set up, unless the server runs on Synapse's defaults: then they get nio's defaults too.
USUAL_CONFIG = {"store_sync_tokens": True, "pickle_key": PICKLE_KEY, "max_timeouts": 2}


def encryption(mode=None, **fields):
    policy = {"org.pqmatrix.policy": {"version": 1, "mode": mode}} if mode else {}
    return {
        "type": "m.room.encryption",
        "state_key": "",
        "content": {"algorithm": "m.megolm.v1.aes-sha2", **policy, **fields},
    }


def ok(response):
    assert not isinstance(response, nio.ErrorResponse), response
    return response


def readable(client, event):
    try:
        return bool(client.decrypt_event(event))
    except nio.EncryptionError:
        return False


async def until(condition, *clients, timeout=40):
    """Keep the clients syncing until something that another process does has happened."""
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.05)
            for client in clients:
                await client.catch_up()


async def exchange_keys(world, starter, accepter):
    """Take an emoji verification to where people compare. Returns its transaction id."""
    await world.room(starter, accepter)
    ok(await starter.start_key_verification(starter.device_of(accepter)))
    await world.sync(accepter)
    [transaction] = accepter.key_verifications
    ok(await accepter.accept_key_verification(transaction))
    await world.sync(starter, accepter, starter)
    return transaction


class Talker:
    """What the tests add to either client class."""

    def listen(self):
        self.heard, self.unreadable = [], []
        self.add_event_callback(lambda _, event: self.heard.append(event), nio.RoomMessage)
        self.add_event_callback(lambda _, event: self.unreadable.append(event), nio.MegolmEvent)

    @property
    def account(self):
        return self.user_id, self.device_id, self.access_token

    @property
    def texts(self):
        return [event.body for event in self.heard if event.sender != self.user_id]

    async def try_to_say(self, room_id, body):
        content = {"msgtype": "m.text", "body": body}
        return await self.room_send(room_id, "m.room.message", content, ignore_unverified_devices=True)

    async def say(self, room_id, body):
        return ok(await self.try_to_say(room_id, body)).event_id

    async def catch_up(self):
        """Sync until no to-device mail is left, and do what sync_forever would."""
        while True:
            response = ok(await self.sync())
            await self.send_to_device_messages()
            if self.should_upload_keys:
                await self.keys_upload()
            if self.should_query_keys:
                await self.keys_query()
            if self.should_claim_keys:
                await self.keys_claim(self.get_users_for_key_claiming())
            if len(response.to_device_events) < 50:
                return

    async def say_to_verified(self, room_id, body):
        return ok(await self.room_send(room_id, "m.room.message", {"msgtype": "m.text", "body": body})).event_id

    def device_of(self, other):
        return self.device_store[other.user_id][other.device_id]


class Client(Talker, Insider, pqmatrix.AsyncClient):
    @property
    def machine(self):
        return self._crypto.machine

    @property
    def labels(self):
        return {event.body: self.protection(event) for event in self.heard}

    async def blockers(self, room_id):
        return list(ok(await self.room_pq_status(room_id)).blockers)


class StockClient(Talker, nio.AsyncClient):
    pass


class World:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.proxy = Proxy(server.url)
        self.clients = []
        self.schemas_used = set()
        self._suffix = secrets.token_hex(4)
        self._offset = 0

    async def __aenter__(self):
        await self.proxy.start()
        return self

    async def __aexit__(self, *_):
        for client in self.clients:
            await client.close()
        await self.proxy.stop()
        assert not self.proxy.errors
        self.validate_traffic()

    def validate_traffic(self):
        """Every test checks the traffic of its pqmatrix clients against the schemas."""
        stock = {client.access_token for client in self.clients if isinstance(client, StockClient)}
        ours = {client.access_token for client in self.clients} - stock
        used = (validate_exchange(e) for e in self.proxy.log if e.token in ours and not e.tampered)
        return set().union(*used)

    def advance(self, seconds):
        """Move the clients' clocks."""
        self._offset += seconds

    def provision(self, name):
        return self.server.provision([f"{name}-{self._suffix}"])[0]

    def open(self, account, store=None, *, stock=False, pq=None, config=(), **more_config):
        store = store or self.folder / secrets.token_hex(4)
        Path(store).mkdir(exist_ok=True)
        usual = {} if self.server.has_defaults else USUAL_CONFIG
        config = nio.AsyncClientConfig(**usual | dict(config) | more_config)
        arguments = {"homeserver": self.proxy.url, "store_path": str(store), "config": config}
        client = StockClient(**arguments) if stock else Client(**arguments, pq=pq)
        self.clients.append(client)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "pickle_key")
            client.restore_login(*account)
        if not stock and client.olm:
            client.parts.context.clock = lambda: time.time() + self._offset
        client.listen()
        return client

    async def login(self, name, **options):
        client = self.open(self.provision(name), **options)
        await client.catch_up()
        return client

    async def people(self, *names):
        return [await self.login(name) for name in names]

    async def restart(self, client, store=None, **options):
        await client.close()
        return self.open(client.account, store or client.store_path, **options)

    async def back_up(self, client):
        await client.close()
        return shutil.copytree(client.store_path, self.folder / secrets.token_hex(4))

    async def room(self, creator, *members, mode=None, state=(), **fields):
        initial_state = [encryption(mode, **fields), *state]
        room_id = ok(await creator.room_create(preset=nio.RoomPreset.public_chat, initial_state=initial_state)).room_id
        for member in members:
            ok(await member.join(room_id))
        await self.sync(creator, *members)
        return room_id

    async def sync(self, *clients, rounds=1):
        for client in clients * rounds:
            await client.catch_up()

    async def sync_past_cache(self, client):
        """Sync until the client sees the present. A default Synapse first repeats the answers that it has cached."""
        previous = client.next_batch
        await client.catch_up()
        while self.server.has_defaults and previous != client.next_batch:
            previous = client.next_batch
            await client.catch_up()

    async def raw_event(self, client, room_id, event_id):
        """An event as the server has it, fetched past the proxy and undecrypted."""
        async with self.proxy._session.get(
            f"{self.server.url}/_matrix/client/v3/rooms/{room_id}/event/{event_id}",
            headers={"Authorization": f"Bearer {client.access_token}"},
        ) as response:
            return nio.Event.parse_event(await response.json())

    async def post(self, client, room_id, content):
        """Send an encrypted event's content as it is."""
        request = nio.Api.room_send(client.access_token, room_id, "m.room.encrypted", content, secrets.token_hex(4))
        self.proxy.before("/send/", lambda _: None, times=1)  # Not the client's own traffic, so not validated.
        return ok(await client._send(nio.RoomSendResponse, *request, (room_id,))).event_id

    def lose_mail(self, client, times=1):
        """Drop the to-device events of the client's next syncs."""
        return self.proxy.after(
            "/sync", lambda exchange: exchange.response.pop("to_device", None), client=client, times=times
        )

    def inject_mail(self, client, *events):
        def inject(exchange):
            exchange.response.setdefault("to_device", {}).setdefault("events", [])[:0] = events

        return self.proxy.after("/sync", inject, client=client, times=1)

    def classical_olm(self):
        """Who was sent a classical Olm message."""
        return [message[:2] for e in self.proxy.seen("/sendToDevice/m.room.encrypted/") for message in e.to_device]
