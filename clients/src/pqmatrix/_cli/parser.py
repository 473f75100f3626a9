"""The commands, their options and their help."""

import argparse
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TypeAlias

from .._types import ML_KEMS, MODES

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_EPILOG = """\
to begin:
  pqmatrix login @alice:example.org
  pqmatrix room create Plans --invite @bob:example.org
  pqmatrix chat

exit codes:
  0 done, 1 failed, 2 bad arguments or config, 3 login needed or refused,
  4 server unreachable, 5 store locked or unreadable, 6 refused for safety"""
_ROOM = "a room's name, #alias or !id"
_USER = "@bob:example.org, or bob on your own server"


def default_profile() -> str:
    return os.environ.get("PQMATRIX_PROFILE") or "default"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pqmatrix",
        description="Matrix with post-quantum end-to-end encryption.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"pqmatrix {version('pqmatrix')}")
    _add_common_options(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for add in (_add_account, _add_messages, _add_rooms, _add_trust, _add_vault, _add_tools):
        add(commands)
    defaults = argparse.Namespace(profile=default_profile(), json=False, verbose=False)
    arguments, rest = parser.parse_known_args(argv, defaults)
    # Before Python 3.13, argparse drops the text in `send ROOM -f FILE TEXT`.
    if arguments.command == "send" and not any(word.startswith("-") and word != "-" for word in rest):
        arguments.text = [*arguments.text, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.command is None:
        parser.exit(2, parser.format_help())
    return arguments


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    """With no defaults of their own, they work both before and after the command."""
    group = parser.add_argument_group("common options", argument_default=argparse.SUPPRESS)
    group.add_argument("-p", "--profile", metavar="NAME", help="which login to use (or set PQMATRIX_PROFILE)")
    group.add_argument("--json", action="store_true", help="print results as JSON, one value a line")
    group.add_argument("-v", "--verbose", action="store_true", help="print the libraries' logs")


def _command(commands: Commands, name: str, handler: str, summary: str, more: str = "") -> argparse.ArgumentParser:
    """`handler` is "module:function" under `commands`, imported only when it is needed."""
    description = f"{summary[0].upper()}{summary[1:]}. {more}"
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    _add_common_options(parser)
    return parser


def _group(commands: Commands, name: str, default_handler: str, summary: str) -> Commands:
    return _command(commands, name, default_handler, summary).add_subparsers(metavar="ACTION", title="actions")


def _add_secret(parser: argparse.ArgumentParser, option: str, what: str, variable: str) -> None:
    text = f"read {what} from this file, not from {variable}, a prompt or standard input"
    parser.add_argument(option, type=Path, metavar="FILE", help=text)


def _add_verified_only(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--verified-only", action="store_true", help="refuse to give keys to unverified devices")


def _add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--min-kem", type=str.upper, choices=ML_KEMS, help="the weakest KEM that gets keys")


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _add_account(commands: Commands) -> None:
    login = _command(commands, "login", "login:login", "log in, as a new device", "Also renews an expired login.")
    login.add_argument("user", nargs="?", help="@alice:example.org, or alice with --server")
    login.add_argument("--server", help="the homeserver's URL, or a domain to look it up at (default: the user's)")
    login.add_argument("--device-name", default="pqmatrix", metavar="NAME", help="what others see this device as")
    method = login.add_mutually_exclusive_group()
    method.add_argument("--token", action="store_true", help="use the access token of a device that has no keys yet")
    method.add_argument("--login-token", action="store_true", help="use a one-time token from single sign-on")
    _add_secret(login, "--secret-file", "the password or token", "PQMATRIX_PASSWORD or PQMATRIX_TOKEN")
    logout = _command(commands, "logout", "logout:logout", "back up to the vault, log out, and delete local secrets")
    logout.add_argument("--force", action="store_true", help="even if keys would be lost or the server is not told")
    _command(commands, "profiles", "login:profiles", "list the logins on this machine")


def _add_messages(commands: Commands) -> None:
    _add_verified_only(_command(commands, "chat", "chat:chat", "open the chat, in this terminal"))
    send = _command(commands, "send", "send:send", "send text or files")
    send.add_argument("room", help=_ROOM)
    send.add_argument("text", nargs="*", help="the message; with no text and no file, or with -, standard input")
    send.add_argument("-f", "--file", type=Path, action="append", default=[], help="attach a file; may be repeated")
    _add_verified_only(send)
    more = "It resumes where the last listen stopped."
    listen = _command(commands, "listen", "listen:listen", "print messages as they arrive", more)
    listen.add_argument("--once", action="store_true", help="print what has arrived, and exit")
    history = _command(commands, "history", "history:history", "print a room's latest messages")
    history.add_argument("room", help=_ROOM)
    history.add_argument("-n", "--count", type=_positive, default=20, help="how many (default: 20)")
    for parser in (listen, history):
        parser.add_argument("--save-files", type=Path, metavar="FOLDER", help="download attachments into this folder")


def _add_rooms(commands: Commands) -> None:
    actions = _group(commands, "room", "room:list_rooms", "create, join and manage rooms")
    _command(actions, "list", "room:list_rooms", "list your rooms and invites")
    create = _command(actions, "create", "room:create", "create a private, encrypted room")
    create.add_argument("name")
    create.add_argument("--invite", action="append", default=[], metavar="USER", help=f"{_USER}; may be repeated")
    create.add_argument("--alias", help="an address for the room, such as plans")
    modes = "preferred lets classical devices read, required does not, and authenticated adds ML-DSA signatures"
    create.add_argument(
        "--mode", type=str.lower, choices=MODES, default="required", help=f"{modes} (default: required)"
    )
    _add_policy(create)
    invite = _command(actions, "invite", "room:invite", "invite people")
    invite.add_argument("room", help=_ROOM)
    invite.add_argument("users", nargs="+", metavar="user", help=_USER)
    _command(actions, "join", "room:join", "join a room, or accept an invite").add_argument("room", help=_ROOM)
    _command(actions, "leave", "room:leave", "leave a room, or decline an invite").add_argument("room", help=_ROOM)
    policy = _command(actions, "policy", "room:policy", "show or tighten a room's policy", "It can never be loosened.")
    policy.add_argument("room", help=_ROOM)
    policy.add_argument("mode", nargs="?", type=str.lower, choices=MODES, help=modes)
    _add_policy(policy)
    rekey = _command(actions, "rekey", "room:rekey", "make every sender in a room change keys now")
    rekey.add_argument("room", help=_ROOM)
    rekey.add_argument("--rotate", action="store_true", help="replace this device's prekeys first, as after a theft")
    _add_verified_only(rekey)
    status = _command(commands, "status", "status:status", "show each room's protection, and what holds it back")
    status.add_argument("room", nargs="?", help=_ROOM)


def _add_trust(commands: Commands) -> None:
    more = "One side names the other, who runs `pqmatrix verify` alone or uses another client. Both compare emoji."
    verify = _command(commands, "verify", "verify:verify", "verify a device, by emoji or by fingerprint", more)
    verify.add_argument("user", nargs="?", help=f"{_USER}; without one, wait for a request")
    verify.add_argument("device", nargs="?", help="its id, if the user has several")
    method = verify.add_mutually_exclusive_group()
    method.add_argument(
        "--fingerprint", nargs="+", metavar="DIGITS", help="what `pqmatrix fingerprint` shows its owner"
    )
    method.add_argument("--block", action="store_true", help="give this device no more keys, until it is verified")
    verify.add_argument(
        "--timeout", type=_positive, default=300, metavar="SECONDS", help="for each step (default: 300)"
    )
    _command(commands, "fingerprint", "devices:fingerprint", "show this device's post-quantum fingerprint")
    devices = _command(commands, "devices", "devices:devices", "list your devices and those in your rooms")
    devices.add_argument("user", nargs="?", help=_USER)
    more = "The account's cross-signing keys are made if there are none. Otherwise its recovery key is asked for."
    sign = _command(
        commands, "cross-sign", "cross_sign:cross_sign", "sign this device, so that Element trusts it", more
    )
    change = sign.add_mutually_exclusive_group()
    change.add_argument("--renew", action="store_true", help="make a new self-signing key, to mend a void signature")
    change.add_argument("--replace", action="store_true", help="make new keys; everyone must then verify you again")
    _add_secret(sign, "--secret-file", "the account's recovery key", "PQMATRIX_RECOVERY_KEY")
    _add_secret(sign, "--password-file", "the password for --renew or --replace", "PQMATRIX_PASSWORD")


def _add_vault(commands: Commands) -> None:
    actions = _group(commands, "vault", "vault:status", "back up room keys on the server, and restore them")
    _command(actions, "status", "vault:status", "show whether there is a vault, and whether this device uses it")
    create = _command(actions, "create", "vault:create", "create the vault, and show its recovery key once")
    restore = _command(actions, "restore", "vault:restore", "take all keys from the vault, and back up to it from now")
    _command(actions, "backup", "vault:back_up", "upload waiting keys now")
    change = _command(actions, "passphrase", "vault:change_passphrase", "change or remove the vault's passphrase")
    for parser in (restore, change):
        _add_secret(parser, "--secret-file", "the passphrase or recovery key", "PQMATRIX_VAULT_SECRET")
    for parser in (create, change):
        _add_secret(parser, "--passphrase-file", "the new passphrase", "PQMATRIX_NEW_PASSPHRASE")
        parser.add_argument("--no-passphrase", action="store_true", help="let only the recovery key open the vault")
    delete = _command(actions, "delete", "vault:delete", "delete the vault; devices keep their own keys")
    delete.add_argument("--yes", action="store_true", help="do not ask")


def _add_tools(commands: Commands) -> None:
    doctor = _command(commands, "doctor", "doctor:doctor", "check the server and this device, and suggest remedies")
    doctor.add_argument("--server", help="check this homeserver alone, without a login")
    doctor.add_argument("--openssl", default="openssl", metavar="PROGRAM", help="OpenSSL 3.5 or later, to check TLS")
    run = commands.add_parser(
        "run",
        help="run a matrix-nio bot, unmodified, post-quantum",
        description="Run a matrix-nio bot, unmodified, post-quantum. It keeps its own login and exit code.",
        usage="pqmatrix run script.py [argument ...]\n       pqmatrix run -m module [argument ...]",
        allow_abbrev=False,
    )
    run.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    run.add_argument("target", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
