"""People's identities without a query, for lists in the command and the chat."""

from collections.abc import Iterable

from .._types import UserIdentity
from .client import AsyncClient


def known_identities(client: AsyncClient, user_ids: Iterable[str]) -> list[UserIdentity]:
    """By the last query for each user's devices, sorted by user."""
    people = client._loaded().machine.people
    return [people.known_identity(user_id) for user_id in sorted(set(user_ids))]
