"""What people do with their identities and their history, and what an attacker does about that."""

from contextlib import suppress

from pqmatrix import CrossSigningError, IdentityState, VaultError, new_recovery_key
from pqmatrix._machine.base import wire
from pqmatrix._machine.base.policy import PolicyError
from simulation.accounts import signature
from simulation.oracle import OWN_IDENTITY, REACH
from simulation.syncs import MEMBER


class People:
    def __init__(self, life):
        self._life, self._dice, self._totals = life, life.dice, life.totals
        self._network, self._accounts, self._oracle = life.network, life.network.accounts, life.oracle
        # Each user's recovery key, while it is known to work, and the devices that are signed and certified under it.
        self._keys, self._complete = {}, set()
        # For each revoked device, the device that publishes that, and under which master key.
        self._revocations = {}

    def forget(self, actor):
        """Its store has gone back in time."""
        self._complete.discard(actor)

    def sign_device(self, actor=None, *, replace=False):
        """Without the module there is no vault, so those users can set up without meeting `vaults.py`."""
        actor = actor or self._life.anyone()
        user_id, own_keys, made = actor.user_id, actor.machine.own_keys, []
        key = None if replace else self._keys.get(user_id)
        replace = key is None and bool(self._accounts.keys[user_id])
        if key is None:
            self._keys.pop(user_id, None)
            self._complete -= {other for other in self._complete if other.user_id == user_id}
        if actor.server.name == "stock.test":
            key = key or new_recovery_key()
            flow = own_keys.set_up(key, None, "password", replace=replace)
        else:
            flow = own_keys.cross_sign(key, "password", renew=False, replace=replace)
        actor.holds_own_keys = True
        with suppress(CrossSigningError, VaultError):
            if self._life.attempt(actor, lambda: made.append(actor.run(flow))) and (key := made[0] or key):
                self._keys[user_id] = key
                self._totals["replaced identities"] += replace
                if actor.parts.store.state.certificate and not actor.parts.store.state.announcement_due:
                    self._complete.add(actor)

    def replace_identity(self):
        self.sign_device(replace=True)

    def _honest_view(self, user_id):
        return not (self._network.is_split or user_id in self._accounts.swapped)

    def look_up(self, actor=None, user_id=None):
        """The application looks at a person's identity, and so learns what is pinned."""
        actor, user_id = actor or self._life.anyone(), user_id or self._life.anyone().user_id
        actor.finish_jobs()
        identity = actor.run(actor.machine.people.identity(user_id))
        master = actor.machine.people.master_key(user_id)
        self._totals[f"{identity.state.value} identities"] += 1
        if identity.state in (IdentityState.PINNED, IdentityState.VERIFIED):
            actor.record.pins.setdefault(user_id, master)
            for device, (publisher, signer) in self._revocations.items():
                if (
                    identity.is_current
                    and self._honest_view(user_id)
                    and signer == master
                    and publisher in self._complete
                    and publisher in self._life.actors
                ):
                    actor.record.revoked.add(device)
        return identity, master

    def verify(self):
        actor, peer = self._life.anyone(), self._dice.choice(sorted(self._complete, key=repr) or self._life.actors)
        identity, master = self.look_up(peer, peer.user_id)
        if identity.state is not IdentityState.VERIFIED or peer not in self._life.actors:
            return
        self._oracle.require(master in self._accounts.honest_masters[peer.user_id], OWN_IDENTITY, peer)
        actor.verified.add(master)
        self._oracle.verified_by_user[actor.user_id].add(master)
        with suppress(ValueError):
            self._life.attempt(
                actor, lambda: actor.run(actor.machine.people.verify(peer.user_id, identity.fingerprint))
            )
        if peer in self._complete and peer is not actor and self._honest_view(peer.user_id):
            actor.finish_jobs()
            actor.run(actor.machine.people.verify(peer.user_id, identity.fingerprint))
            actor.finish_jobs()
            [device] = (d for d in actor.machine.devices.known(peer.user_id) if d.address == peer.address)
            self._oracle.require(device.is_verified(authenticated=True), REACH, actor, peer)

    def accept_change(self):
        actor, user_id = self._life.anyone(), self._life.anyone().user_id
        identity, master = self.look_up(actor, user_id)
        if identity.state is IdentityState.CHANGED:
            actor.accepted.add(master)
            actor.machine.people.accept_change(user_id)
            self._totals["accepted changes"] += 1

    def revoke(self):
        """A device is lost. It stays listed, since its owner has not logged it out."""
        signed = sorted(self._complete.intersection(self._life.actors), key=repr)
        pairs = [(a, b) for a in signed for b in self._life.actors if a is not b and a.user_id == b.user_id]
        if not pairs or len(self._life.actors) <= 3:
            return
        owner, lost = self._dice.choice(pairs)
        self.look_up(owner, owner.user_id)
        for device in owner.machine.devices.known(owner.user_id):
            if device.address == lost.address and self._honest_view(owner.user_id):
                self._life.lose(lost)
                owner.run(owner.machine.own_keys.revoke(device, self._keys[owner.user_id]))
                self._revocations[lost.address] = (owner, self._accounts.master(owner.user_id))
                for actor in self._dice.sample(self._life.actors, 3):
                    self.look_up(actor, owner.user_id)

    def invite_with_history(self):
        """The invitee then joins or declines, and may leave again at once. A member speaks before and after."""
        inviter, invitee = self._life.anyone(), self._life.anyone()
        user_id, members = invitee.user_id, inviter.server.members
        rooms = [room_id for room_id in self._life.rooms_of(inviter) if user_id not in members(room_id)]
        if not rooms or self._network.is_split:
            return
        if invitee not in self._complete:
            self.sign_device(invitee)
        room_id, speaker = self._dice.choice(rooms), self._life.anyone()
        self._speak(speaker, room_id)
        inviter.sync()
        if inviter.user_id not in members(room_id) or user_id in members(room_id):
            return
        inviter.server.add_event(room_id, inviter.user_id, MEMBER, {"membership": "invite"}, user_id)
        inviter.machine.note_exchange("POST", f"/_matrix/client/v3/rooms/{room_id}/invite", "{}", {})
        self._oracle.note_shared(room_id, user_id)
        with suppress(PolicyError):
            self._life.attempt(inviter, lambda: inviter.run(inviter.machine.rooms.share_history(room_id, user_id)))
        if self._dice.random() < 0.5:
            invitee.sync()
        for membership in self._dice.choice([["join"], ["join"], ["join", "leave"], ["leave"]]):
            invitee.server.add_event(room_id, user_id, MEMBER, {"membership": membership}, user_id)
            invitee.sync()
        self._speak(speaker, room_id)

    def _speak(self, actor, room_id):
        actor.sync()
        if room_id in self._life.rooms_of(actor):
            self._life.attempt(actor, lambda: self._life.send(actor, room_id, self._life.actors))

    def swap_identity(self):
        """The server shows keys of its own that sign every device, its own too, or shows none. Or it stops that."""
        user_id = self._life.anyone().user_id
        if user_id in self._accounts.swapped:
            del self._accounts.swapped[user_id]
            self._accounts.announce(user_id)
        else:
            self._life.hostile.forger(user_id)
            self._accounts.swap(user_id, hide=self._dice.random() < 0.3)

    def forge_signature(self):
        """With the self-signing key, as a quantum computer gets it, and with a copy of a real certificate."""
        if not (owners := sorted(self._complete.intersection(self._life.actors), key=repr)):
            return
        owner = self._dice.choice(owners)
        user_id, forger, signing = owner.user_id, self._life.hostile.forger(owner.user_id), owner.parts.cross_signing
        if user_id in self._accounts.swapped:
            return
        storage = owner.run(signing._unlock(self._keys[user_id]))[1]
        key = owner.run(signing._storage.load(storage, "m.cross_signing.self_signing"))
        real, forged = owner.server.devices[owner.address], forger.server.devices[forger.address]
        forged.fallback[wire.CERTIFICATE_ALGORITHM] = real.fallback[wire.CERTIFICATE_ALGORITHM]
        signatures = signature(user_id, forged.keys, key)
        signatures[user_id][wire.ANNOUNCEMENT_KEY] = owner.parts.store.state.announcement
        self._accounts.take_signatures({user_id: {forger.address[1]: {"signatures": signatures}}})
        self._totals["forged signatures"] += 1
        self._life.hostile.forge_message(forger)
