"""`cross-sign`."""

import os
from urllib.parse import quote

from ... import AsyncClient
from ..._session.bounded import json_of
from ..._session.errors import refusal
from ..connection import connected
from ..invocation import Invocation
from ..prompts import read_secret

_VARIABLE = "PQMATRIX_RECOVERY_KEY"


async def cross_sign(call: Invocation) -> None:
    arguments = call.arguments
    async with connected(call) as client:
        recovery_key = password = None
        if arguments.renew or arguments.replace:
            password = read_secret(f"password for {client.user_id}", "PQMATRIX_PASSWORD", arguments.password_file)
        # When replacing, the key is optional: given, it stays the account's recovery key.
        is_key_offered = arguments.secret_file or os.environ.get(_VARIABLE)
        if (
            is_key_offered
            or arguments.renew
            or (not (arguments.replace or await client.is_cross_signed()) and await _has_recovery(client))
        ):
            recovery_key = read_secret(
                "recovery key of the account (not of the vault)", _VARIABLE, arguments.secret_file
            )
        new_key = await client.cross_sign(
            recovery_key, renew=arguments.renew, replace=arguments.replace, password=password
        )
    lines = ["This device is cross-signed."]
    if new_key:
        lines += [
            "The account's recovery key signs further devices, here or in Element.",
            "Keep it safe; it is shown only once:",
            new_key,
        ]
    call.out.result({"cross_signed": True, "recovery_key": new_key}, *lines)


async def _has_recovery(client: AsyncClient) -> bool:
    path = f"/_matrix/client/v3/user/{quote(client.user_id, safe='')}/account_data/m.secret_storage.default_key"
    async with await client.send("GET", path, headers={"Authorization": f"Bearer {client.access_token}"}) as response:
        if response.status not in (200, 404):
            raise refusal("look for the account's recovery key", response.status)
        return "key" in await json_of(response)
