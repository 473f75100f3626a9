-- Version 1 of the proxy's store. Times are in milliseconds. A `secret` is encrypted under the profile's pickle key.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- `name` is how the user revokes a client. `keys` are its device keys as it uploaded them, `master_signature` its
-- signature on the local identity, and `news_seen` the last row of `news` that it has confirmed.
CREATE TABLE clients (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    token_hash BLOB NOT NULL UNIQUE,
    device_id TEXT NOT NULL,
    display_name TEXT NOT NULL,
    created INTEGER NOT NULL,
    is_bot INTEGER NOT NULL,
    wants_marks INTEGER NOT NULL,
    keys TEXT,
    master_signature TEXT,
    news_seen INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE client_keys (
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    is_fallback INTEGER NOT NULL,
    is_used INTEGER NOT NULL DEFAULT 0,
    UNIQUE (client, name)
);
-- A client's own secret storage, and the like. None of it is the account's.
CREATE TABLE account_data (
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    type TEXT NOT NULL,
    content TEXT NOT NULL,
    UNIQUE (client, type)
);

-- The first five columns after the id name the real device. `keys` are the shadow's signed device keys.
CREATE TABLE shadow_devices (
    id INTEGER PRIMARY KEY,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    ed25519 TEXT NOT NULL,
    curve25519 TEXT NOT NULL,
    pq_identity TEXT NOT NULL,
    keys TEXT NOT NULL,
    shadow_curve25519 TEXT NOT NULL UNIQUE,
    secret TEXT NOT NULL,
    UNIQUE (user_id, device_id, ed25519, curve25519, pq_identity)
);
-- `master` and `ml_dsa` name the real identity.
CREATE TABLE shadow_people (
    user_id TEXT NOT NULL,
    master TEXT NOT NULL,
    ml_dsa BLOB NOT NULL,
    secret BLOB NOT NULL,
    UNIQUE (user_id, master, ml_dsa)
);
-- A hash of what each client was last shown of a user.
CREATE TABLE shown_users (
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    user_id TEXT NOT NULL,
    digest BLOB NOT NULL,
    UNIQUE (client, user_id)
);
CREATE TABLE olm_sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    shadow INTEGER NOT NULL REFERENCES shadow_devices,
    session_id TEXT NOT NULL,
    secret TEXT NOT NULL,
    UNIQUE (client, shadow, session_id)
);

-- The Megolm sessions in which a client sends, and the shadows to which it gave each.
CREATE TABLE client_sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    room_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    first_index INTEGER NOT NULL,
    may_share INTEGER NOT NULL,
    secret TEXT NOT NULL,
    used INTEGER NOT NULL,
    UNIQUE (client, room_id, session_id)
);
CREATE TABLE grants (
    session INTEGER NOT NULL REFERENCES client_sessions ON DELETE CASCADE,
    shadow INTEGER NOT NULL REFERENCES shadow_devices,
    first_index INTEGER NOT NULL,
    PRIMARY KEY (session, shadow)
) WITHOUT ROWID;
-- The real devices that a client left out of its last message in a room, as JSON.
CREATE TABLE left_out (
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    room_id TEXT NOT NULL,
    identities TEXT NOT NULL,
    UNIQUE (client, room_id)
);

-- The Megolm sessions in which a client reads: one for each real session, level of trust and shadow.
-- `first_secret` is the session before its first message, from which the client's key is taken.
CREATE TABLE local_sessions (
    id INTEGER PRIMARY KEY,
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    room_id TEXT NOT NULL,
    source TEXT NOT NULL,
    shadow INTEGER NOT NULL REFERENCES shadow_devices,
    session_id TEXT NOT NULL,
    first_secret TEXT NOT NULL,
    secret TEXT NOT NULL,
    is_shared INTEGER NOT NULL DEFAULT 0,
    used INTEGER NOT NULL,
    UNIQUE (client, room_id, source, shadow)
);
CREATE INDEX unshared_sessions ON local_sessions (client) WHERE NOT is_shared;

-- What waits for a client's sync. An id is never below the time in microseconds, so it is new even after a power cut.
CREATE TABLE mail (
    id INTEGER PRIMARY KEY,
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    is_key INTEGER NOT NULL,
    sender TEXT NOT NULL,
    size INTEGER NOT NULL,
    event TEXT NOT NULL
);
CREATE INDEX mail_by_client ON mail (client, is_key, sender, size);
CREATE TABLE news (
    id INTEGER PRIMARY KEY,
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    kind TEXT NOT NULL,
    room_id TEXT NOT NULL,
    payload TEXT NOT NULL
);
CREATE INDEX news_by_client ON news (client);

-- Real events, still encrypted, whose key a client waits for. `unconfirmed` is the server's token of the sync that
-- left the event out, until the client has shown that it got that sync.
CREATE TABLE awaited (
    id INTEGER PRIMARY KEY,
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    room_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    event TEXT NOT NULL,
    has_placeholder INTEGER NOT NULL,
    unconfirmed TEXT,
    created INTEGER NOT NULL,
    UNIQUE (client, room_id, event_id)
);

-- The rooms that a client has been shown as joined, and what it was last told of each one's protection.
CREATE TABLE rooms (
    client INTEGER NOT NULL REFERENCES clients ON DELETE CASCADE,
    room_id TEXT NOT NULL,
    is_joined INTEGER NOT NULL DEFAULT 0,
    told TEXT NOT NULL DEFAULT '',
    expects_post_quantum INTEGER NOT NULL DEFAULT 0,
    UNIQUE (client, room_id)
);
