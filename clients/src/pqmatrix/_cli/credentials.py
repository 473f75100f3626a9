"""A login's access token and pickle key: in the system keyring where there is one, else in a private file."""

from secrets import token_hex

import keyring
import msgspec

from .._session.errors import Cause, Failure
from .output import note
from .profiles import Account, Profile

FILE = "secrets.json"
_SERVICE = "pqmatrix"
# Backends let their platform's own errors through, such as D-Bus's.
_KEYRING_ERRORS = (Exception,)


class Credentials(msgspec.Struct, frozen=True):
    access_token: str
    pickle_key: str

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
