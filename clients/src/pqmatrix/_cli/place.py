"""How far `listen` has printed."""

import msgspec

from .profiles import Profile

_FILE = "listen.json"
_MAX_WAITING = 500


class Place(msgspec.Struct):
    since: str | None = None
    # Events that were printed as unreadable, as JSON, each with its room. They are printed again when their key comes.
    waiting: list[tuple[str, str]] = []

    @classmethod
    def load(cls, profile: Profile) -> "Place":
        return profile.read(_FILE, cls) or cls()

    def save(self, profile: Profile) -> None:
        del self.waiting[:-_MAX_WAITING]
        profile.write(_FILE, self)
