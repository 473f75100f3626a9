"""`login` and `profiles`."""

import secrets
import shutil
from contextlib import suppress
from typing import cast

import aiohttp
import nio
from msgspec.structs import replace

from ... import AsyncClient, CrossSigningError, VaultError
from ..._session.bounded import json_of
from ..._session.errors import Cause, Failure, ok, refusal
from ..._session.sync import catch_up
from .. import credentials
from ..connection import bare_client, greet, make_client, opened
from ..credentials import Credentials
from ..discovery import TIMEOUT, find_homeserver
from ..invocation import Invocation
from ..output import note, table
from ..place import Place
from ..profiles import Account, Profile
from ..prompts import read_secret


async def login(call: Invocation) -> None:
    profile = call.profile
    with profile.locked():
        account = await (_renew(call) if profile.is_logged_in else _log_in_afresh(call))
        async with opened(call) as client:
            await catch_up(client)
            if Place.load(profile).since is None:
                Place(client.next_batch).save(profile)
            ok(await client.keys_upload(), "publish this device's keys")
            place = "the system keyring" if account.keyring_entry else str(profile.folder / credentials.FILE)
            call.out.result(
                {**_describe(profile, account), "fingerprint": client.pq_fingerprint(), "secrets": place},
                f"Logged in as {account.user_id}, device {account.device_id}, at {account.homeserver}.",
                f"Its secrets are in {place}.",
            )
            await _suggest_next_steps(client)


async def profiles(call: Invocation) -> None:
    found = [_describe(profile, profile.account()) for profile in Profile.all()]
    rows = table(("PROFILE", "USER", "DEVICE", "SERVER"), *(list(row.values()) for row in found))
    call.out.result(found, *(rows if found else ["Nobody is logged in."]))


def _describe(profile: Profile, account: Account) -> dict[str, str]:
    return {
        "profile": profile.name,
        "user_id": account.user_id,
        "device_id": account.device_id,
        "homeserver": account.homeserver,
    }


async def _log_in_afresh(call: Invocation) -> Account:
    user, server = call.arguments.user or "", call.arguments.server
    server = server or user.partition(":")[2]
    if not server or not (user or call.arguments.token or call.arguments.login_token):
        raise Failure("Name the user and the server, as in `pqmatrix login @alice:example.org`", Cause.USAGE)
    user = f"@{user.removeprefix('@')}" if ":" in user else user.removeprefix("@")
    account, token = await _authenticate(call, await find_homeserver(server), user, None)
    return _save(call, account, Credentials(token, secrets.token_urlsafe(32)))


async def _renew(call: Invocation) -> Account:
    """After a soft logout the device lives on. Otherwise a new one takes over its room keys."""
    old = call.profile.account()
    taken = Failure(
        f"The profile {call.profile.name} is logged in as {old.user_id}; log out, or add a login with --profile NAME",
        Cause.USAGE,
    )
    if (call.arguments.user or old.user_id).removeprefix("@") not in (old.user_id[1:], old.user_id[1:].split(":")[0]):
        raise taken
    homeserver = await find_homeserver(call.arguments.server or old.homeserver)
    async with opened(call) as old_client:
        is_device_alive = True
        # The old token goes to no other address than the one that issued it.
        if homeserver == old.homeserver:
            answer = await greet(old_client)
            if not (isinstance(answer, nio.ErrorResponse) and answer.status_code == "M_UNKNOWN_TOKEN"):
                ok(answer, "check the login")
                raise taken
            is_device_alive = answer.soft_logout
        account, token = await _authenticate(call, homeserver, old.user_id, old.device_id if is_device_alive else None)
        blocked = [device for device in old_client.device_store if device.blacklisted and not device.deleted]
        renewed = Credentials(token, old_client.config.pickle_key)
        if account.device_id != old.device_id:
            await _hand_over_keys(call, old_client, make_client(call.profile, account, renewed, call.config.settings))
    account = _save(call, account, renewed)
    credentials.remove_from_keyring(old)
    if account.device_id != old.device_id:
        shutil.rmtree(call.profile.store_folder(old))
        note(f"The device {old.device_id} is gone, and with it all verifications. Its messages stay readable")
        note("They are labelled classical, since their keys were imported")
        for device in blocked:
            note(f"A block has ended; renew it with `pqmatrix verify {device.user_id} {device.id} --block`")
    return account


async def _hand_over_keys(call: Invocation, old: AsyncClient, new: AsyncClient) -> None:
    path, passphrase = call.profile.folder / "handover", secrets.token_urlsafe(32)
    try:
        path.unlink(missing_ok=True)
        # A random passphrase needs no stretching.
        await old.export_keys(str(path), passphrase, count=1)
        await new.import_keys(str(path), passphrase)
    finally:
        path.unlink(missing_ok=True)
        await new.close()


async def _authenticate(call: Invocation, homeserver: str, user: str, device_id: str | None) -> tuple[Account, str]:
    arguments = call.arguments
    is_token = arguments.token or arguments.login_token
    if is_token:
        secret = read_secret("token", "PQMATRIX_TOKEN", arguments.secret_file).strip()
        if not (secret.isascii() and secret.isprintable()):
            raise Failure("That is not a token: a token is one line of ASCII", Cause.USAGE)
    else:
        secret = read_secret(f"password for {user}", "PQMATRIX_PASSWORD", arguments.secret_file)
    async with bare_client(homeserver, user, device_id) as client:
        response: nio.WhoamiResponse | nio.LoginResponse | nio.ErrorResponse
        if arguments.token:
            client.access_token = secret
            response = await greet(client)
        else:
            password, token = (None, secret) if is_token else (secret, None)
            response = await client.login(password, arguments.device_name, token)
        if isinstance(response, nio.ErrorResponse) and response.status_code in ("M_FORBIDDEN", "M_UNKNOWN_TOKEN"):
            raise Failure("The token is wrong or has expired" if is_token else "Wrong user or password", Cause.LOGIN)
        who = cast(nio.WhoamiResponse | nio.LoginResponse, ok(response, "log in"))
        account = Account(homeserver, who.user_id, who.device_id or "")
        if is_token and user.startswith("@") and user != account.user_id:
            raise Failure(f"The token belongs to {account.user_id}, not to {user}", Cause.LOGIN)
        if arguments.token and account.device_id != device_id:
            await _check_device_is_unused(account, secret)
        return account, client.access_token


async def _check_device_is_unused(account: Account, token: str) -> None:
    """Publishing our keys for another client's device would break that client."""
    if not account.device_id:
        raise Failure("The token belongs to no device, so it cannot be used for encryption", Cause.LOGIN)
    async with (
        aiohttp.ClientSession(timeout=TIMEOUT, headers={"Authorization": f"Bearer {token}"}) as http,
        http.post(
            f"{account.homeserver}/_matrix/client/v3/keys/query", json={"device_keys": {account.user_id: []}}
        ) as response,
    ):
        if response.status != 200:
            raise refusal("tell whether the token's device is in use", response.status)
        users = (await json_of(response)).get("device_keys", {})
        if not (isinstance(users, dict) and isinstance(devices := users.get(account.user_id, {}), dict)):
            raise Failure("Cannot tell whether the token's device is in use: the server's answer makes no sense")
        if account.device_id in devices:
            raise Failure(
                f"Another client holds the keys of device {account.device_id}; use a fresh token or a password",
                Cause.REFUSED,
            )


def _save(call: Invocation, account: Account, secret: Credentials) -> Account:
    account = replace(account, keyring_entry=credentials.save(call.profile, secret, use_keyring=call.config.keyring))
    call.profile.save_account(account)
    return account


async def _suggest_next_steps(client: AsyncClient) -> None:
    with suppress(VaultError):
        vault = await client.vault_status()
        if not vault.exists:
            note("To keep your messages if this device is lost, run `pqmatrix vault create`")
        elif not vault.connected:
            note("To read your earlier messages, run `pqmatrix vault restore`")
    with suppress(CrossSigningError):
        if not await client.is_cross_signed():
            note("For Element to trust this device, run `pqmatrix cross-sign`")
