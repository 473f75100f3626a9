"""The account's own data on the homeserver."""

from typing import Any, TypeVar

from ..base.flows import Flow, RequestFailed, call, client_path

T = TypeVar("T")


def get(user_id: str, name: str, shape: type[T]) -> Flow[T | None]:
    try:
        return (yield from call("GET", client_path("user", user_id, "account_data", name), None, shape))
    except RequestFailed as error:
        if error.errcode == "M_NOT_FOUND":
            return None
        raise


def put(user_id: str, name: str, content: object) -> Flow[None]:
    yield from call("PUT", client_path("user", user_id, "account_data", name), content, dict[str, Any])
