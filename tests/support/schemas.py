"""Checks traffic against `schemas/`."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry, Resource
from unpaddedbase64 import encode_base64

ROOT = Path(__file__).parents[2] / "schemas"
MODULE = "/_matrix/org.pqmatrix/v1/"
REGISTRY = Registry().with_resources(
    (path.as_uri(), Resource.from_contents(json.loads(path.read_bytes()))) for path in ROOT.rglob("*.json")
)


def as_json(value):
    if isinstance(value, bytes):
        return encode_base64(value)
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, list | tuple) else value


@cache
def _validator(name, part):
    uri = (ROOT / f"{name}.json").as_uri() + (f"#/$defs/{part}" if part else "")
    return Draft202012Validator({"$ref": uri}, registry=REGISTRY)


def validate(value, name, part=None):
    _validator(name, part).validate(as_json(value))
    return name


def validate_exchange(exchange):
    """Returns the names of the schemas that applied."""
    path, request, used = exchange.path, exchange.request, set()
    if path.startswith(MODULE):
        name = "module/" + path.removeprefix(MODULE).replace("/", "_")
        if exchange.method == "POST":
            used.add(validate(request, name, "request"))
        if exchange.status == 200:
            used.add(validate(exchange.response, name, "response"))
        elif exchange.status != 404:
            used.add(validate(exchange.response, "module/error"))
    elif path.endswith("/keys/upload"):
        if "device_keys" in request:
            used.add(validate(request["device_keys"], "events/device_keys"))
        used.update(
            validate(request.get(field, {}), "events/stock_keys") for field in ("one_time_keys", "fallback_keys")
        )
    elif exchange.to_device_type in ("org.pqmatrix.v1", "m.room_key.withheld"):
        used.update(validate(content, f"events/{exchange.to_device_type}") for _, _, content in exchange.to_device)
    elif exchange.method == "PUT" and "/account_data/org.pqmatrix." in path:
        used.add(validate(request, "events/" + path.rpartition("/")[2]))
    elif exchange.method == "PUT":
        for kind in ("/send/m.room.encrypted", "/state/m.room.encryption"):
            if kind in path:
                used.add(validate(request, "events/" + kind.rpartition("/")[2]))
    return used
