"""What goes wrong with mail and with the module's database, by accident or by a server's design."""

from support.fake_server import copy_database


class Post:
    def __init__(self, life):
        self._life, self._dice, self._totals = life, life.dice, life.totals
        self._module_server = life.network.servers[0]
        self._module_backup = copy_database(self._module_server.module)
        self._delayed = []

    def _mail(self):
        """Some device that has mail waiting, and its queue."""
        waiting = [(a, queue) for a in self._life.actors if (queue := a.server.devices[a.address].queue)]
        return self._dice.choice(waiting) if waiting else (None, [])

    def lose_mail(self):
        if queue := self._mail()[1]:
            queue.pop(self._dice.randrange(len(queue)))
            self._totals["lost mail"] += 1

    def repeat_mail(self):
        """Once now, and once much later."""
        actor, queue = self._mail()
        if queue:
            queue.append(event := self._dice.choice(queue))
            self._delayed.append((actor, event))
            self._totals["replayed mail"] += 1

    def shuffle_mail(self):
        self._dice.shuffle(self._mail()[1])

    def delay_mail(self):
        actor, queue = self._mail()
        if self._delayed and self._dice.random() < 0.5:
            self._release_oldest()
        elif queue:
            self._delayed.append((actor, queue.pop(0)))

    def release_all(self):
        while self._delayed:
            self._release_oldest()

    def _release_oldest(self):
        actor, event = self._delayed.pop(0)
        actor.server.post(actor.address, event)

    def lose_ciphertexts(self):
        damage = ["DELETE FROM pqmatrix_ciphertexts", "UPDATE pqmatrix_ciphertexts SET header = x'90'"]
        self._module_server.module.execute(self._dice.choice(damage))

    def roll_back_module(self):
        backup, self._module_backup = self._module_backup, copy_database(self._module_server.module)
        self._module_server.restore_module(backup)
        self._life.vaults.note_rollback()
