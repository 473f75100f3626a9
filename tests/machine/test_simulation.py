"""Random lives of a few devices on a faulty network. SIMULATION_STEPS and SIMULATION_SEED set the run."""

import logging
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from pqmatrix import Protection, Settings, Unreadable, VaultError
from pqmatrix._machine.http import RequestFailed, Response
from pqmatrix._machine.vault_record import Record
from pqmatrix._machine.wire import POLICY_FIELD, SIGNATURE_FIELD
from support.actors import Actor, ClassicalActor, Crash
from support.fake_server import FakeServer, copy_database
from support.world import DAY, HOUR, MINUTE, encryption

STEPS = int(os.environ.get("SIMULATION_STEPS", 3000))
STEPS_PER_LIFE = 100
USERS = ["@a:module.test", "@b:module.test", "@c:module.test", "@d:stock.test"]
CLASSICAL_USER = "@old:stock.test"
ROOMS = ["!preferred", "!required", "!authenticated"]
# Unfinished business is kept for 30 days, and settling takes up to 10.
LONGEST_LIFE = 18 * DAY
WEIGHTS = {
    "say": 30, "sync": 25, "join_or_leave": 8, "rekey": 3, "rotate_keys": 2, "tighten_policy": 0.6, "add_device": 1.5,
    "log_out": 0.5, "lose_mail": 5, "repeat_mail": 3, "shuffle_mail": 3, "delay_mail": 3, "lose_ciphertexts": 2,
    "roll_back_module": 1, "back_up": 2, "restore": 1, "pass_time": 5, "set_clock": 2, "hand_over": 1,
}  # fmt: skip
totals = Counter()


@dataclass
class Message:
    room_id: str
    event: dict
    sender: Actor
    must_read: set
    may_read: set
    is_required: bool

    @property
    def is_signed(self):
        return SIGNATURE_FIELD in self.event["content"]


class Life:
    def __init__(self, dice):
        self.dice, self.server = dice, FakeServer()
        self.start = self.server.now
        self.actors, self.gone, self.published = [], [], {}
        self.messages, self.backups, self.delayed = [], {}, []
        self.recovery_keys, self.whole_vaults, self.authenticated = {}, set(), {ROOMS[2]}
        self.module_backup = copy_database(self.server.module)
        self.classical = ClassicalActor(self.server, CLASSICAL_USER, "OLD")
        for room_id, mode in zip(ROOMS, (None, "required", "authenticated"), strict=True):
            self.server.add_event(room_id, USERS[0], "m.room.create", {}, "")
            content = encryption(mode, rotation_period_msgs=dice.choice([2, 5, 100]))["content"]
            self.server.add_event(room_id, USERS[0], "m.room.encryption", content, "")
            for user in dice.sample(USERS, 3):
                self.server.set_membership(room_id, user, "join")
        for user in [*USERS, USERS[0]]:
            self.add_device(user)

    def step(self):
        [name] = self.dice.choices(list(WEIGHTS), list(WEIGHTS.values()))
        totals["steps"] += 1
        getattr(self, name)()

    def anyone(self):
        return self.dice.choice(self.actors)

    def attempt(self, actor, action):
        """Run an action, perhaps with one mishap at a random request or store write."""
        mishap = self.dice.choice(
            [None] * 5 + ["refused", "unanswered", "crash before", "crash after", "crash in write", "overtaken"]
        )
        countdown = self.dice.randrange({"crash in write": 60, "overtaken": 12}.get(mishap, 6))

        def strikes(*kinds):
            nonlocal countdown
            if mishap not in kinds:
                return False
            countdown -= 1
            totals[mishap] += countdown == -1
            return countdown == -1

        def before(_):
            if strikes("crash before"):
                raise Crash
            return Response(503) if strikes("refused") else None

        def after(_):
            if strikes("crash after"):
                raise Crash
            if strikes("overtaken") and action != actor.sync:
                self.join_or_leave()
                actor.receive()
            return Response(0) if strikes("unanswered") else None

        def run_sql(sql, *parameters):
            if not sql.startswith("SELECT") and strikes("crash in write"):
                raise Crash
            return type(store).run(store, sql, *parameters)

        # A sync can overtake a flow at a pause too.
        actor.machine.context.takes_pauses = mishap == "overtaken"
        store = actor.machine.store
        hooks = actor.before_request, actor.after_request
        actor.before_request, actor.after_request, store.run = before, after, run_sql
        try:
            with suppress(RequestFailed):
                action()
        except Crash:
            actor.restart()
        finally:
            actor.before_request, actor.after_request = hooks
            del store.run
        if actor not in self.published and self.server.devices[actor.address].keys:
            self.published[actor] = self.server.position

    def sender(self):
        """A device that has synced since it started, and one of its rooms."""
        actor = self.anyone()
        if actor.applied is None:
            self.attempt(actor, actor.sync)
        rooms = [
            r
            for r in ROOMS
            if actor.applied and actor.user_id in self.server.members(r, actor.applied) & self.server.members(r)
        ]
        return actor, self.dice.choice(rooms) if rooms else None

    def say(self):
        actor, room_id = self.sender()

        def send():
            event = actor.say(room_id, str(len(self.messages)))
            # The sender's view is from somewhere between its last sync and now.
            moments = {actor.applied, *(p for p, _ in self.server.rooms[room_id] if p > actor.applied)}
            views = [self.server.members(room_id, moment) for moment in moments]
            known = {a for a in self.actors if self.published.get(a, float("inf")) <= actor.applied}
            must = {a for a in known if a.user_id in set.intersection(*views)}
            may = {a for a in [*self.actors, *self.gone, self.classical] if a.user_id in set.union(*views)}
            policy = self.server.state(room_id, actor.applied)["m.room.encryption", ""]["content"]
            self.messages.append(Message(room_id, event, actor, must, may | {actor}, POLICY_FIELD in policy))
            if policy.get(POLICY_FIELD, {}).get("mode") == "authenticated":
                assert self.messages[-1].is_signed

        if room_id:
            self.attempt(actor, send)

    def sync(self):
        self.attempt(actor := self.anyone(), actor.sync)

    def join_or_leave(self):
        room_id, user = self.dice.choice(ROOMS), self.dice.choice([*USERS, CLASSICAL_USER])
        self.server.set_membership(room_id, user, "leave" if user in self.server.members(room_id) else "join")

    def rekey(self):
        actor, room_id = self.sender()
        if room_id:
            self.attempt(actor, lambda: actor.run(actor.machine.rekey(room_id, ignore_unverified=True)))

    def rotate_keys(self):
        actor = self.anyone()
        self.attempt(actor, lambda: actor.run(actor.machine.publisher.replace_keys()))

    def tighten_policy(self):
        room_id = self.dice.choice(ROOMS[:2])
        mode = "authenticated" if room_id in self.authenticated else self.dice.choice(["required", "authenticated"])
        self.server.add_event(room_id, USERS[0], "m.room.encryption", encryption(mode)["content"], "")
        if mode == "authenticated":
            self.authenticated.add(room_id)

    def add_device(self, user=None):
        options = Settings(ratchet_messages=self.dice.choice([1, 3, 50]))
        actor = Actor(self.server, user or self.dice.choice(USERS), f"D{len(self.actors + self.gone)}", options)
        self.actors.append(actor)
        self.attempt(actor, actor.sync)
        return actor

    def open_vault(self, actor):
        vault, user = actor.machine.vault, actor.user_id
        if actor.run(vault.status()).exists:
            record = actor.run(vault.record())
            actor.run(vault.restore(record, record.unlock(user, self.recovery_keys[record.id])))
        else:
            record, master, recovery_key = Record.create(user, None)
            self.recovery_keys[record.id] = recovery_key
            self.whole_vaults.add(record.id)
            actor.run(vault.create(record, master))
        actor.run(actor.machine.vault.back_up())
        return record.id

    def hand_over(self):
        """A device backs its keys up, and a new one of the same user restores them."""
        if (old := self.anyone()).user_id.endswith(":stock.test"):
            return
        new = self.add_device(old.user_id)
        for actor in (old, new):
            with suppress(VaultError):
                self.attempt(actor, lambda actor=actor: self.open_vault(actor))
            vault_id = self.open_vault(actor)
        for message in self.messages:
            if any(reader.user_id == old.user_id for reader in message.may_read):
                message.may_read |= {old, new}
                before, after = self.fetch(old, message), self.fetch(new, message)
                if vault_id in self.whole_vaults and not isinstance(before, Unreadable) and self.is_acceptable(message):
                    assert not isinstance(after, Unreadable), after
                    assert after.content == before.content
                    assert after.protection in (before.protection, Protection.CLASSICAL)
                    totals["vault reads"] += 1

    def is_acceptable(self, message):
        """Once a room is authenticated, unsigned events that were not yet read are refused."""
        return message.is_signed or message.room_id not in self.authenticated

    def log_out(self):
        if len(self.actors) > 3:
            self.actors.remove(actor := self.anyone())
            self.gone.append(actor)
            self.server.log_out(actor.address)
            self.excuse(actor, 0)

    def excuse(self, sender, since):
        """A key that was lost on its way cannot be had again from a sender who no longer has it."""
        for message in self.messages:
            if message.sender is sender and int(message.event["event_id"][1:]) > since:
                message.must_read = set()

    def mail(self):
        queues = [queue for actor in self.actors if (queue := self.server.devices[actor.address].queue)]
        return self.dice.choice(queues) if queues else []

    def lose_mail(self):
        if queue := self.mail():
            queue.pop(self.dice.randrange(len(queue)))
            totals["lost"] += 1

    def repeat_mail(self):
        if queue := self.mail():
            event = self.dice.choice(queue)
            queue.append(event)
            self.delayed.append((self.address_of(queue), event))

    def shuffle_mail(self):
        self.dice.shuffle(self.mail())

    def delay_mail(self):
        if self.delayed and self.dice.random() < 0.5:
            self.release(*self.delayed.pop(0))
        elif queue := self.mail():
            self.delayed.append((self.address_of(queue), queue.pop(0)))

    def address_of(self, queue):
        return next(address for address, device in self.server.devices.items() if device.queue is queue)

    def release(self, address, event):
        if address in self.server.devices:
            self.server.devices[address].queue.append(event)

    def lose_ciphertexts(self):
        damage = self.dice.choice(
            ["DELETE FROM pqmatrix_ciphertexts", "UPDATE pqmatrix_ciphertexts SET header = x'90'"]
        )
        self.server.module.execute(damage)

    def roll_back_module(self):
        backup, self.module_backup = self.module_backup, copy_database(self.server.module)
        self.server.restore_module(backup)
        self.whole_vaults.clear()

    def back_up(self):
        actor = self.anyone()
        self.backups[actor] = actor.back_up()

    def restore(self):
        if candidates := [actor for actor in self.actors if actor in self.backups]:
            (actor := self.dice.choice(candidates)).restore(self.backups[actor])
            self.excuse(actor, self.backups[actor][2])
            totals["restored"] += 1

    def pass_time(self):
        jump = self.dice.choice([20, MINUTE, HOUR, DAY, 8 * DAY])
        if self.server.now + jump - self.start < LONGEST_LIFE:
            self.server.now += jump

    def set_clock(self):
        self.anyone().skew = self.dice.choice([0, 0, 5 * MINUTE, -5 * MINUTE, 12 * HOUR, -12 * HOUR])

    def unread(self):
        """A sync leaves out the timeline of a room that the user has left, so a leaver reads by fetching."""
        missing = []
        for message in filter(self.is_acceptable, self.messages):
            for actor in message.must_read.intersection(self.actors):
                if not actor.reads[message.event["event_id"]]:
                    own = [e for _, e in self.server.rooms[message.room_id] if e.get("state_key") == actor.user_id]
                    has_left = any(event["content"]["membership"] == "leave" for event in own)
                    if has_left and message.is_signed and not actor.machine.rooms.get(message.room_id).is_authenticated:
                        continue  # It left before it ever saw the policy, so it may never have attested its prekeys.
                    if not has_left or isinstance(self.fetch(actor, message), Unreadable):
                        missing.append((actor.address, message.sender.address, message.event["event_id"]))
        return missing

    def fetch(self, actor, message):
        return actor.machine.timeline.decrypt(message.room_id, message.event)

    def settle(self):
        for late in self.delayed:
            self.release(*late)
        for wait in (0, 20, MINUTE, 5 * MINUTE, HOUR, 3 * HOUR, DAY, 3 * DAY, 3 * DAY):
            self.server.now += wait
            for actor in self.actors * 3:
                actor.sync()
            if not self.unread():
                break
        assert not self.unread()

    def check(self):
        # Everyone asks for every key, entitled or not.
        for actor in self.actors:
            for message in self.messages:
                if actor not in message.may_read:
                    actor.machine.timeline.request_key(message.room_id, message.event)
        for actor in [*self.actors * 3, self.classical]:
            actor.sync()
        for number, message in enumerate(self.messages):
            is_exposed = message.event["content"]["session_id"] in self.classical.keys
            if self.classical.can_read(message.event):
                assert self.classical in message.may_read and not message.is_required
            for actor in self.actors + self.gone:
                assert actor.reads[message.event["event_id"]] <= 1
                if not isinstance(result := self.fetch(actor, message), Unreadable):
                    assert actor in message.may_read
                    assert result.content == {"body": str(number)}
                    assert result.in_authenticated_room >= message.is_signed
                    assert message.is_signed or message.room_id != ROOMS[2]
                    totals["signed reads"] += message.is_signed
                    if result.protection is Protection.POST_QUANTUM:
                        assert not is_exposed
                    else:
                        assert self.classical in message.may_read and not message.is_required
                    totals[f"{result.protection.value} reads"] += 1
        assert {to for _, to, kind in self.server.to_device_log if kind == "m.room.encrypted"} <= {
            self.classical.address
        }
        totals["messages"] += len(self.messages)


def live(life_seed):
    life = Life(random.Random(life_seed))
    for _ in range(STEPS_PER_LIFE):
        life.step()
    life.settle()
    life.check()


@pytest.mark.timeout(300 + STEPS // 10)
def test_everyone_entitled_reads_once_nobody_else_can_and_no_label_is_too_high(caplog):
    caplog.set_level(logging.CRITICAL, "pqmatrix")

    @seed(int(os.environ.get("SIMULATION_SEED", 1)))
    @settings(
        max_examples=STEPS // STEPS_PER_LIFE,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**64))
    def lives(life_seed):
        live(life_seed)

    lives()
    print(dict(totals))
    assert totals["steps"] >= STEPS
    assert all(totals[name] for name in ("post-quantum reads", "classical reads", "lost", "restored", "crash in write"))
    assert totals["signed reads"] and totals["vault reads"]
