"""What a hostile server does without a quantum computer. It has the secrets only of devices that it made up."""

from contextlib import suppress

from unpaddedbase64 import decode_base64, encode_base64

from pqmatrix._machine.base import wire
from pqmatrix._machine.base.attempt import Attempt
from pqmatrix._machine.base.flows import RequestFailed
from pqmatrix._machine.base.policy import Floor
from pqmatrix._machine.pairwise.olm import OlmMessage
from simulation.application import ENCRYPTION, Application
from support.actors import ClassicalActor
from support.world import encryption

ML_KEM_1024 = 3
# An exported Megolm key is a version, an index, the ratchet and the session id. A signed one goes on after that.
_EXPORT_VERSION, _EXPORT_LENGTH = b"\1", 165


class Hostile:
    def __init__(self, life):
        self._life, self._dice, self._totals = life, life.dice, life.totals
        self._network, self._oracle = life.network, life.oracle
        self._forgers = {}  # a real machine in each user's name

    def _new_address(self, user_id):
        self._oracle.invented.add(address := (user_id, f"FAKE{len(self._oracle.invented)}"))
        return address

    def forger(self, user_id):
        if user_id not in self._forgers:
            address, is_listed = self._new_address(user_id), self._dice.random() < 0.5
            if not is_listed:
                self._network.home(user_id).unlisted.add(address)
            self._forgers[user_id] = Application(self._network, self._oracle, *address)
            self._forgers[user_id].sync()
            self._totals["listed forgers" if is_listed else "unlisted forgers"] += 1
        return self._forgers[user_id]

    def invent_classical_device(self):
        address = self._new_address(self._life.anyone().user_id)
        self._oracle.classical.add(address)
        self._life.classical.append(ClassicalActor(self._network.home(address[0]), *address))

    def forge_message(self, forger=None):
        """A made-up device speaks in a user's name. It may be read, but as verified only if it was really signed."""
        forger = forger or self.forger(self._life.anyone().user_id)
        forger.sync()
        if rooms := self._life.rooms_of(forger):
            with suppress(RequestFailed):
                self._life.send(forger, self._dice.choice(rooms), readers=[])
                self._totals["forged messages"] += 1

    def _recent(self, messages):
        honest = [message for message in messages if message.sender.address not in self._oracle.invented]
        return self._dice.choice(honest[-3:]) if honest else None

    def relabel_key(self):
        """Send a classical session's key on from a made-up device of its sender, declared post-quantum."""
        self._life.say("!preferred")
        known = {}
        for device in self._life.classical:
            device.sync()
            known |= device.session_keys
        if message := self._recent(m for m in self._oracle.messages.values() if m.session_id in known):
            self._oracle.leaks[message.session_id] |= message.members
            key = _EXPORT_VERSION + decode_base64(known[message.session_id])[1:_EXPORT_LENGTH]
            self._totals["relabelled keys"] += self._send_key(self.forger(message.sender.user_id), message, key)

    def claim_session(self):
        """Send a random ratchet under a real session's id."""
        if message := self._recent(self._oracle.messages.values()):
            key = _EXPORT_VERSION + bytes(4) + self._dice.randbytes(128) + decode_base64(message.session_id)
            forger = self.forger(self._dice.choice([message.sender, self._life.anyone()]).user_id)
            self._totals["false claims"] += self._send_key(forger, message, key, by_olm=self._dice.random() < 0.3)

    def _send_key(self, forger, message, exported, *, by_olm=False):
        """To some readers, ahead of the mail that they have waiting. Returns how many got it."""
        parts, reached = forger.parts, 0
        key = forger.tap.import_key(encode_base64(exported))
        readers = [actor for actor in self._life.actors if actor.user_id in message.members]
        parts.device_lists.mark_stale([reader.user_id for reader in readers])
        forger.run(parts.device_lists.refresh([reader.user_id for reader in readers]))
        for reader in self._dice.sample(readers, min(3, len(readers))):
            queue = reader.server.devices[reader.address].queue
            waiting = len(queue)
            for device in parts.store.devices.at(*reader.address):
                forger.run((self._by_olm if by_olm else self._by_channel)(parts, device, message.room_id, key))
            forger.run(parts.queue.flush(Attempt()))
            reached += len(queue) > waiting
            queue[:] = queue[waiting:] + queue[:waiting]
        return reached

    def _by_channel(self, parts, device, room_id, key):
        keyring, is_declared = parts.context.keyring, self._dice.random() < 0.5
        yield from parts.channels.open_missing([device], Floor(), Attempt())
        for _, prekey in (yield from parts.channels._peer_keys.for_wraps([device], Floor(), Attempt())):
            epoch = parts.epochs.draw(room_id, ML_KEM_1024, b"")
            [wrap] = keyring.wrap(epoch.secret, [(device.descriptor, prekey.encoded)])
            sealed = keyring.seal(epoch.secret, room_id, key.blob, key.index)
            payload = wire.RoomKey(room_id, epoch.id, sealed, True, epoch.grant(wrap), declared=is_declared)
            parts.channels.send([(device, payload)], Floor())

    def _by_olm(self, parts, device, room_id, key):
        me, device = parts.context.me, device._replace(pq_identity="")
        content = {"algorithm": wire.MEGOLM, "room_id": room_id, "session_id": key.session_id, "session_key": ""}
        content |= {"sender_key": me.curve25519, "sender_claimed_ed25519_key": me.ed25519}
        yield from parts.olm.open_missing([device], Attempt())
        blob = parts.context.keyring.advance_key(key.blob, key.index)
        parts.olm.send([OlmMessage(device, "m.forwarded_room_key", content, blob)])

    def replay_event(self):
        """Under a new id, a new date or both, and sometimes in another room."""
        if not self._oracle.messages:
            return
        message = self._dice.choice(list(self._oracle.messages.values()))
        self._network.now += 0.01
        new_id = {"event_id": next(self._network.event_ids)}
        new_date = {"origin_server_ts": int(self._network.now * 1000)}
        event = message.event | self._dice.choice([new_id, new_date, new_id | new_date])
        room_id = self._dice.choice([message.room_id] * 6 + self._life.rooms)
        if room_id == message.room_id:
            message.replays.append(event)
        self._dice.choice(self._network.servers).append(room_id, event)
        self._totals["replayed events"] += 1

    def keep_old_keys(self, actor=None):
        """Go on serving a device's present rotating key and attestation, or stop doing so."""
        actor = actor or self._life.anyone()
        server = actor.server
        self._oracle.with_old_keys.add(actor.address)
        if server.old_keys.pop(actor.address, None) is None:
            fallback = server.devices[actor.address].fallback
            server.old_keys[actor.address] = {k: v for k, v in fallback.items() if k != wire.CERTIFICATE_ALGORITHM}

    def drop_membership(self):
        """One device never gets to see that somebody came or went."""
        actor = self._life.anyone()
        if (event := self._life.join_or_leave())["state_key"] != actor.user_id:
            actor.server.hidden[actor.address].add(event["event_id"])

    def drop_policy(self):
        """Hide a room's policy from one device from now on, or show a whole server a looser one."""
        actor, room_id = self._life.anyone(), self._dice.choice(self._life.rooms)
        server = actor.server
        self._oracle.tampered_rooms.add(room_id)
        policies = [event for _, event in server.rooms[room_id] if event["type"] == ENCRYPTION]
        if self._dice.random() < 0.5:
            server.hidden[actor.address].update(event["event_id"] for event in policies)
        else:
            content = self._dice.choice([{}, encryption()["content"]])
            server.append(room_id, policies[-1] | {"content": content, "event_id": next(self._network.event_ids)})

    def ask_for_keys(self):
        """Each made-up device asks for the key of every session."""
        sessions = {message.session_id: message for message in self._oracle.messages.values()}
        for forger in self._forgers.values():
            for message in sessions.values():
                forger.run(forger.machine.key_requests.ask(message.room_id, message.event))
            forger.run(forger.machine.upkeep())

    def relent(self):
        for server in self._network.servers:
            server.old_keys.clear()
