-- The PostgreSQL file of the same name explains the tables.
CREATE TABLE pqmatrix_devices (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    identity BLOB NOT NULL,
    serial BIGINT NOT NULL,
    rotating_key_id BLOB,
    rotating_key BLOB,
    updated_ts BIGINT NOT NULL,
    UNIQUE (user_id, device_id)
);

CREATE TABLE pqmatrix_one_time_keys (
    device BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    key_size INTEGER NOT NULL,
    remaining INTEGER NOT NULL,
    created_ts BIGINT NOT NULL,
    keys BLOB NOT NULL,
    PRIMARY KEY (device, serial)
);

CREATE TABLE pqmatrix_ciphertexts (
    device BIGINT NOT NULL,
    id BLOB NOT NULL,
    sender TEXT NOT NULL,
    size INTEGER NOT NULL,
    epoch_id BLOB NOT NULL,
    header BLOB NOT NULL,
    wrap BLOB NOT NULL,
    created_ts BIGINT NOT NULL,
    PRIMARY KEY (device, id)
);

CREATE INDEX pqmatrix_ciphertexts_by_sender ON pqmatrix_ciphertexts (sender, size);

CREATE TABLE pqmatrix_rosters (
    hash BLOB NOT NULL PRIMARY KEY,
    sender TEXT NOT NULL,
    roster BLOB NOT NULL,
    updated_ts BIGINT NOT NULL
);

CREATE INDEX pqmatrix_rosters_by_sender ON pqmatrix_rosters (sender);

CREATE TABLE pqmatrix_vaults (
    user_id TEXT NOT NULL PRIMARY KEY,
    id BLOB NOT NULL,
    record BLOB NOT NULL,
    parcels BIGINT NOT NULL,
    size BIGINT NOT NULL
);

CREATE TABLE pqmatrix_vault_parcels (
    user_id TEXT NOT NULL,
    serial BIGINT NOT NULL,
    parcel BLOB NOT NULL,
    PRIMARY KEY (user_id, serial)
);
