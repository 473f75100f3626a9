"""Requests made from each endpoint's schema, and then spoiled."""

import http.client
import json
import secrets
from contextlib import closing

import msgspec
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pqmatrix_synapse._config import Config
from pqmatrix_synapse._routes import make_routes
from support.schemas import MODULE, ROOT, validate
from support.services import both_databases

pytestmark = both_databases
COMMON = json.loads((ROOT / "common.json").read_bytes())["$defs"]
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=4,
)


def values(schema, names):
    """Mostly what the schema allows; now and then, at any depth, anything at all."""
    fitting = _fitting(schema, names)
    return st.integers(0, 11).flatmap(lambda roll: fitting if roll < 11 else ANYTHING)


def _fitting(schema, names):
    if "minLength" in schema and schema.get("$ref", "").endswith("binary"):
        lengths = st.integers(max(1, schema["minLength"] * 3 // 4 - 1), min(schema["maxLength"] * 3 // 4 + 1, 2000))
        exact = st.just(schema["minLength"] * 3 // 4)
        return st.builds(
            lambda start, length: (start * length)[:length], st.sampled_from([b"\1", b"\1\2", b"\xff"]), exact | lengths
        )
    if "$ref" in schema:
        return _fitting(COMMON[schema["$ref"].rpartition("/")[2]], names)
    if "anyOf" in schema:
        return st.one_of([_fitting(option, names) for option in schema["anyOf"]])
    if "prefixItems" in schema:
        return st.tuples(*(values(item, names) for item in schema["prefixItems"]))
    match schema["type"]:
        case "object":
            return st.fixed_dictionaries({name: values(field, names) for name, field in schema["properties"].items()})
        case "array":
            return st.lists(values(schema["items"], names), max_size=4)
        case "integer":
            return st.sampled_from([-1, 0, 1, 2**31, 2**53, 2**53 + 1]) | st.integers(0, 100)
        case "string":
            return st.sampled_from([*names, "", "\0", "'%s?--", "@a:", ":", "@a:[", "x" * 513]) | st.text(max_size=20)
    return st.none()


def send(server, token, method, path, body):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request(method, path, body, {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        answer = response.read()
    assert response.status < 500, answer
    if response.status >= 400:
        validate(json.loads(answer), "module/error")
    return response.status


@pytest.mark.parametrize("endpoint", [name for name, route in make_routes(Config()).items() if route.method == "POST"])
async def test_no_request_causes_a_server_error(server, new_device, endpoint):
    device = await new_device()
    is_vault = endpoint.startswith("vault/")
    await (device.fill_vault() if is_vault else device.upload(5))
    schema = json.loads((ROOT / "module" / f"{endpoint.replace('/', '_')}.json").read_bytes())["$defs"]["request"]
    statuses = set()

    @settings(
        max_examples=40 if is_vault else 120,
        deadline=None,
        database=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(values(schema, device.address * 4).map(msgspec.msgpack.encode), st.integers(0, 400))
    def check(body, cut):
        statuses.add(send(server, device.account.access_token, "POST", MODULE + endpoint, body))
        if cut < len(body):
            send(server, device.account.access_token, "POST", MODULE + endpoint, body[:cut] + b"\xc1" + body[cut + 1 :])

    check()
    assert statuses - ({404, 409} if is_vault else set()) == {200, 400}


async def test_every_path_and_method_survives_junk(server, new_device):
    token = (await new_device()).account.access_token
    paths = [
        MODULE + prefix + name
        for name in [*make_routes(Config()), "capabilities", "", "%ff"]
        for prefix in ("", "federation/")
    ]
    bodies = [
        None,
        b"{}",
        b'{"a": 1e999, "b": "\\ud800"}',
        b"\x81\xa1x" + b"\x91" * 100_000,
        b"[" * 100_000,
        b"\x81\xa7devices\xdd\xff\xff\xff\xff",
    ]
    for path in [*paths, "/_synapse/pqmatrix/v1/status", "/_synapse/pqmatrix/v1/sweep"]:
        for method in ("GET", "PUT", "DELETE"):
            send(server, token, method, path, None)
        for body in bodies:
            send(server, token, "POST", path, body)


async def test_malformed_device_keys_get_a_client_error(new_device):
    device = await new_device()
    for identity in (None, 1, "!", []):
        keys = {
            "user_id": device.address[0],
            "device_id": device.address[1],
            "algorithms": [],
            "keys": {},
            "signatures": {},
        }
        await device.request(
            "POST", "/_matrix/client/v3/keys/upload", json={"device_keys": keys | {"org.pqmatrix.identity": identity}}
        )
        assert (await device.try_call("keys/upload", {"serial": 1}))[0] == 400


async def test_padded_device_keys_are_not_parsed(new_device):
    device = await new_device()
    await device.upload(1)
    _, answer = await device.request(
        "POST", "/_matrix/client/v3/keys/query", json={"device_keys": {device.address[0]: []}}
    )
    padded = answer["device_keys"][device.address[0]][device.address[1]] | {"padding": "x" * 20_000}
    await device.request("POST", "/_matrix/client/v3/keys/upload", json={"device_keys": padded})
    assert await device.claim(device) == [None]


async def test_oversized_bodies_are_refused_in_bounded_memory(server, new_device):
    token, synapse = (await new_device()).account.access_token, psutil.Process(server.process.child.pid)
    many_devices = msgspec.msgpack.encode({"devices": [["a", "b"]] * 800_000})
    huge = secrets.token_bytes(1024) * 45_000
    before = synapse.memory_info().rss
    for _ in range(3):
        assert send(server, token, "POST", MODULE + "keys/claim", many_devices) == 400
        for endpoint in ("keys/upload", "federation/keys/claim"):
            assert send(server, token, "POST", MODULE + endpoint, huge) == 413
    assert synapse.memory_info().rss - before < len(huge)
