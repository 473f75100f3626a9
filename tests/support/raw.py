"""A device that talks to the module directly."""

import time

import msgspec
from canonicaljson import encode_canonical_json

from pqmatrix._core import Keyring
from support.schemas import MODULE, validate

ONE_TIME, ROTATING = 1, 2
VAULT, RECORD, PARCEL = b"\1" * 32, b"record", b"p" * 900


class RawDevice:
    def __init__(self, session, server, account):
        self.session, self.url, self.account = session, server.url, account
        self.address = list(account[:2])
        self.serial = 0

    async def request(self, method, path, url=None, **options):
        headers = {"Authorization": f"Bearer {self.account.access_token}"}
        async with self.session.request(method, (url or self.url) + path, headers=headers, **options) as response:
            is_binary = response.content_type == "application/msgpack"
            return response.status, (msgspec.msgpack if is_binary else msgspec.json).decode(await response.read())

    async def try_call(self, endpoint, body=None, **options):
        data = body if isinstance(body, bytes | None) else msgspec.msgpack.encode(body)
        status, answer = await self.request("GET" if body is None else "POST", MODULE + endpoint, data=data, **options)
        if status == 200:
            validate(answer, "module/" + endpoint.replace("/", "_"), "response")
        else:
            validate(answer, "module/error")
        return status, answer

    async def call(self, endpoint, body=None, **options):
        status, answer = await self.try_call(endpoint, body, **options)
        assert status == 200, answer
        return answer

    async def publish_identity(self):
        self.keyring, self._olm = Keyring.create(*self.address, None)
        me = self.keyring.device
        keys = {
            "user_id": me.user_id,
            "device_id": me.device_id,
            "algorithms": [],
            "keys": {f"ed25519:{me.device_id}": me.ed25519, f"curve25519:{me.device_id}": me.curve25519},
            "org.pqmatrix.identity": me.pq_identity,
        }
        [signature] = self.keyring.sign(self._olm, [encode_canonical_json(keys)])
        keys["signatures"] = {me.user_id: {f"ed25519:{me.device_id}": signature}}
        assert (await self.request("POST", "/_matrix/client/v3/keys/upload", json={"device_keys": keys}))[0] == 200
        return self

    def prekeys(self, kind, count, suite=3):
        return [
            public
            for _, public, _ in self.keyring.create_prekeys(self._olm, kind, suite, int(time.time() * 1000), count)
        ]

    async def upload(self, count, rotating=True):
        """Returns the request."""
        self.serial += 1
        body = {"serial": self.serial, "one_time_keys": self.prekeys(ONE_TIME, count)}
        if rotating:
            [body["rotating_key"]] = self.prekeys(ROTATING, 1)
        await self.call("keys/upload", body)
        return body

    async def claim(self, *devices, **options):
        return (await self.call("keys/claim", {"devices": [device.address for device in devices]}, **options))["keys"]

    async def deposit(self, *devices, epoch=b"e" * 32, wrap=b"\1" + b"w" * 1624, **fields):
        wraps = [[*device.address, wrap] for device in devices]
        return await self.call("ciphertexts/upload", {"epoch_id": epoch, "header": b"header", "wraps": wraps, **fields})

    async def mailbox(self):
        return (await self.call("ciphertexts/fetch"))["ciphertexts"]

    async def vault(self, action, **fields):
        return await self.call(f"vault/{action}", {"id": VAULT, **fields})

    async def fill_vault(self, parcels=(PARCEL,)):
        await self.vault("create", record=RECORD)
        for parcel in parcels:
            await self.vault("upload", parcel=parcel)
        return self
