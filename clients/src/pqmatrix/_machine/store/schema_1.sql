-- Version 1 of the client store. Columns named `secret` are blobs that only the core can open.
-- Times are milliseconds since 1970.

CREATE TABLE state (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- Rate limits and back-offs.
CREATE TABLE counters (name TEXT PRIMARY KEY, count INTEGER NOT NULL, since INTEGER NOT NULL) WITHOUT ROWID;

-- `stale` counts changes, so that one which arrives during a query is not lost.
CREATE TABLE users (
    user_id TEXT PRIMARY KEY,
    stale INTEGER NOT NULL,
    failed_at INTEGER NOT NULL DEFAULT 0,
    pause INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX stale_users ON users (user_id) WHERE stale > 0;

-- A row for each identity that a device id has had. Rows are never deleted: they are the pins.
CREATE TABLE devices (
    id INTEGER PRIMARY KEY,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    ed25519 TEXT NOT NULL,
    curve25519 TEXT NOT NULL,
    pq_identity TEXT NOT NULL,
    descriptor BLOB NOT NULL,
    digest BLOB NOT NULL,
    display_name TEXT NOT NULL DEFAULT '',
    listing INTEGER NOT NULL DEFAULT 0,
    trust INTEGER NOT NULL DEFAULT 0,
    downgraded INTEGER NOT NULL DEFAULT 0,
    suite INTEGER NOT NULL DEFAULT 0,
    pin INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX devices_by_user ON devices (user_id, device_id);
CREATE INDEX devices_by_key ON devices (ed25519);

-- ML-DSA keys, with the hashes of the prekeys that each device last attested.
CREATE TABLE signers (device INTEGER PRIMARY KEY, key BLOB NOT NULL, prekeys BLOB NOT NULL DEFAULT x'');

-- `prekey` is null when only a date is known that the next key must reach.
CREATE TABLE rotating_keys (
    device INTEGER PRIMARY KEY,
    created INTEGER NOT NULL,
    key_id BLOB,
    via_module INTEGER NOT NULL DEFAULT 0,
    prekey BLOB
);

CREATE TABLE rooms (
    room_id TEXT PRIMARY KEY,
    encrypted INTEGER NOT NULL DEFAULT 0,
    mode INTEGER NOT NULL DEFAULT 0,
    min_strength INTEGER NOT NULL DEFAULT 0,
    unknown_policy TEXT,
    rotation_messages INTEGER,
    rotation_period INTEGER,
    invitees_read INTEGER NOT NULL DEFAULT 1,
    member_since INTEGER NOT NULL DEFAULT 0,
    loaded INTEGER NOT NULL DEFAULT 0,
    changes INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

CREATE INDEX authenticated_rooms ON rooms (mode) WHERE mode >= 2;

CREATE TABLE members (
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    joined INTEGER NOT NULL,
    PRIMARY KEY (room_id, user_id)
) WITHOUT ROWID;
CREATE INDEX members_by_user ON members (user_id);

-- Our own. `serial` is the module upload that held a one-time key, or null on the stock route.
CREATE TABLE prekeys (
    id BLOB PRIMARY KEY,
    kind INTEGER NOT NULL,
    suite INTEGER NOT NULL,
    serial INTEGER,
    created INTEGER NOT NULL,
    retired INTEGER,
    secret BLOB NOT NULL,
    hash BLOB NOT NULL,
    attested INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX prekeys_in_use ON prekeys (kind, created) WHERE retired IS NULL;

CREATE TABLE used_handshakes (
    channel BLOB PRIMARY KEY,
    prekey BLOB NOT NULL REFERENCES prekeys ON DELETE CASCADE
) WITHOUT ROWID;

-- Of a device's sessions, the one with the highest `turn` is used for sending.
CREATE TABLE channels (
    id BLOB PRIMARY KEY,
    device INTEGER NOT NULL,
    suite INTEGER NOT NULL,
    authenticated INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    broken INTEGER NOT NULL DEFAULT 0,
    secret BLOB NOT NULL
);
CREATE INDEX channels_by_device ON channels (device, turn);

CREATE TABLE olm_sessions (
    curve25519 TEXT NOT NULL,
    id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    secret BLOB NOT NULL,
    PRIMARY KEY (curve25519, id)
);

-- Pairwise messages whose handshake or PQ step has not arrived.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY,
    sender TEXT NOT NULL,
    channel BLOB NOT NULL,
    message BLOB NOT NULL,
    created INTEGER NOT NULL
);
CREATE INDEX inbox_by_sender ON inbox (sender, channel);

-- `tries_left` counts down the refusals that a request with room keys may meet. It is 0 for any other.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path TEXT NOT NULL,
    body BLOB NOT NULL,
    tries_left INTEGER NOT NULL
);

-- `vouched`: we made it, or a pairwise message proved that its sender holds it.
-- `authenticated`: the room was so when the epoch came.
CREATE TABLE epochs (
    id BLOB PRIMARY KEY,
    room_id TEXT NOT NULL,
    suite INTEGER NOT NULL,
    started INTEGER NOT NULL,
    created INTEGER NOT NULL,
    ours INTEGER NOT NULL,
    vouched INTEGER NOT NULL,
    retired INTEGER NOT NULL,
    header BLOB NOT NULL,
    secret BLOB NOT NULL,
    roster_hash BLOB NOT NULL,
    roster BLOB,
    authenticated INTEGER NOT NULL
);
CREATE INDEX epochs_by_room ON epochs (room_id, started);

-- Devices that we gave a PSK or saw use it. With the roster, these are its known holders.
CREATE TABLE holders (
    epoch BLOB NOT NULL REFERENCES epochs ON DELETE CASCADE,
    digest BLOB NOT NULL,
    has_psk INTEGER NOT NULL,
    PRIMARY KEY (epoch, digest)
) WITHOUT ROWID;

-- Epochs that came from an explicit rekey. The announcement can arrive before the PSK.
CREATE TABLE rekeys (
    room_id TEXT NOT NULL,
    epoch BLOB NOT NULL,
    created INTEGER NOT NULL,
    PRIMARY KEY (room_id, epoch)
) WITHOUT ROWID;

-- Megolm keys whose PSK has not arrived.
CREATE TABLE sealed_keys (
    epoch BLOB NOT NULL,
    room_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    device INTEGER NOT NULL,
    post_quantum INTEGER NOT NULL,
    signed INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    created INTEGER NOT NULL,
    UNIQUE (epoch, room_id, device, sealed)
);
CREATE INDEX sealed_keys_by_session ON sealed_keys (session_id);

-- Our Megolm sessions. `secret` is null once a session has ended.
CREATE TABLE outbound (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id TEXT NOT NULL UNIQUE,
    room_id TEXT NOT NULL,
    epoch BLOB NOT NULL,
    post_quantum INTEGER NOT NULL,
    signed INTEGER NOT NULL,
    created INTEGER NOT NULL,
    next_index INTEGER NOT NULL DEFAULT 0,
    secret BLOB
);
CREATE UNIQUE INDEX live_outbound ON outbound (room_id) WHERE secret IS NOT NULL;

-- Who may read a session of ours, and from where. `secret` is the signed key that a classical device is owed.
CREATE TABLE shares (
    session INTEGER NOT NULL REFERENCES outbound ON DELETE CASCADE,
    device INTEGER NOT NULL,
    first_index INTEGER NOT NULL,
    owed INTEGER NOT NULL DEFAULT 1,
    channel BLOB,
    secret BLOB,
    PRIMARY KEY (session, device)
) WITHOUT ROWID;
CREATE INDEX owed_shares ON shares (device) WHERE owed;

-- Members whose server gave no device list. Their devices become readers from `first_index` once it does.
CREATE TABLE absent_readers (
    session INTEGER NOT NULL REFERENCES outbound ON DELETE CASCADE,
    user_id TEXT NOT NULL,
    first_index INTEGER NOT NULL,
    ignore_unverified INTEGER NOT NULL,
    secret BLOB,
    PRIMARY KEY (session, user_id)
) WITHOUT ROWID;

CREATE TABLE withheld_sent (
    session INTEGER NOT NULL REFERENCES outbound ON DELETE CASCADE,
    device INTEGER NOT NULL,
    PRIMARY KEY (session, device)
) WITHOUT ROWID;

CREATE TABLE withheld_received (
    session_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    created INTEGER NOT NULL,
    UNIQUE (session_id, room_id, sender)
);

-- `suite` is 0 unless the label is post-quantum. A `confined` key never leaves by a classical path.
-- `signer` is the device that signs the session's events, 0 for our own, or null if they are unsigned.
CREATE TABLE room_keys (
    id INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    curve25519 TEXT NOT NULL,
    ed25519 TEXT NOT NULL,
    first_index INTEGER NOT NULL,
    suite INTEGER NOT NULL,
    confined INTEGER NOT NULL,
    signer INTEGER,
    second_hand INTEGER NOT NULL,
    secret BLOB NOT NULL
);
CREATE INDEX room_keys_by_session ON room_keys (session_id);

-- Room keys that the vault lacks. A key that changes during an upload gets a new row.
CREATE TABLE vault_queue (id INTEGER PRIMARY KEY AUTOINCREMENT, key INTEGER NOT NULL UNIQUE);

-- Short hashes that tie each ciphertext to the first event that carried it.
CREATE TABLE seen (ciphertext BLOB PRIMARY KEY, event BLOB NOT NULL) WITHOUT ROWID;

-- Timeline events whose key has not arrived.
CREATE TABLE waiting (
    event_id TEXT NOT NULL,
    room_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    ready INTEGER NOT NULL DEFAULT 0,
    created INTEGER NOT NULL,
    event TEXT NOT NULL,
    UNIQUE (event_id, room_id)
);
CREATE INDEX waiting_by_session ON waiting (session_id);
CREATE INDEX waiting_ready ON waiting (ready) WHERE ready;

-- What we are missing, and whom we ask. `device_hint` is a device id, a Curve25519 key or a digest.
CREATE TABLE wants (
    id INTEGER PRIMARY KEY,
    subject INTEGER NOT NULL,
    room_id TEXT NOT NULL,
    name TEXT NOT NULL,
    user_id TEXT NOT NULL,
    device_hint TEXT NOT NULL,
    pq_only INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    asked INTEGER NOT NULL,
    delay INTEGER,
    created INTEGER NOT NULL,
    UNIQUE (name, subject, room_id, user_id, device_hint)
);
CREATE INDEX open_wants ON wants (asked) WHERE delay IS NOT NULL;

-- What others asked of us. A `held` request waits for the application to verify the device.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    subject INTEGER NOT NULL,
    room_id TEXT NOT NULL,
    name TEXT NOT NULL,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    request_id TEXT NOT NULL,
    latest INTEGER NOT NULL,
    device INTEGER,
    prekey BLOB,
    suite INTEGER,
    authenticated INTEGER NOT NULL,
    held INTEGER NOT NULL DEFAULT 0,
    created INTEGER NOT NULL
);
CREATE UNIQUE INDEX requests_once ON requests (name, subject, room_id, user_id, device_id, device IS NULL);
