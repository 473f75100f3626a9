"""Keeps the store bounded. Room keys, replay marks, pins and policies are kept for ever; the rest expires."""

from .base import limits
from .context import Context

_PENDING = (
    "inbox",
    "sealed_keys",
    "waiting",
    "wants",
    "requests",
    "withheld_received",
    "classical_copies",
    "sent_labels",
)


def clean_up(context: Context) -> None:
    store, now = context.store, context.now()
    pending_since = now - limits.PENDING_LIFETIME
    with store.transaction():
        for table in _PENDING:
            store.run(f"DELETE FROM {table} WHERE created < ?", pending_since)
            store.run(
                f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                limits.MAX_PENDING_ROWS,
            )
        # An epoch outlives the keys that were sealed under it and may still be on their way, or are still owed.
        store.run(
            """DELETE FROM epochs WHERE created < ? AND id NOT IN (SELECT epoch FROM outbound
               WHERE id IN (SELECT session FROM shares WHERE owed UNION SELECT session FROM absent_readers))""",
            pending_since - limits.EPOCH_LIFETIME,
        )
        # At most a day is counted at a time, so that a wrong clock cannot make us forget a rekey.
        store.run("UPDATE rekeys SET age = age + ?", min(context.elapsed(store.get("cleaned_up", now)), limits.DAY))
        store.run("DELETE FROM rekeys WHERE age > ?", limits.REKEY_LIFETIME + limits.DAY)
        store.set(cleaned_up=now)
        store.run("DELETE FROM sync_tokens WHERE id <= (SELECT max(id) FROM sync_tokens) - ?", limits.KEPT_SYNC_TOKENS)
        store.run(
            """DELETE FROM epochs WHERE id IN (SELECT id FROM epochs
               WHERE NOT vouched ORDER BY created DESC LIMIT -1 OFFSET ?)""",
            limits.MAX_PENDING_ROWS,
        )
        store.run("DELETE FROM outbound WHERE created < ?", now - limits.SHARE_LIFETIME)
        store.run("DELETE FROM counters WHERE abs(? - since) > ?", now, limits.DAY)
        store.scrub_after_commit()
