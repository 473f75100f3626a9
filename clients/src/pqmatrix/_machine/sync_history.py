"""The chain of sync tokens: whether an answer continues the last one, and whether it can be an old one."""

from typing import NamedTuple

from .context import Part


class Link(NamedTuple):
    """How an answer relates to the earlier ones."""

    # It starts where we stood, so nothing was skipped and time has not gone back.
    continues: bool
    # The server cannot have had it in a cache.
    is_fresh: bool


class SyncHistory(Part):
    # A token that no request has carried yet. Nothing can have been cached for it.
    _unused: str | None = None

    def record(self, since: str | None, token: str | None, *, has_news: bool) -> Link:
        """Synapse repeats an answer for two minutes, also one that an earlier process asked for and never got."""
        unused, self._unused = self._unused, None
        head = self._store.get("received_token")
        continues = bool(since) and since in (head, self._store.get("sync_token"))
        if token is None:
            return Link(continues, False)
        self._store.set(received_token=token)
        if token == since and not has_news:  # Caching this would make every client spin.
            self._unused = unused
            return Link(continues, continues)
        if earlier := self._store.run("SELECT since FROM sync_tokens WHERE token = ?", token):
            return Link(continues and (token == head or earlier[0][0] == since), False)
        self._store.run("INSERT INTO sync_tokens (token, since) VALUES (?, ?)", token, since)
        self._unused = token
        return Link(continues, continues and since == unused)

    def anchor(self) -> str | None:
        """The latest token that a request of our own may start from.

        A sync from a token makes the server delete the to-device events before it. So the token of an answer
        that the application has not finished with will not do.
        """
        token: str | None = self._store.get("received_token")
        if token != self._store.get("sync_token"):
            token = self._store.value("SELECT since FROM sync_tokens WHERE token = ?", token)
        return token
