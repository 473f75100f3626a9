"""A thief who copied one store and only listens. It is taken to read all of the victim's pairwise traffic."""


class Theft:
    def __init__(self, victim, ledger):
        self.victim, self._ledger = victim, ledger
        store = victim.database
        self._prekeys = set(store.column("SELECT id FROM prekeys"))
        self._psks = set(store.column("SELECT id FROM epochs"))
        self._keys = dict(store.run("SELECT session_id, min(first_index) FROM room_keys GROUP BY session_id"))
        # How many epochs the victim had drawn when it replaced its keys, and the rooms that it has rekeyed since.
        self._drawn_before, self.rekeyed = None, set()

    @property
    def has_rotated(self):
        return self._drawn_before is not None

    def note_rotation(self):
        if not self.has_rotated:
            self._drawn_before = len(self.victim.tap.drawn)

    def is_known_to(self, sender, room_id):
        """Whether the sender made or heard of a rekey of this room that followed the victim's new keys."""
        if sender is self.victim or not self.has_rotated:
            return room_id in self.rekeyed
        return any((room_id, epoch) in sender.record.rekeys for epoch in self.victim.tap.drawn[self._drawn_before :])

    def can_read(self, session_id, index, copies):
        indices = [copy.index for copy in copies if self._can_open(copy)]
        return min([self._keys.get(session_id, index + 1), *indices]) <= index

    def _can_open(self, copy):
        if copy.epoch_id is None:
            return True
        has_psk = copy.epoch_id in self._psks or not self._prekeys.isdisjoint(self._ledger.wraps[copy.epoch_id])
        return has_psk and self.victim.address in (copy.sender, copy.holder)
