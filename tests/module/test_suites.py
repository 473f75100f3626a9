"""Every KEM suite fits the module's limits. It never looks inside a key, so random bytes stand in."""

import secrets

import pytest
from nacl.signing import SigningKey
from unpaddedbase64 import encode_base64

from support.raw import ONE_TIME, ROTATING, RawDevice
from support.services import both_databases

pytestmark = both_databases
# The lengths of the public key and the ciphertext.
SUITES = {
    1: (800, 768),
    2: (1184, 1088),
    3: (1568, 1568),
    4: (15632, 15744),
    5: (4514, 8978),
    6: (7237, 14421),
    7: (3083, 3115),
    8: (5122, 5154),
    9: (1158, 1039),
}
FRODO = 4


class AnySuiteDevice(RawDevice):
    """Signs prekeys itself, so it needs no KEM library."""

    async def publish_identity(self):
        self._signer, (user_id, device_id) = SigningKey.generate(), self.address
        ed25519, other = bytes(self._signer.verify_key), bytes(32)
        names = b"".join(len(name).to_bytes(2) + name.encode() for name in self.address)
        self._prefix = b"org.pqmatrix.v1.prekey\0" + names + ed25519 + other + other
        keys = {
            "user_id": user_id,
            "device_id": device_id,
            "algorithms": [],
            "keys": {f"ed25519:{device_id}": encode_base64(ed25519), f"curve25519:{device_id}": encode_base64(other)},
            "signatures": {},
            "org.pqmatrix.identity": encode_base64(other),
        }
        assert (await self.request("POST", "/_matrix/client/v3/keys/upload", json={"device_keys": keys}))[0] == 200
        return self

    def prekey(self, kind, suite, length=None):
        body = bytes([1, kind]) + secrets.token_bytes(49) + bytes([suite])
        body += secrets.token_bytes(length or SUITES[suite][0])
        return body + self._signer.sign(self._prefix + body).signature


@pytest.fixture
async def device(http, server):
    return await AnySuiteDevice(http, server, server.provision([f"user-{secrets.token_hex(4)}"])[0]).publish_identity()


async def test_keys_and_wraps_of_every_suite_come_back_intact(device):
    wraps = {suite.to_bytes(32): b"\1" + secrets.token_bytes(56 + size) for suite, (_, size) in SUITES.items()}
    for suite in SUITES:
        one_time, rotating = device.prekey(ONE_TIME, suite), device.prekey(ROTATING, suite)
        await device.call("keys/upload", {"serial": suite, "one_time_keys": [one_time], "rotating_key": rotating})
        assert await device.claim(device) + await device.claim(device) == [one_time, rotating]
    for epoch, wrap in wraps.items():
        assert await device.deposit(device, epoch=epoch, wrap=wrap) == {"refused": []}
    assert {item["epoch_id"]: item["wrap"] for item in await device.mailbox()} == wraps


async def test_a_key_must_have_the_length_of_a_known_suite(device):
    for suite, length in ((0, 1158), (10, 1158), (9, 1159), (FRODO, 1568)):
        upload = {"serial": 1, "rotating_key": device.prekey(ROTATING, suite, length)}
        assert (await device.try_call("keys/upload", upload))[0] == 400


async def test_a_full_pool_of_the_largest_keys_fits_one_request(device):
    keys = [device.prekey(ONE_TIME, FRODO) for _ in range(256)]
    upload = {"serial": 1, "one_time_keys": keys, "rotating_key": device.prekey(ROTATING, FRODO)}
    assert (await device.call("keys/upload", upload))["one_time_keys"] == 256
    assert await device.claim(device) == keys[-1:]
