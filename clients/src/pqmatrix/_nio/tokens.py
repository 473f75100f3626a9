"""A login's tokens, as an application saves and restores them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tokens:
    """All that is needed to use a login and to renew it. Both tokens are secrets, and `repr` leaves them out.

    Each field is a string or None, so `dataclasses.asdict(tokens)` fits in JSON and `Tokens(**saved)` reads it back.
    """

    access_token: str = field(repr=False)
    # None if the login cannot be renewed.
    refresh_token: str | None = field(default=None, repr=False)
    # Only an OAuth login has the next three. Any other is renewed at the homeserver's `/refresh`.
    client_id: str | None = None
    token_endpoint: str | None = None
    revocation_endpoint: str | None = None
