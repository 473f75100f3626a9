"""The compiled schemas must give the very events that nio's own checks give."""

import copy

import nio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import ValidationError
from nio.schemas import Schemas

from pqmatrix._nio.private.validation import quick_validation

CONTENTS = {
    "m.room.message": {"msgtype": "m.image", "body": "b", "url": "mxc://a/b", "info": {}},
    "m.room.encrypted": {
        "algorithm": "m.megolm.v1.aes-sha2",
        "ciphertext": "c",
        "session_id": "s",
        "sender_key": "k",
        "device_id": "d",
    },
    "m.room.create": {"creator": "@a:b", "m.federate": False, "room_version": "11"},
    "m.room.member": {"membership": "join", "displayname": "A"},
    "m.room.power_levels": {"ban": 1, "users": {"@a:b": 100}, "notifications": {"room": 1}},
    "m.room.join_rules": {"join_rule": "public"},
    "m.reaction": {"m.relates_to": {"rel_type": "m.annotation", "event_id": "$e", "key": "k"}},
}
DAMAGE = st.sampled_from([..., None, True, 1, 1.0, -1.5, "", "text", "@a:b\n", [], {}])


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def parse(body):
    def describe(event):
        return type(event), vars(event)

    try:
        response = nio.SyncResponse.from_dict(copy.deepcopy(body))
    except Exception as error:
        return type(error)
    if isinstance(response, nio.ErrorResponse):
        return type(response)
    return [describe(event) for room in response.rooms.join.values() for event in room.timeline.events]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.data(), st.sampled_from(sorted(CONTENTS)), DAMAGE)
def test_a_damaged_sync_parses_as_in_stock_nio(data, kind, damage):
    event = {
        "type": kind,
        "content": copy.deepcopy(CONTENTS[kind]),
        "event_id": "$e",
        "sender": "@a:b",
        "origin_server_ts": 1,
    }
    if kind not in ("m.room.message", "m.room.encrypted", "m.reaction"):
        event["state_key"] = "@a:b" if kind == "m.room.member" else ""
    body = {"next_batch": "t", "rooms": {"join": {"!r:b": {"timeline": {"events": [event], "limited": False}}}}}
    assert issubclass(parse(body)[0][0], nio.Event)
    spots = list(places(body))
    parent, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    if damage is ...:
        del parent[key]
    else:
        parent[key] = damage
    with quick_validation():
        quick = parse(body)
    assert quick == parse(body)


def test_every_schema_of_nios_refuses_as_nio_expects():
    for schema in vars(Schemas).values():
        if isinstance(schema, dict) and schema.get("type") == "object":
            with quick_validation(), pytest.raises(ValidationError):
                nio.responses.validate_json(None, schema)
