from support import reference
from support.services import both_databases

pytestmark = both_databases


async def registered(new_device, count):
    devices = [await new_device() for _ in range(count)]
    for device in devices:
        await device.upload(0)
    return devices


async def test_each_device_fetches_and_acknowledges_only_its_own(new_device):
    sender, bob, carol = await registered(new_device, 3)
    wraps = [
        [*bob.address, b"\1" + b"b" * 99],
        ["@nobody:elsewhere", "X", b"\1" + b"x" * 99],
        [*carol.address, b"\1" + b"c" * 99],
    ]
    upload = {"epoch_id": b"e" * 32, "header": b"header", "wraps": wraps}
    for _ in range(2):
        assert await sender.call("ciphertexts/upload", upload) == {"refused": [1]}
    [item] = await bob.mailbox()
    assert (item["epoch_id"], item["header"], item["wrap"]) == (b"e" * 32, b"header", wraps[0][2])
    assert await sender.mailbox() == []

    await sender.call("ciphertexts/ack", {"ids": [item["id"]]})
    assert await bob.mailbox() == [item]
    for _ in range(2):
        await bob.call("ciphertexts/ack", {"ids": [item["id"]]})
    assert await bob.mailbox() == []
    assert [item["wrap"] for item in await carol.mailbox()] == [wraps[2][2]]


async def test_nobody_displaces_anothers_ciphertext(new_device):
    honest, other, recipient = await registered(new_device, 3)
    first, second = b"\1" + b"1" * 99, b"\1" + b"2" * 99
    await other.deposit(recipient, wrap=first)
    await honest.deposit(recipient, wrap=second)
    await other.deposit(recipient, wrap=first)
    assert {item["wrap"] for item in await recipient.mailbox()} == {first, second}


async def test_a_full_mailbox_comes_in_pages(new_device):
    sender, recipient = await registered(new_device, 2)
    for number in range(101):
        await sender.deposit(recipient, epoch=number.to_bytes(32))
    page = await recipient.call("ciphertexts/fetch")
    assert (len(page["ciphertexts"]), page["more"]) == (100, True)
    await recipient.call("ciphertexts/ack", {"ids": [item["id"] for item in page["ciphertexts"]]})
    page = await recipient.call("ciphertexts/fetch")
    assert (len(page["ciphertexts"]), page["more"]) == (1, False)


async def test_a_roster_is_found_by_its_hash(new_device):
    sender, recipient = await registered(new_device, 2)
    roster = b"a" * 8 + b"b" * 8
    await sender.deposit(recipient, roster=roster)
    assert await recipient.call("rosters/fetch", {"hash": reference.h("roster", roster)}) == {"roster": roster}
    assert await recipient.call("rosters/fetch", {"hash": bytes(32)}) == {"roster": None}
