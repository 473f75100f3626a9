"""Every period and bound, with its reason. Times are in milliseconds."""

from typing import NamedTuple

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


class Rate(NamedTuple):
    times: int
    per: int


# How far ahead of ours a peer's clock may be.
CLOCK_SKEW = 10 * MINUTE

# Together these bound how long a stolen store is useful: about 8 days.
ROTATING_KEY_PERIOD = DAY
EPOCH_LIFETIME = 7 * DAY
# A replaced secret is kept this long for messages that are still on their way.
SECRET_GRACE = 7 * DAY
# The owner replaces one-time keys well before senders start to refuse them.
ONE_TIME_KEY_REPLACE_AGE = 21 * DAY
ONE_TIME_KEY_LIFETIME = 30 * DAY
# A PQ one-time key costs 1.7 kB, so the pool starts small and grows when the last resort is used.
# Uploads of 14 and 7 ML-KEM-1024 keys fill PostgreSQL's 2 kB chunks almost exactly.
POOL_MIN = 14
POOL_MAX = 256
POOL_GROWTH = 2
# What stock clients keep published.
OLM_POOL = 50
OLM_FALLBACK_PERIOD = 7 * DAY
# The module's key count is not in /sync, and an admin may add or remove the module.
MODULE_CHECK_PERIOD = DAY

# The specification's defaults, and a cap that keeps the ratchet cheap to advance.
ROTATION_MESSAGES = 100
ROTATION_PERIOD = 7 * DAY
MAX_ROTATION_MESSAGES = 10_000
# A roster of this many devices is about as large as one more wrap.
INLINE_ROSTER_DEVICES = 256
# Concurrent epochs beyond these are not worth a roster request each.
EPOCH_CANDIDATES = 8

# A rekey binds for as long as an epoch from before it is kept.
REKEY_LIFETIME = 37 * DAY
# The rekeys that an epoch's header names, and the withdrawn keys that a rekey lists. Headers stop at 1,024 bytes.
NAMED_REKEYS = 64
LISTED_WITHDRAWN_KEYS = 64
KEPT_WITHDRAWN_KEYS = 256

# Synapse repeats a sync's answer for two minutes, counted from the end of a long poll.
SYNC_CACHE_LIFETIME = 5 * MINUTE
# No client makes this many syncs in that time.
KEPT_SYNC_TOKENS = 2000
# Synapse's most to-device events in a sync. After so many, more are probably waiting.
FULL_MAIL_BATCH = 100

# Devices in a request. The first keeps each step short; the second is the module's own limit.
BATCH = 100
MODULE_BATCH = 1000
DEVICES_BETWEEN_PAUSES = 40
WRAPS_BETWEEN_PAUSES = 125
# The module takes 4 MiB in a request, of which a roster can be 0.8.
MODULE_BATCH_BYTES = 3_000_000
# Tries for a request that fails with a server error, and for one that the server keeps refusing.
REQUEST_TRIES = 3
OUTBOX_REFUSALS = 5
# Each step of a send can be overtaken by a sync. A room that never settles fails the send.
SEND_STEPS = 50
BACKOFF_FIRST = 5 * SECOND
BACKOFF_MAX = HOUR

# The wait before each request for a missing key. After the last, only a new event or the user asks again.
ASK_DELAYS = (0, 15 * SECOND, MINUTE, 5 * MINUTE, 30 * MINUTE, 3 * HOUR, DAY, 3 * DAY)
ASKS_PER_REQUEST = 50
# An honest session has one claim to it.
CLAIMS_PER_ANSWER = 8

# Our own explicit rekeys, for each room. Each one costs every member a download.
REKEYS = Rate(10, HOUR)

# What a peer or the server can make us do, for each device unless noted.
REQUESTS = Rate(60, HOUR)
ANSWERS = Rate(1000, HOUR)  # for each user; our own verified devices are exempt
HANDSHAKES = Rate(6, HOUR)
REPAIRS = Rate(12, HOUR)
OLM_UNWEDGINGS = Rate(1, HOUR)  # the specification's rate
KEY_REPLACEMENTS = Rate(2, HOUR)  # in all
REFILLS = Rate(60, HOUR)  # for each route
MAILBOX_PAGES = 100
SHARES_PER_REPAIR = 200
SESSIONS_PER_DEVICE = 8

# Unfinished business is dropped after this long, or when there is more of it than this.
PENDING_LIFETIME = 30 * DAY
MAX_PARKED_PER_SENDER = 1000
MAX_PENDING_ROWS = 20_000
# How long a sender can give a session again to one of its recipients.
SHARE_LIFETIME = 90 * DAY
CLEAN_UP_PERIOD = HOUR

# Each upload to the vault costs a KEM ciphertext, so keys that come close together share one.
VAULT_PERIOD = MINUTE
# How long closing or logging out waits for the last backup.
LAST_BACKUP_TIMEOUT = 10 * SECOND
# The module takes parcels of 512 KiB. An entry is about 400 bytes, or 2,600 with its signer.
KEYS_PER_PARCEL = 500
PARCEL_METADATA_BYTES = 300_000

# OWASP's 2023 figures for PBKDF2 with SHA-256 and SHA-512.
PICKLE_KEY_ROUNDS = 600_000
EXPORT_ROUNDS = 210_000
