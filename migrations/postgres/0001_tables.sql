-- A device that has published keys. Its rows count only while `identity` matches its device keys.
CREATE TABLE pqmatrix_devices (
    id BIGSERIAL PRIMARY KEY,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    identity BYTEA NOT NULL,
    serial BIGINT NOT NULL,
    rotating_key_id BYTEA,
    rotating_key BYTEA,
    updated_ts BIGINT NOT NULL,
    UNIQUE (user_id, device_id)
);

-- One row for each upload: a row a key would waste a fifth of every page. The first `remaining`
-- keys are unclaimed, so a claim changes a counter and never rewrites `keys`.
CREATE TABLE pqmatrix_one_time_keys (
    device BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    key_size INTEGER NOT NULL,
    remaining INTEGER NOT NULL,
    created_ts BIGINT NOT NULL,
    keys BYTEA NOT NULL,
    PRIMARY KEY (device, serial)
);

-- Keys do not compress, and uncompressed values can be sliced without reading them whole.
ALTER TABLE pqmatrix_one_time_keys ALTER COLUMN keys SET STORAGE EXTERNAL;

CREATE TABLE pqmatrix_ciphertexts (
    device BIGINT NOT NULL,
    id BYTEA NOT NULL,
    sender TEXT NOT NULL,
    size INTEGER NOT NULL,
    epoch_id BYTEA NOT NULL,
    header BYTEA NOT NULL,
    wrap BYTEA NOT NULL,
    created_ts BIGINT NOT NULL,
    PRIMARY KEY (device, id)
);

CREATE INDEX pqmatrix_ciphertexts_by_sender ON pqmatrix_ciphertexts (sender, size);

CREATE TABLE pqmatrix_rosters (
    hash BYTEA PRIMARY KEY,
    sender TEXT NOT NULL,
    roster BYTEA NOT NULL,
    updated_ts BIGINT NOT NULL
);

CREATE INDEX pqmatrix_rosters_by_sender ON pqmatrix_rosters (sender);

-- A user's key backup, which the server cannot read. `parcels` and `size` total the rows of the next table.
CREATE TABLE pqmatrix_vaults (
    user_id TEXT PRIMARY KEY,
    id BYTEA NOT NULL,
    record BYTEA NOT NULL,
    parcels BIGINT NOT NULL,
    size BIGINT NOT NULL
);

CREATE TABLE pqmatrix_vault_parcels (
    user_id TEXT NOT NULL,
    serial BIGINT NOT NULL,
    parcel BYTEA NOT NULL,
    PRIMARY KEY (user_id, serial)
);

-- Ciphertext does not compress.
ALTER TABLE pqmatrix_vault_parcels ALTER COLUMN parcel SET STORAGE EXTERNAL;
