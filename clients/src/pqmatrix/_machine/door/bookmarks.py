"""How far the application has read, so that a restart neither loses nor repeats an event."""

import json

from ..parts import Parts


class BookmarkDoor:
    def __init__(self, parts: Parts) -> None:
        self._state = parts.store.state

    @property
    def sync_token(self) -> str | None:
        """The token that `finish_sync` was last given."""
        return self._state.sync_token

    def handled_events(self) -> set[str]:
        """What the application has seen of a sync that was cut short. `finish_sync` empties it."""
        return set(json.loads(self._state.handled_events or "[]"))

    def save_handled_events(self, names: set[str]) -> None:
        self._state.handled_events = json.dumps(list(names))
