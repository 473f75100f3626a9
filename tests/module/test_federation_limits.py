"""Other servers' requests and answers, to a Synapse under a memory cap of 1 GB. The other servers are stubs."""

import asyncio
import base64
import json
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
import psutil
import pytest

from support.deployments import Federating
from support.schemas import MODULE
from support.world import until
from tools.oversized import CAP, endless, head, stub, trickle, whole

# As long as a FrodoKEM prekey, the largest.
KEY = b"\1\2".ljust(15_748, b"k")
TOO_LARGE = "over the limit of 98,304 bytes"
REFUSED = {
    "endless": (lambda _: endless(head()), TOO_LARGE),
    "endless error": (lambda _: endless(head(500)), TOO_LARGE),
    "2 GB": (lambda _: endless(head(200, "Content-Length: 2000000000")), TOO_LARGE),
    "deep": (lambda _: whole(b'{"a":' + b"[" * 90_000), "more than 32 levels"),
    "many values": (lambda _: whole(b'{"keys":[],"a":[' + b"[]," * 30_000 + b"0]}"), "more than 20,000"),
}
OTHERS = {
    "honest": lambda _: whole(json.dumps({"keys": [base64.b64encode(KEY).decode()] * 1000}).encode()),
    "one key": lambda _: whole(json.dumps({"keys": [base64.b64encode(KEY).decode()]}).encode()),
    "slow body": lambda _: trickle(head()),
    "slow head": lambda _: trickle(b"HTTP/1.1 200 OK\r\nA:"),
}


@pytest.fixture(scope="module")
def server():
    tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Federating()
    with ExitStack() as stack:
        answers = {name: answer for name, (answer, _) in REFUSED.items()} | OTHERS
        server.stubs = {name: stack.enter_context(stub(answer, tls)) for name, answer in answers.items()}
        server.peers = [SimpleNamespace(name=f"localhost:{peer.server_port}") for peer in server.stubs.values()]
        stack.enter_context(server)
        tls.load_cert_chain(server.folder / "tls.pem")
        psutil.Process(server.process.child.pid).rlimit(psutil.RLIMIT_DATA, (CAP, CAP))
        yield server


async def ask(device, peer, count=1):
    devices = [[f"@a:localhost:{peer.server_port}", f"D{number}", None] for number in range(count)]
    return (await device.call("keys/rotating", {"devices": devices}))["keys"]


@pytest.mark.parametrize("name", REFUSED)
async def test_an_answer_past_a_limit_is_dropped_with_its_connection(server, new_device, name):
    peer = server.stubs[name]
    assert await ask(await new_device(), peer) == [None]
    [line] = [line for line in server.log.splitlines() if f":{peer.server_port}" in line]
    assert REFUSED[name][1] in line
    await until(lambda: not peer.sending)


async def test_the_largest_honest_answer_is_taken(server, new_device):
    assert await ask(await new_device(), server.stubs["honest"], 1000) == [KEY] * 1000


async def test_synapses_block_list_of_addresses_applies(new_device):
    class Blocking(Federating):
        def config(self):
            return super().config() | {"ip_range_whitelist": []}

    tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Blocking()
    with stub(OTHERS["one key"], tls) as peer:
        server.peers = [SimpleNamespace(name=f"localhost:{peer.server_port}")]
        with server:
            tls.load_cert_chain(server.folder / "tls.pem")
            assert await ask(await new_device(on=server), peer) == [None]
            assert "DNSLookupError" in server.log


@pytest.mark.large
async def test_slow_answers_delay_only_the_requests_that_need_them(server, new_device):
    greedy, patient, other = await new_device(), await new_device(), await new_device()
    slow_body, slow_head, healthy = (server.stubs[name] for name in ("slow body", "slow head", "one key"))
    waiting = [asyncio.create_task(ask(greedy, slow_body, 1000)) for _ in range(4)]
    waiting.append(asyncio.create_task(ask(patient, slow_head)))
    await until(lambda: (len(slow_body.sending), len(slow_head.sending)) == (4, 1))

    assert await ask(other, healthy) == await ask(patient, healthy) == [KEY]
    # This user awaits all that one user may, so is sent to the stock route, and opens no further connection.
    assert await ask(greedy, slow_body) == [None]
    await greedy.upload(1)
    assert len(slow_body.sending) == 4 and not any(task.done() for task in waiting)

    assert not any(key for keys in await asyncio.wait_for(asyncio.gather(*waiting), 60) for key in keys)
    await until(lambda: not slow_body.sending and not slow_head.sending)
    assert await ask(greedy, healthy) == [KEY]
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("endpoint", "body", "status", "cause"),
    [
        ("federation/keys/claim", b'{"a":' + b"[" * 32 + b"]" * 32 + b"}", 400, "more than 32 levels"),
        ("federation/keys/claim", b'{"a":"\\\\","b":' + b"[" * 10**6, 400, "more than 32 levels"),
        ("federation/keys/claim", b'{"a":[' + b"[]," * 10**6 + b"0]}", 400, "more than 20,000"),
        ("federation/keys/claim", b" " * (4 * 2**20 + 1), 413, "4194304 bytes"),
        # The largest request is parsed, whatever its names hold, and is refused only for having no signature.
        ("federation/keys/rotating", json.dumps({"devices": [["a", '"[' * 99, "b"]] * 1000}).encode(), 403, "denied"),
        ("keys/claim", b"\x81\xa1x" + b"\x91" * 10**6, 400, "nested too deeply"),
        ("keys/claim", b"\x81\xa7devices\xdd\xff\xff\xff\xff", 400, "length <= 1000"),
        ("keys/claim", b"\x81\xa1x\xdd\xff\xff\xff\xff", 400, "truncated"),
        ("keys/claim", b"\x81\xa1x\xc6\xff\xff\xff\xff", 400, "truncated"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else None,
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_request_past_a_limit_is_told_why(new_device, endpoint, body, status, cause):
    got, answer = await (await new_device()).request("POST", MODULE + endpoint, data=body)
    assert got == status and cause in answer["error"], answer


@pytest.mark.parametrize("endpoint", ["keys/claim", "federation/keys/claim"])
async def test_an_endless_request_loses_its_connection(new_device, endpoint):
    async def body():
        for block in endless(b"["):
            yield block

    device = await new_device()
    with pytest.raises(aiohttp.ClientError):
        await device.request("POST", MODULE + endpoint, data=body())
    await device.upload(1)


async def test_deeply_nested_device_keys_spoil_nobody_elses_claim(server, new_device):
    nested, honest = await new_device(), await new_device()
    await nested.upload(1)
    upload = await honest.upload(1)
    server.sql(
        "UPDATE e2e_device_keys_json SET key_json = ? WHERE user_id = ?", "[" * 8000 + "]" * 8000, nested.address[0]
    )
    assert await honest.claim(nested, honest) == [None, *upload["one_time_keys"]]
