"""A login's tokens and pickle key: in the system keyring where there is one, else in a private file."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from secrets import token_hex

import keyring
import msgspec

from .._nio.tokens import Tokens
from .._session import limits
from .._session.errors import Cause, Failure
from .._sharing.limits import RETRY_SECONDS
from .._sharing.venue import try_lock
from .._types import StoreError
from .output import note
from .profiles import Account, Profile

FILE = "secrets.json"
_SERVICE = "pqmatrix"
# Backends let their platform's own errors through, such as D-Bus's.
_KEYRING_ERRORS = (Exception,)


class Credentials(msgspec.Struct, frozen=True, omit_defaults=True):
    access_token: str
    pickle_key: str
    refresh_token: str | None = None
    client_id: str | None = None
    token_endpoint: str | None = None
    revocation_endpoint: str | None = None

    @classmethod
    def of(cls, tokens: Tokens, pickle_key: str) -> "Credentials":
        return cls(pickle_key=pickle_key, **asdict(tokens))

    @property
    def tokens(self) -> Tokens:
        return Tokens(
            self.access_token, self.refresh_token, self.client_id, self.token_endpoint, self.revocation_endpoint
        )

    def __repr__(self) -> str:
        return "Credentials(...)"


def save(profile: Profile, credentials: Credentials, *, use_keyring: bool) -> str | None:
    """Returns the keyring entry, or None if they went into the file."""
    try:
        # Below 1 are the backends that store nothing, or store it in the clear.
        if use_keyring and keyring.get_keyring().priority >= 1:
            entry = f"{profile.name}-{token_hex(4)}"
            keyring.set_password(_SERVICE, entry, msgspec.json.encode(credentials).decode())
            (profile.folder / FILE).unlink(missing_ok=True)
            return entry
    except _KEYRING_ERRORS as error:
        note(f"The system keyring did not take the secrets, so they go into a private file: {error}")
    profile.write(FILE, credentials)
    return None


def save_renewed(profile: Profile, account: Account, pickle_key: str, tokens: Tokens) -> None:
    """Replaces a login's tokens where they are kept. Raises `StoreError`, whose message the client passes on."""
    renewed = Credentials.of(tokens, pickle_key)
    if account.keyring_entry is None:
        try:
            profile.write(FILE, renewed)
        except OSError as error:
            raise StoreError(f"{profile.folder / FILE}: {error.strerror}") from error
        profile.flush()
    else:
        try:
            keyring.set_password(_SERVICE, account.keyring_entry, msgspec.json.encode(renewed).decode())
        except _KEYRING_ERRORS as error:
            raise StoreError("the system keyring did not take them; is it unlocked?") from error


@asynccontextmanager
async def renewal_turn(profile: Profile, account: Account) -> AsyncIterator[Tokens]:
    """Keeps the profile's other commands from renewing, and gives the saved tokens. Raises `StoreError`."""
    lock = None
    try:
        try:
            async with asyncio.timeout(limits.RENEWAL_TURN_SECONDS):
                while not (lock := try_lock(profile.folder / "renewal.lock")):
                    await asyncio.sleep(RETRY_SECONDS)
            saved = load(profile, account)
        except TimeoutError:
            raise StoreError("another command is renewing it, and has not finished") from None
        except (Failure, OSError) as error:
            raise StoreError(str(error)) from error
        yield saved.tokens
    finally:
        if lock:
            lock.release()


def load(profile: Profile, account: Account) -> Credentials:
    if account.keyring_entry is None:
        found = profile.read(FILE, Credentials)
    else:
        try:
            text = keyring.get_password(_SERVICE, account.keyring_entry)
            found = msgspec.json.decode(text, type=Credentials) if text else None
        except _KEYRING_ERRORS as error:
            raise Failure(f"Cannot read the system keyring; is it unlocked? ({error})", Cause.STORE) from error
    if found is None:
        place = "the system keyring" if account.keyring_entry else profile.folder / FILE
        raise Failure(
            f"This login's secrets are not in {place}; if they are lost, run `pqmatrix logout --force`",
            Cause.STORE,
        )
    return found


def remove_from_keyring(account: Account) -> None:
    if account.keyring_entry:
        try:
            keyring.delete_password(_SERVICE, account.keyring_entry)
        except _KEYRING_ERRORS as error:
            note(f"Could not remove the entry {account.keyring_entry} from the system keyring: {error}")
