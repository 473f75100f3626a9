"""The workload file, and the plan that it gives."""

import codecs
import json
from collections import Counter

import msgspec
import pytest
import yaml

from pqmatrix_loadtest.load.accounts import read_communities
from pqmatrix_loadtest.load.files import DEFAULT_WORKLOAD
from pqmatrix_loadtest.load.plan import Plan
from pqmatrix_loadtest.load.population import community_sizes, default_active, device_counts
from pqmatrix_loadtest.load.workload import LoadError, Workload, read_workload
from support import schemas

DEFAULT = read_workload()


def plan_for(people, community=0, **changes):
    workload = msgspec.structs.replace(DEFAULT, **changes)
    owners = [person for person, count in enumerate(device_counts(people, workload)) for _ in range(count)]
    return Plan(workload, community, owners)


def messages_of(ticks):
    return [message for tick in ticks for turn in tick.turns.values() for message in turn]


def test_the_schema_matches_the_reader_and_the_default_file():
    schemas.validate(yaml.safe_load(DEFAULT_WORKLOAD.read_bytes()), "workload")
    published = json.loads((schemas.ROOT / "workload.json").read_bytes())
    assert published["properties"] == msgspec.json.schema(Workload)["$defs"]["Workload"]["properties"]


@pytest.mark.parametrize(
    "saved",
    [
        b"rooms_per_user: 10\r\nkem: ML-KEM-768\r\n",
        codecs.BOM_UTF8 + b"rooms_per_user: 10\nkem: ML-KEM-768",
        "rooms_per_user: 10\nkem: ML-KEM-768".encode("utf-16"),
        b"Rooms_Per_User: '10'\nKEM: \"ml-kem-768\"",
        b"---\nrooms_per_user: 1e1  # ten\n\nkem: ML-KEM-768\n",
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "workload.yaml").write_bytes(saved)
    assert read_workload(path) == msgspec.structs.replace(DEFAULT, rooms_per_user=10, kem="ML-KEM-768")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\nroom_per_user: 3", "line 2: unknown setting room_per_user; did you mean rooms_per_user"),
        ("seed: 1\nSeed: 2", "line 2: seed is set twice"),
        ("sampled_share: 0", "> 0.0.*sampled_share"),
        ("one_to_one_room_share: 71.5", "<= 1.0.*one_to_one_room_share"),
        ("offline_share: 0,2", "offline_share"),
        ("offline_share: nan", "offline_share"),
        ("community_size: 010", "community_size"),
        ("steady_weeks: 1.5", "steady_weeks"),
        ("seed:", "seed takes one value"),
        ("kem: RSA", "kem must be one of"),
        ("received_per_user_day: 5", "at least sent_per_user_day"),
        ("seed = 1", "name: value"),
        ("seed: [", "line 1"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "workload.yaml").write_text(text)
    with pytest.raises(LoadError, match=cause):
        read_workload(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{}", "JSON list"), ('[["@a:x", "A", "t"]]', "two users"), ('[["@a:x", "A", "t"], ["@a:x", "A", "u"]]', "twice")],
)
def test_bad_accounts_are_refused(tmp_path, text, cause):
    (path := tmp_path / "accounts.json").write_text(text)
    with pytest.raises(LoadError, match=cause):
        read_communities(path, DEFAULT)


@pytest.mark.parametrize("people", [DEFAULT.community_size, 200])
def test_the_plan_meets_the_study(people):
    plan, days = plan_for(people), 7
    sizes = Counter(map(len, plan.rooms))
    assert sizes[2] / sizes.total() == pytest.approx(0.715, abs=0.03)
    assert max(sizes) == people
    ticks = [plan.tick() for _ in range(days * DEFAULT.ticks_per_day)]
    messages = messages_of(ticks)
    assert len(messages) / people / days == pytest.approx(38, rel=0.01)
    assert sum(m.recipients for m in messages) / people / days == pytest.approx(107, rel=0.02)
    assert sum(len(m.text.split()) for m in messages) / len(messages) == pytest.approx(6, rel=0.05)
    assert sum(m.is_sampled for m in messages) == pytest.approx(len(messages) * DEFAULT.sampled_share, abs=1)
    assert {change.joins for tick in ticks for change in tick.changes} == {False, True}
    assert len({frozenset(tick.turns) for tick in ticks}) > 1


def test_the_seed_and_not_the_sampled_share_decides_what_is_said():
    def said(**changes):
        plan = plan_for(12, **changes)
        return [message[:4] for message in messages_of([plan.tick() for _ in range(6)])]

    assert said() == said(sampled_share=1) != said(seed=2)


@pytest.mark.parametrize("people", [2, 3, 30])
@pytest.mark.parametrize(
    "changes",
    [
        {"one_to_one_room_share": 0},
        {"one_to_one_room_share": 1},
        {"rooms_per_user": 1, "max_rooms_per_user": 1},
        {"devices_per_user": 1, "offline_share": 0.9, "joins_and_leaves_per_user_week": 100},
    ],
)
def test_extreme_workloads_give_a_plan(people, changes):
    plan = plan_for(people, **changes)
    assert all(message.readers for message in messages_of([plan.tick() for _ in range(14)]))
    assert max(Counter(p for room in plan.rooms for p in room).values()) <= changes.get("max_rooms_per_user", 100)


def test_active_users_grow_slowly_and_all_have_a_community():
    assert [default_active(users, DEFAULT) for users in (2, 50, 100, 1000, 10_000)] == [2, 12, 12, 24, 36]
    assert community_sizes(25, DEFAULT) == [13, 12]
