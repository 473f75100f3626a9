"""A device hands its keys over to a new one through the vault."""

from contextlib import suppress
from unittest.mock import patch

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
        # A key of a room that no sync has shown goes to the vault only once it has been used.
        for message in self._oracle.messages.values():
            if not old.parts.context.store.rooms.find(message.room_id):
                self._oracle.read_history(old, message)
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
        backup = actor.machine.backup
        if actor.run(backup.status()).exists:
            vault_id = actor.run(actor.parts.vault._stored()).id
            actor.run(backup.restore(self._recovery_keys[vault_id]))
        else:
            vault_id = self._create(actor)
        actor.run(backup.back_up())
        return vault_id

    def _create(self, actor):
        """The recovery key is noted as it is made, since a mishap can keep it from the caller."""
        create, made = Record.create, []

        def create_and_note(*arguments):
            record, _, self._recovery_keys[record.id] = result = create(*arguments)
            self._whole.add(record.id)
            made.append(record.id)
            return result

        with patch.object(Record, "create", create_and_note):
            actor.run(actor.machine.backup.create(None))
        return made[0]
