"""Stock clients behind the proxy."""

import asyncio
import secrets

import aiohttp
import nio
from yarl import URL

from pqmatrix._proxy import local_ids
from support.world import StockClient, ok, until


class PairedNio(StockClient):
    """matrix-nio as it comes, with its own encryption, in its own `sync_forever`."""

    @classmethod
    async def sign_in(cls, user, folder):
        (store := folder / secrets.token_hex(4)).mkdir()
        config = nio.AsyncClientConfig(store_sync_tokens=True, max_timeout_retry_wait_time=0.3)
        client = cls(user.url, user.name, store_path=str(store), config=config)
        client.listen()
        client.events = []
        client.add_event_callback(lambda room, event: client.events.append((room.room_id, event)), nio.Event)
        ok(await client.login(user.password, device_name="nio"))
        client.resume()
        await until(lambda: client.notices(local_ids.ROOM))
        return client

    def resume(self, sync_filter=None):
        self._loop = asyncio.create_task(self.sync_forever(30_000, sync_filter, loop_sleep_time=10))

    async def pause(self):
        self._loop.cancel()
        [outcome] = await asyncio.gather(self._loop, return_exceptions=True)
        assert isinstance(outcome, asyncio.CancelledError), outcome

    async def stop(self):
        try:
            await self.pause()
        finally:
            await self.close()

    @property
    def texts(self):
        return [event.body for event in self.heard if event.sender not in (self.user_id, local_ids.USER)]

    def notices(self, room_id):
        events = (event for room, event in self.events if room == room_id and event.sender == local_ids.USER)
        return [event.body for event in events if isinstance(event, nio.RoomMessageNotice)]

    async def enter(self, room_id, *others):
        """Joins, and waits until it knows the others' devices."""
        ok(await self.join(room_id))
        await until(lambda: room_id in self.rooms)
        await self.meet(*others)

    async def meet(self, *others):
        await until(lambda: all(other.device_id in self.device_store[other.user_id] for other in others))

    async def ask(self, command, wanted, *meanwhile):
        """Writes in the chat with the proxy. Returns the first new answer with `wanted` in it."""
        before = len(self.notices(local_ids.ROOM))
        await self.say(local_ids.ROOM, command)

        def answers():
            return [text for text in self.notices(local_ids.ROOM)[before:] if wanted in text]

        try:
            await until(answers, *meanwhile)
        except TimeoutError:
            raise AssertionError(self.notices(local_ids.ROOM)[before:]) from None
        return answers()[0]


class RawClient:
    def __init__(self, user):
        self.user, self.token, self.since = user, None, None
        self._session = aiohttp.ClientSession()

    async def close(self):
        await self._session.close()

    async def sign_in(self, **headers):
        body = {"type": "m.login.password", "user": self.user.name, "password": self.user.password}
        login = await self.ok("POST", "login", body, headers=headers)
        self.token, self.device_id = login["access_token"], login["device_id"]

    async def request(self, method, path, body=None, *, headers=(), data=None):
        """A path without a leading slash is under /_matrix/client/v3/. Returns the response, with `.value` read."""
        path = path if path.startswith("/") else f"/_matrix/client/v3/{path}"
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | dict(headers)
        url = URL(self.user.url + path, encoded=True)
        async with self._session.request(method, url, json=body, data=data, headers=headers) as response:
            response.value = await (response.json() if response.content_type == "application/json" else response.read())
            return response

    async def ok(self, *arguments, **options):
        response = await self.request(*arguments, **options)
        assert response.status == 200, response.value
        return response.value

    async def error(self, *arguments, **options):
        response = await self.request(*arguments, **options)
        assert isinstance(response.value["error"], str)
        return response.status, response.value["errcode"]

    async def sync(self, timeout=0):
        body = await self.ok("GET", f"sync?timeout={timeout}" + (f"&since={self.since}" if self.since else ""))
        self.since = body["next_batch"]
        return body

    async def keys_of(self, *user_ids):
        return await self.ok("POST", "keys/query", {"device_keys": {user_id: [] for user_id in user_ids}})
