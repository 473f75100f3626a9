"""Lets a test reach past a machine's door, to inspect its state or to make it misbehave."""


class Insider:
    """For a class that has a `machine`."""

    @property
    def parts(self):
        return self.machine._parts

    @property
    def database(self):
        return self.parts.store.database

    def query(self, sql, *parameters):
        return self.database.run(sql, *parameters)

    def decrypt_source(self, room_id, source):
        [result] = self.machine.decrypt([(room_id, source)], live=False)
        return result
