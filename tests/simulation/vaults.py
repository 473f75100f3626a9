"""A device hands its keys over to a new one through the vault."""

from contextlib import suppress

from pqmatrix import Protection, Unreadable, VaultError
from pqmatrix._machine.backup.vault_record import Record
from simulation.oracle import VAULT


class Vaults:
    def __init__(self, life):
        self._life, self._oracle = life, life.oracle
        self._recovery_keys, self._whole = {}, set()

    def note_rollback(self):
        self._whole.clear()

    def hand_over(self):
        old = self._life.anyone()
        if old.server.name != "module.test":
            return
        new = self._life.add_device(old.user_id)
        for actor in (old, new):
            with suppress(VaultError):
                self._life.attempt(actor, lambda actor=actor: self._open(actor))
            vault_id = self._open(actor)
        for message in self._oracle.messages.values():
            before, after = (self._oracle.read_history(actor, message) for actor in (old, new))
            if vault_id in self._whole and not isinstance(before, Unreadable) and self._oracle.is_acceptable(message):
                is_restored = not isinstance(after, Unreadable)
                self._oracle.require(is_restored, VAULT, old, new, message, after)
                self._oracle.require(after.protection in (before.protection, Protection.CLASSICAL), VAULT, message)

    def _open(self, actor):
        vault, user = actor.machine.vault, actor.user_id
        if actor.run(vault.status()).exists:
            record = actor.run(vault.record())
            actor.run(vault.restore(record, record.unlock(user, self._recovery_keys[record.id])))
        else:
            record, master, self._recovery_keys[record.id] = Record.create(user, None)
            self._whole.add(record.id)
            actor.run(vault.create(record, master))
        actor.run(vault.back_up())
        return record.id
