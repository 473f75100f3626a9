"""Opens a client's store, and reads the stock nio store that it replaces."""

import warnings
from pathlib import Path
from urllib.parse import quote

import nio
from nio.crypto.sessions import derive_pickle_key
from nio.store import SqliteMemoryStore

from .._machine import MEGOLM, PUBLIC_PICKLE_KEYS, Identity, Legacy, LegacyDevice, Machine, Trust
from .._types import Settings, StoreError


def open_machine(
    user_id: str, device_id: str, store_path: str | None, config: nio.ClientConfig, settings: Settings
) -> Machine | None:
    """None if the client is set up without encryption."""
    if not config.encryption_enabled:
        return None
    if config.store is SqliteMemoryStore:
        return Machine.open(None, user_id, device_id, config.pickle_key, settings)
    if not store_path:
        return None
    folder = Path(store_path)
    if not folder.is_dir():
        raise StoreError(f"store_path {store_path!r} is not a folder")
    if config.pickle_key in PUBLIC_PICKLE_KEYS:
        warnings.warn(
            "pickle_key is empty or nio's default, so only file permissions protect the keys in the store. "
            "Give a new device its own pickle_key in AsyncClientConfig.",
            stacklevel=3,
        )
    path = folder / f"{quote(f'{user_id}_{device_id}', safe='@')}.pqmatrix.db"
    return Machine.open(
        path,
        user_id,
        device_id,
        config.pickle_key,
        settings,
        read_legacy=lambda: _read_nio_store(user_id, device_id, folder, config),
    )


def _read_nio_store(user_id: str, device_id: str, folder: Path, config: nio.ClientConfig) -> Legacy | None:
    path = folder / (config.store_name or f"{user_id}_{device_id}.db")
    if not (config.store and path.exists()):
        return None
    try:
        store = config.store(user_id, device_id, str(folder), config.pickle_key, config.store_name)
        try:
            return _read(store)
        finally:
            store.database.close()
    except Exception as error:
        # Carrying on would give the device a new identity and orphan its history.
        raise StoreError(f"Cannot take over the nio store {path}; is the pickle key right? ({error})") from error


def _read(store: nio.store.MatrixStore) -> Legacy | None:
    account = store.load_account()
    if account is None:
        return None
    key = derive_pickle_key()
    return Legacy(
        account=(account.pickle().decode(), key),
        olm_sessions=[
            (curve25519, (session.pickle().decode(), key))
            for curve25519, sessions in store.load_sessions().items()
            for session in reversed(sessions)
        ],
        room_keys=[
            {
                "algorithm": MEGOLM,
                "room_id": session.room_id,
                "sender_key": session.sender_key,
                "sender_claimed_keys": {"ed25519": session.ed25519},
                "forwarding_curve25519_key_chain": session.forwarding_chain,
                "session_key": session.export_session(session.first_known_index),
            }
            for session in store.load_inbound_group_sessions()
        ],
        devices=[
            LegacyDevice(
                Identity(d.user_id, d.id, d.ed25519, d.curve25519, ""),
                d.display_name,
                Trust(d.trust_state.value),
                d.deleted,
            )
            for d in store.load_device_keys()
        ],
        encrypted_rooms=store.load_encrypted_rooms(),
        sync_token=store.load_sync_token(),
    )
