"""Every limit of the proxy. docs/proxy.md lists those that users meet."""

DEFAULT_PORT = 8009

# Requests.

# A client's JSON. The largest is a room key for every device of a big room, which clients send in parts.
REQUEST_BYTES = 16_000_000
REQUEST_SECONDS = 180
# A first sync of a large account takes minutes.
SYNC_SECONDS = 900
LONGEST_POLL_SECONDS = 120
# A request that comes while the proxy starts waits this long for the machine.
START_SECONDS = 30
# The pause between attempts to open the profile again: after its login has ended, and after any other failure.
REOPEN_SECONDS = 60
RECONNECT_SECONDS = 3
# Levels of JSON in an answer or a decrypted event. A search result with a bundled edit has about 15.
NESTING = 64
CLIENTS = 100
ONE_TIME_KEYS = 1_000

# Reading.

# A live event waits this long for its key, before a placeholder is shown.
KEY_HOLD_SECONDS = 3
# A sync's events wait this long for the client to take their local keys, or to upload one-time keys for them.
MAIL_HOLD_SECONDS = 5
# A client that has just been paired is expected to upload its device keys within this time.
FIRST_UPLOAD_SECONDS = 15
# How long a sender's device list is waited for. Without it the event shows as from an unknown device.
LOOK_UP_MILLISECONDS = 3_000
# The events that are fetched to close one room's gap in a sync. A longer gap is left to the client.
GAP_EVENTS = 1_000
# To-device messages other than room keys that wait for one client: from one sender, and in all. More are dropped.
MAIL_BYTES_PER_SENDER = 2_000_000
MAIL_BYTES = 20_000_000
# As many as Synapse gives, so that a client can show its rooms before it has worked through every key.
MAIL_PER_SYNC = 100
NEWS_PER_SYNC = 500

# The machine's own sync, while a client's long poll covers for it.

# A client's poll still covers for this long after its answer, which gives it the time to make the next.
COVER_GAP_SECONDS = 0.5
# The machine syncs this long after a client's sync has shown room events, and at least at this period.
COVERED_SYNC_DELAY_SECONDS = 2
COVERED_SYNC_SECONDS = 60

# Late events.

AWAITED_PER_CLIENT = 10_000
AWAITED_DAYS = 30
# An older event from a room's history would be out of place at the end of the timeline.
LATE_HISTORY_SECONDS = 86_400
# Keys are looked for when one arrives, and at these periods: at first, and after `EAGER_SECONDS`.
EAGER_RETRY_SECONDS = 1
EAGER_SECONDS = 30
RETRY_SECONDS = 30

# Keeping.

# Element saves its sync token only every few minutes, so after a restart it asks again for what it has confirmed.
NEWS_DAYS = 7
# Clients rotate a session after a week by default. One that has not been used for this long is dropped.
SESSION_DAYS = 90
# How often the proxy looks for changes of trust, which a command can make.
TRUST_CHECK_SECONDS = 1
# A first sync tells the protection of this many rooms, the most recently active. Others are told when they are used.
ROOMS_TOLD_AT_FIRST = 20
