"""One life: random acts, then a quiet time in which everything must arrive, then the last checks."""

import random

from pqmatrix import Settings
from pqmatrix._machine.base.policy import PolicyError
from simulation.application import ENCRYPTION, FILTERS, Application
from simulation.hostile import Hostile
from simulation.ledger import Ledger
from simulation.mishaps import Mishap
from simulation.oracle import ALL_READ, ONLY_MEMBERS, Oracle
from simulation.people import People
from simulation.post import Post
from simulation.servers import Network
from simulation.thief import Theft
from simulation.vaults import Vaults
from support.actors import ClassicalActor
from support.world import DAY, HOUR, MINUTE, encryption

STEPS_PER_LIFE = 200
USERS = ["@a:module.test", "@b:module.test", "@c:module.test", "@d:stock.test", "@e:stock.test"]
CLASSICAL_USER = "@old:stock.test"
# Unfinished business is kept for 30 days, and settling takes up to 10.
LONGEST_LIFE = 18 * DAY
SKEWS = [0, 0, *(sign * span for span in (5 * MINUTE, 15 * MINUTE, 12 * HOUR, 30 * DAY) for sign in (1, -1))]

# The weight of each act. A life mutes some themes and stresses others, so that rare acts meet.
EVERYDAY = {
    "say": 32, "sync": 25, "join_or_leave": 8, "rekey": 2, "rotate_keys": 1, "tighten_policy": 0.4, "add_device": 0.7,
    "log_out": 0.5, "pass_time": 4, "compare_fingerprints": 2, "vaults.hand_over": 0.5,
}  # fmt: skip
THEMES = [
    {"post.lose_mail": 4, "post.repeat_mail": 2, "post.shuffle_mail": 2, "post.delay_mail": 2},
    {"post.lose_ciphertexts": 1.5, "post.roll_back_module": 0.7, "back_up": 1.5, "restore": 1},
    {"change_filter": 2, "restart": 3},
    {"split_or_heal": 2.5},
    {"set_clock": 2},
    {"steal": 1, "recover": 3},
    {"hostile.relabel_key": 1, "hostile.claim_session": 1, "hostile.forge_message": 0.5},
    {"hostile.invent_classical_device": 0.3, "hostile.replay_event": 1.5, "hostile.keep_old_keys": 0.7},
    {"hostile.drop_membership": 0.7, "hostile.drop_policy": 0.5},
    {
        "people.sign_device": 2,
        "people.verify": 3,
        "people.look_up": 1,
        "people.revoke": 0.3,
        "people.forge_signature": 0.6,
    },
    {"people.replace_identity": 0.3, "people.swap_identity": 0.5, "people.accept_change": 2},
    {"people.invite_with_history": 2},
]
ACTS = [act for weights in (EVERYDAY, *THEMES) for act in weights]


class Life:
    def __init__(self, seed, totals):
        self.dice, self.totals = random.Random(seed), totals
        self.weights = dict(EVERYDAY)
        for theme in THEMES:
            stress = self.dice.choice([0, 1, 1, 2])
            self.weights |= {act: weight * stress for act, weight in theme.items()}
        # In half of the lives, each device runs its flows in a random order.
        self._order = random.Random(seed) if seed % 2 else None
        self.network = Network(Ledger(), totals)
        self.oracle, self.start = Oracle(self.network), self.network.now
        self.post, self.vaults, self.hostile = Post(self), Vaults(self), Hostile(self)
        self.people = People(self)
        self.actors, self.gone, self.thefts, self.backups = [], [], [], {}
        # The hostile server runs all of these.
        self.classical = [ClassicalActor(self.network.home(CLASSICAL_USER), CLASSICAL_USER, "OLD")]
        self.oracle.classical.add(self.classical[0].address)
        self.rooms, self.authenticated = ["!preferred", "!required", "!authenticated"], {"!authenticated"}
        for room_id, mode in zip(self.rooms, (None, "required", "authenticated"), strict=True):
            self.network.home(USERS[0]).add_event(room_id, USERS[0], "m.room.create", {}, "")
            self.set_policy(room_id, encryption(mode, rotation_period_msgs=self.dice.choice([2, 5, 100])))
            for user in self.dice.sample([*USERS, CLASSICAL_USER], 4):
                self.join_or_leave(room_id, user)
        for user in [*USERS, USERS[0]]:
            self.add_device(user)
        for actor in self.dice.sample(self.actors, 3 * bool(self.weights["people.sign_device"])):
            self.people.sign_device(actor)

    def live(self):
        for _ in range(STEPS_PER_LIFE):
            [name] = self.dice.choices(list(self.weights), list(self.weights.values()))
            self.totals.update(["steps", name])
            part, _, act = name.rpartition(".")
            getattr(getattr(self, part) if part else self, act)()
        self.settle()
        self.pry()
        self.oracle.check_keys(self.thefts)
        self.totals["messages"] += len(self.oracle.messages)

    def anyone(self):
        return self.dice.choice(self.actors)

    def attempt(self, actor, action):
        """Run an action, perhaps with a mishap. Returns whether it came to its end."""

        def overtake():
            self.join_or_leave()
            actor.receive()

        return Mishap(self.dice, self.totals, actor, None if action == actor.sync else overtake).befall(action)

    def rooms_of(self, actor):
        """An application sends only once it has synced."""
        if actor.synced_at is None:
            self.attempt(actor, actor.sync)
        return [room for room in self.rooms if actor.synced_at and actor.user_id in actor.server.members(room)]

    def say(self, room_id=None):
        actor = self.anyone()
        if self.dice.random() < 0.3:
            self.attempt(actor, actor.sync)
        if rooms := [room for room in self.rooms_of(actor) if room_id in (room, None)]:
            self.attempt(actor, lambda: self.send(actor, self.dice.choice(rooms), self.actors))

    def send(self, actor, room_id, readers):
        body, synced_at = str(len(self.oracle.messages)), actor.synced_at
        thefts = [theft for theft in self.thefts if theft.is_known_to(actor, room_id)]
        known, decisions = [], (dict(actor.record.pins), set(actor.record.revoked))

        def note_what_it_knows():
            """A sync that overtakes the send binds it until it encrypts, unless that sync hid something or was old."""
            known[:] = max(synced_at, actor.fully_synced_at), actor.record.modes[room_id]

        actor.tap.before_encrypting = note_what_it_knows
        flow = actor.machine.encrypt(room_id, "m.room.message", {"body": body}, ignore_unverified=True)
        kind, content, _ = actor.run(flow)
        if actor.user_id not in actor.server.members(room_id):
            return  # It has left meanwhile, so the server refuses the event.
        if kind == "m.room.encrypted":
            event = actor.server.add_event(room_id, actor.user_id, kind, content)
            message = self.oracle.note_message(actor, room_id, event, body, *known, readers, thefts)
            message.pins, message.revoked = decisions
            self.oracle.check_reasons(message, self.actors)
        else:
            self.oracle.note_plaintext(actor, room_id, max(synced_at, actor.fully_synced_at))

    def sync(self):
        self.attempt(actor := self.anyone(), actor.sync)

    def join_or_leave(self, room_id=None, user=None):
        room_id, user = room_id or self.dice.choice(self.rooms), user or self.dice.choice([*USERS, CLASSICAL_USER])
        server = self.network.home(user)
        content = {"membership": "leave" if user in server.members(room_id) else "join"}
        return server.add_event(room_id, user, "m.room.member", content, user)

    def rekey(self):
        if rooms := self.rooms_of(actor := self.anyone()):
            self.rekey_room(actor, self.dice.choice(rooms))

    def rekey_room(self, actor, room_id):
        try:
            return self.attempt(actor, lambda: actor.run(actor.machine.rooms.rekey(room_id, ignore_unverified=True)))
        except PolicyError:
            self.oracle.note_plaintext(actor, room_id, actor.synced_at)
            return False

    def rotate_keys(self, actor=None):
        actor = actor or self.anyone()
        return self.attempt(actor, lambda: actor.run(actor.machine.own_keys.replace()))

    def set_policy(self, room_id, event):
        self.network.home(USERS[0]).add_event(room_id, USERS[0], ENCRYPTION, event["content"], "")

    def tighten_policy(self):
        room_id = self.dice.choice(self.rooms[:2])
        mode = "authenticated" if room_id in self.authenticated else self.dice.choice(["required", "authenticated"])
        self.set_policy(room_id, encryption(mode))
        if mode == "authenticated":
            self.authenticated.add(room_id)

    def add_device(self, user=None):
        trust = self.dice.choice(["devices"] * 4 + ["cross-signed", "verified"] * bool(self.weights["people.verify"]))
        settings = Settings(ratchet_messages=self.dice.choice([1, 3, 50]), trust=trust)
        address = (user or self.dice.choice(USERS), f"D{len(self.actors + self.gone)}")
        skew = self.dice.choice(SKEWS) if self.weights["set_clock"] and self.dice.random() < 0.3 else 0
        self.actors.append(actor := Application(self.network, self.oracle, *address, settings, skew, self._order))
        self.totals["wrong clocks at first start"] += bool(skew)
        if self.weights["change_filter"]:
            self.change_filter(actor)
        self.attempt(actor, actor.sync)
        return actor

    def log_out(self):
        if len(self.actors) > 3:
            self.lose(actor := self.anyone())
            actor.server.log_out(actor.address)

    def lose(self, actor):
        self.actors.remove(actor)
        self.gone.append(actor)
        self.excuse(actor, 0)

    def excuse(self, sender, first_message):
        """A key that was lost on its way cannot be had again from a sender who no longer has it."""
        for message in list(self.oracle.messages.values())[first_message:]:
            if message.sender is sender:
                message.must_read = set()

    def compare_fingerprints(self):
        actor, peer = self.anyone(), self.anyone()
        devices = actor.machine.devices
        for device in devices.known(peer.user_id):
            if device.device_id == peer.address[1] and device.is_listed:
                devices.verify_fingerprint(device, peer.machine.devices.fingerprint())
                actor.compared.add(peer.address)

    def change_filter(self, actor=None):
        actor = actor or self.anyone()
        actor.use_filter(self.dice.choice([None, None, *FILTERS]), by_id=self.dice.random() < 0.5)
        actor.stores_token = self.dice.random() < 0.5

    def restart(self):
        self.anyone().restart()

    def back_up(self):
        actor = self.anyone()
        self.backups[actor] = (actor.back_up(), len(self.oracle.messages))

    def restore(self):
        if candidates := [actor for actor in self.actors if actor in self.backups]:
            backup, messages = self.backups[actor := self.dice.choice(candidates)]
            actor.restore(backup)
            self.people.forget(actor)
            self.excuse(actor, messages)
            # An old copy of the victim's store does not know which keys were stolen, or withdrawn.
            self.thefts = [theft for theft in self.thefts if theft.victim is not actor]
            self.totals["restored stores"] += 1

    def pass_time(self):
        jump = self.dice.choice([20, MINUTE, HOUR, DAY, 8 * DAY])
        if self.network.now + jump - self.start < LONGEST_LIFE:
            self.network.now += jump

    def set_clock(self):
        actor = self.anyone()
        actor.skew = self.dice.choice(SKEWS)
        actor.skews.add(actor.skew)

    def split_or_heal(self):
        if self.network.is_split:
            self.network.heal(self.dice.choice([None, self.dice]))
        else:
            self.network.is_split, self.network.keeps_device_lists = True, self.dice.random() < 0.5

    def steal(self):
        self.thefts.append(Theft(victim := self.anyone(), self.network.ledger))
        if self.dice.random() < 0.5:
            self.hostile.keep_old_keys(victim)

    def recover(self):
        """The latest victim replaces its keys, and rekeys the rooms that it has not rekeyed since."""
        if not (self.thefts and self.thefts[-1].victim in self.actors):
            self.steal()
            return
        theft = self.thefts[-1]
        if theft.has_rotated or self.rotate_keys(theft.victim):
            theft.note_rotation()
            for room_id in self.rooms_of(theft.victim):
                is_due = room_id not in theft.rekeyed and theft.victim.synced_at
                if is_due and self.rekey_room(theft.victim, room_id):
                    theft.rekeyed.add(room_id)

    def settle(self):
        self.network.heal()
        self.hostile.relent()
        self.post.release_all()
        for wait in (0, 20, MINUTE, 5 * MINUTE, HOUR, 3 * HOUR, DAY, 3 * DAY, 3 * DAY):
            self.network.now += wait
            for actor in self.actors * 3:
                actor.sync()
                actor.finish_jobs()
            if not (unread := self.oracle.unread(self.actors)):
                break
        self.oracle.require(not unread, ALL_READ, *unread[:3])

    def pry(self):
        """Everyone asks for the keys that it has no right to, and then tries to read everything."""
        messages = self.oracle.messages.values()
        for actor in self.actors:
            for message in messages:
                if actor.user_id not in message.members:
                    actor.run(actor.machine.key_requests.ask(message.room_id, message.event))
        self.hostile.ask_for_keys()
        for actor in self.actors * 2:
            actor.sync()
            actor.finish_jobs()
        for device in self.classical:
            device.sync()
        for message in messages:
            for actor in self.actors + self.gone:
                for event in (message.event, *message.replays):
                    actor.read_history(message.room_id, event)
            for device in self.classical:
                if device.can_read(message.event):
                    self.oracle.require(device.user_id in message.members, ONLY_MEMBERS, device.address, message)
