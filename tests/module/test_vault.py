import asyncio
import secrets

import pytest

from support.raw import PARCEL, RECORD, VAULT, RawDevice
from support.services import both_databases

pytestmark = both_databases
QUOTA, LARGEST = 256 * 1024 * 1024, 512 * 1024
OTHER = b"o" * 32
FIELDS = {"update": {"record": b"new"}, "upload": {"parcel": PARCEL}, "fetch": {"after": 0}, "delete": {}}


@pytest.fixture
def keyless(http, server):
    """Makes a device that has published nothing."""
    return lambda name=None: RawDevice(http, server, server.provision([name or f"user-{secrets.token_hex(4)}"])[0])


async def refusal(device, action, **fields):
    status, error = await device.try_call(f"vault/{action}", {"id": VAULT, **fields})
    return status, error.get("errcode")


async def summary(device):
    return (await device.call("vault/info"))["vault"]


async def test_the_life_of_a_vault(keyless):
    device = keyless()
    assert "vault" in (await device.call("capabilities"))["features"]
    assert await device.call("vault/info") == {"vault": None, "quota": QUOTA}
    assert await device.vault("create", record=RECORD) == {}
    assert await device.vault("fetch", after=0) == {"parcels": [], "more": False}
    assert await device.vault("upload", parcel=PARCEL) == {"parcels": 1, "bytes": 900}
    assert await device.vault("upload", parcel=bytes(512)) == {"parcels": 2, "bytes": 1412}
    assert await device.vault("update", record=b"new") == {}
    assert await device.vault("create", record=RECORD) == {}
    assert await summary(device) == {"id": VAULT, "record": b"new", "parcels": 2, "bytes": 1412}
    for after in (0, 1, 2, 2**53):
        assert await device.vault("fetch", after=after) == {
            "parcels": [[1, PARCEL], [2, bytes(512)]][after:],
            "more": False,
        }
    assert await device.vault("delete") == {}
    assert await summary(device) is None
    await device.vault("create", record=RECORD)
    assert await device.vault("upload", parcel=PARCEL) == {"parcels": 1, "bytes": 900}
    assert (await device.vault("fetch", after=0))["parcels"] == [[1, PARCEL]]


async def test_a_request_reaches_only_the_callers_vault_of_that_id(keyless):
    owner, stranger = await keyless().fill_vault(), keyless()
    assert await refusal(owner, "create", id=OTHER, record=b"new") == (409, "ORG.PQMATRIX.VAULT_EXISTS")
    for action, fields in FIELDS.items():
        assert await refusal(owner, action, id=OTHER, **fields) == (409, "ORG.PQMATRIX.VAULT_REPLACED")
        assert await refusal(stranger, action, **fields) == (404, "M_NOT_FOUND")
    await stranger.vault("create", record=b"mine")
    assert (await stranger.vault("fetch", after=0))["parcels"] == []
    for action, fields in FIELDS.items():
        await stranger.vault(action, **fields)
    assert await summary(owner) == {"id": VAULT, "record": RECORD, "parcels": 1, "bytes": 900}
    assert (await owner.vault("fetch", after=0))["parcels"] == [[1, PARCEL]]


async def test_bad_requests_change_nothing(keyless):
    device = await keyless().fill_vault()
    before = await summary(device)
    for action, fields in (
        ("create", {"id": bytes(31), "record": RECORD}),
        ("update", {"record": b""}),
        ("update", {"record": bytes(8193)}),
        ("upload", {"parcel": bytes(511)}),
        ("upload", {"parcel": bytes(LARGEST + 1)}),
        ("upload", {}),
        ("fetch", {"after": -1}),
        ("delete", {"id": None}),
    ):
        assert await refusal(device, action, **fields) == (400, "M_BAD_JSON"), action
    assert await summary(device) == before
    await device.vault("update", record=bytes(8192))


async def test_large_parcels_come_in_pages(keyless):
    device, parcels = keyless(), [secrets.token_bytes(LARGEST) for _ in range(4)] + [PARCEL]
    await device.fill_vault(parcels)
    first, second = await device.vault("fetch", after=0), await device.vault("fetch", after=4)
    assert (len(first["parcels"]), first["more"], second["more"]) == (4, True, False)
    assert first["parcels"] + second["parcels"] == [list(entry) for entry in enumerate(parcels, 1)]


async def test_concurrent_uploads_stop_exactly_at_the_quota(server, keyless):
    device = await keyless().fill_vault()
    server.sql("UPDATE pqmatrix_vaults SET size = ? WHERE user_id = ?", QUOTA - 3 * 900, device.address[0])
    answers = await asyncio.gather(
        *(device.try_call("vault/upload", {"id": VAULT, "parcel": PARCEL}) for _ in range(8))
    )
    assert sorted(status for status, _ in answers) == [200] * 3 + [413] * 5
    error = next(answer for status, answer in answers if status == 413)
    assert error["errcode"] == "ORG.PQMATRIX.VAULT_FULL" and str(QUOTA) in error["error"]
    assert (await summary(device))["bytes"] == QUOTA
    assert (await device.vault("fetch", after=0))["parcels"] == [[serial, PARCEL] for serial in (1, 2, 3, 4)]
