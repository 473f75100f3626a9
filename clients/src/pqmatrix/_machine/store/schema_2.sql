-- Version 2 of the client store.

-- The latest sync tokens, each with the one that it was asked for with. They show an answer that comes again.
CREATE TABLE sync_tokens (id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, since TEXT);

-- The token since which a filter may have hidden changes of the room's state. Null if none did.
ALTER TABLE rooms ADD COLUMN behind_since TEXT;
CREATE INDEX followed_rooms ON rooms (room_id) WHERE loaded AND behind_since IS NULL;
-- When the room became authenticated, and how many more syncs may bring what was sent unsigned before that.
ALTER TABLE rooms ADD COLUMN authenticated_since INTEGER;
ALTER TABLE rooms ADD COLUMN unsigned_syncs INTEGER NOT NULL DEFAULT 0;
CREATE INDEX rooms_taking_unsigned ON rooms (room_id) WHERE unsigned_syncs;
-- Version 1 kept no such date, so the policies are fetched again.
INSERT INTO state SELECT 'policies_behind_since', '' WHERE EXISTS (SELECT 1 FROM rooms WHERE mode >= 2);

-- Version 1 could miss changes of members, so each room's state is fetched afresh.
UPDATE rooms SET loaded = 0;
-- Rotation periods only shorten, and null now means that no encryption event has been seen.
UPDATE rooms SET rotation_messages = coalesce(rotation_messages, 100),
    rotation_period = coalesce(rotation_period, 604800000) WHERE encrypted;

-- Which events a key's label holds for: see `Scope`. Labels from version 1 hold for all.
ALTER TABLE room_keys ADD COLUMN scope INTEGER NOT NULL DEFAULT 0;
CREATE INDEX undecided_room_keys ON room_keys (sender) WHERE scope = 2;
ALTER TABLE sealed_keys ADD COLUMN declared INTEGER NOT NULL DEFAULT 0;
-- Either all events of a session declare its label, or none does.
UPDATE outbound SET secret = NULL;

-- The explicit rekeys that we made or heard of, in that order. Version 1 did not record their authors.
-- `age` grows at each clean-up, so that one jump of the clock cannot make us forget a rekey.
ALTER TABLE rekeys RENAME TO old_rekeys;
CREATE TABLE rekeys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    room_id TEXT NOT NULL,
    epoch BLOB NOT NULL,
    user_id TEXT,
    digest BLOB,
    age INTEGER NOT NULL DEFAULT 0,
    UNIQUE (room_id, epoch, digest)
);
INSERT INTO rekeys (room_id, epoch) SELECT room_id, epoch FROM old_rekeys ORDER BY created;
DROP TABLE old_rekeys;

-- For an epoch of ours, the last rekey that we had heard of when we drew it.
ALTER TABLE epochs ADD COLUMN after_rekey INTEGER NOT NULL DEFAULT 0;
UPDATE epochs SET after_rekey = (SELECT coalesce(max(id), 0) FROM rekeys) WHERE ours AND NOT retired;

-- The ids of the rotating keys that a device has withdrawn in its rekeys, concatenated.
CREATE TABLE withdrawn_keys (device INTEGER PRIMARY KEY, key_ids BLOB NOT NULL);

-- The signing key of the device that a session is with. Anyone can list another's Curve25519 key as their own.
ALTER TABLE olm_sessions ADD COLUMN ed25519 TEXT;
UPDATE olm_sessions SET ed25519 = first.ed25519
    FROM (SELECT curve25519, ed25519, min(id) FROM devices GROUP BY curve25519) AS first
    WHERE first.curve25519 = olm_sessions.curve25519;

-- The Megolm session of ours whose key a request carries or withholds.
ALTER TABLE outbox ADD COLUMN session INTEGER;
-- The parts of a request that was split keep its place in the queue, which is otherwise the id.
ALTER TABLE outbox ADD COLUMN position INTEGER;
ALTER TABLE outbox ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN failed_at INTEGER NOT NULL DEFAULT 0;

-- A classical session's key from an index on, in the signed form that Olm carries. Version 1 kept one for each device.
CREATE TABLE signed_keys (
    session INTEGER NOT NULL REFERENCES outbound ON DELETE CASCADE,
    first_index INTEGER NOT NULL,
    secret BLOB NOT NULL,
    UNIQUE (session, first_index)
);
INSERT OR IGNORE INTO signed_keys SELECT session, first_index, secret FROM shares WHERE secret NOT NULL;
INSERT OR IGNORE INTO signed_keys SELECT session, first_index, secret FROM absent_readers WHERE secret NOT NULL;
ALTER TABLE shares DROP COLUMN secret;
ALTER TABLE absent_readers DROP COLUMN secret;
CREATE INDEX owed_shares_by_session ON shares (session) WHERE owed;

-- Why the last attempts to give a device its keys failed. `cause` is the name of a `NoKey`.
CREATE TABLE undelivered (device INTEGER PRIMARY KEY, cause TEXT NOT NULL, failures INTEGER NOT NULL, since INTEGER NOT NULL);

-- Each member has a row. `left_at` is when a clean-up first found the user in none of our rooms.
INSERT OR IGNORE INTO users (user_id, stale) SELECT user_id, 1 FROM members;
ALTER TABLE users ADD COLUMN left_at INTEGER;

-- What each user outside our rooms has cost us.
CREATE TABLE strangers (user_id TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;

-- Set for a key that came for a room that we do not know. It goes then, unless the room has turned up.
ALTER TABLE room_keys ADD COLUMN expires INTEGER;
CREATE INDEX expiring_room_keys ON room_keys (expires) WHERE expires NOT NULL;

ALTER TABLE waiting ADD COLUMN sender TEXT NOT NULL DEFAULT '';
UPDATE waiting SET sender = coalesce(json_extract(event, '$.sender'), '') WHERE json_valid(event);

-- Without `ask_sender`, only our own devices are asked. `refused` is the index up to which the sender said no.
ALTER TABLE wants ADD COLUMN ask_sender INTEGER NOT NULL DEFAULT 1;
ALTER TABLE wants ADD COLUMN refused INTEGER;

-- The request prekeys whose answers we still wait for. Any other is deleted.
CREATE TABLE awaited (
    want INTEGER NOT NULL REFERENCES wants ON DELETE CASCADE,
    prekey BLOB NOT NULL REFERENCES prekeys ON DELETE CASCADE,
    device INTEGER,
    PRIMARY KEY (want, prekey)
) WITHOUT ROWID;
CREATE INDEX awaited_by_prekey ON awaited (prekey);
-- Version 1 did not record what a request asked for. Each stays while the oldest want before it does.
INSERT INTO awaited (want, prekey) SELECT want, id FROM (
    SELECT id, (SELECT min(id) FROM wants WHERE wants.created <= prekeys.created) AS want FROM prekeys WHERE kind = 3
) WHERE want NOT NULL;

-- Megolm keys that someone forwarded to us by classical Olm. No copy of them is labelled post-quantum.
CREATE TABLE classical_copies (
    session_id TEXT NOT NULL,
    secret BLOB NOT NULL,
    sender TEXT NOT NULL,
    created INTEGER NOT NULL
);
CREATE INDEX classical_copies_by_session ON classical_copies (session_id);

-- The transactions under which we sent an event that was not post-quantum, by a hash of room and transaction id.
CREATE TABLE sent_labels (name BLOB NOT NULL UNIQUE, encrypted INTEGER NOT NULL, created INTEGER NOT NULL);

-- A row for each user whose cross-signing identity we have seen: see `Person`. Rows are never deleted: they are the pins.
CREATE TABLE people (
    user_id TEXT PRIMARY KEY,
    master TEXT NOT NULL,
    proof INTEGER NOT NULL,
    ml_dsa BLOB NOT NULL,
    is_ml_dsa_proved INTEGER NOT NULL,
    rival_ml_dsa BLOB NOT NULL,
    former BLOB NOT NULL,
    published_master TEXT NOT NULL,
    published_ml_dsa BLOB NOT NULL,
    self_signing TEXT NOT NULL,
    user_signing TEXT NOT NULL,
    signed_by TEXT NOT NULL
);
CREATE INDEX proved_people ON people (proof) WHERE proof;
-- `unproved_master` is the master key that signed the revocation, for as long as we know it only by first sight.
CREATE TABLE revocations (
    user_id TEXT NOT NULL,
    ed25519 TEXT NOT NULL,
    unproved_master TEXT NOT NULL,
    UNIQUE (user_id, ed25519)
);
-- The self-signing key that signed a device, the ML-DSA key that its listing names, and the one that certified it.
ALTER TABLE devices ADD COLUMN signed_by TEXT NOT NULL DEFAULT '';
ALTER TABLE devices ADD COLUMN announced BLOB NOT NULL DEFAULT x'';
ALTER TABLE devices ADD COLUMN certified_by BLOB NOT NULL DEFAULT x'';
-- Devices that get a session's key from `first_index` on, once their certificate has come.
CREATE TABLE uncertified_readers (
    session INTEGER NOT NULL REFERENCES outbound ON DELETE CASCADE,
    device INTEGER NOT NULL REFERENCES devices,
    first_index INTEGER NOT NULL,
    PRIMARY KEY (session, device)
) WITHOUT ROWID;

-- Whether a session's sender lets it be shared with invitees.
ALTER TABLE rooms ADD COLUMN shares_history INTEGER NOT NULL DEFAULT 1;
UPDATE rooms SET shares_history = invitees_read;
ALTER TABLE outbound ADD COLUMN shareable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sealed_keys ADD COLUMN shareable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE room_keys ADD COLUMN shareable INTEGER NOT NULL DEFAULT 0;
-- For a key from an inviter's bundle: the inviter, and the signer that the bundle named, which has no device row.
ALTER TABLE room_keys ADD COLUMN shared_by TEXT;
ALTER TABLE room_keys ADD COLUMN shared_signer BLOB;

-- Who invited us to a room, and whether we have joined since.
CREATE TABLE invites (room_id TEXT PRIMARY KEY, inviter TEXT NOT NULL, accepted INTEGER NOT NULL) WITHOUT ROWID;

-- The bundles that we have been offered and have not fetched.
CREATE TABLE bundles (
    room_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    ed25519 TEXT NOT NULL,
    device INTEGER,
    authenticated INTEGER NOT NULL,
    url TEXT NOT NULL,
    suite INTEGER NOT NULL,
    sha256 BLOB,
    secret BLOB NOT NULL,
    created INTEGER NOT NULL,
    UNIQUE (room_id, sender, ed25519)
);

-- The invitees' devices that we owe a bundle, of the room keys up to the row `last_key`.
CREATE TABLE owed_bundles (
    room_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    device INTEGER NOT NULL,
    last_key INTEGER NOT NULL,
    created INTEGER NOT NULL,
    UNIQUE (room_id, user_id, device)
);

-- Our own devices that the application kept from a session of ours. Unlike others, they could ask for all of it.
-- An empty `session_id` stands for every session, other senders' too.
CREATE TABLE denied_readers (session_id TEXT NOT NULL, device INTEGER NOT NULL, PRIMARY KEY (session_id, device)) WITHOUT ROWID;
