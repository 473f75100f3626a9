"""The commands for rooms."""

from ..._types import MODES
from .building import ROOM, USER, Commands, add_command, add_group, add_policy, add_reason, add_verified_only


def add(commands: Commands) -> None:
    actions = add_group(commands, "room", "room:list_rooms", "create, join and manage rooms")
    add_command(actions, "list", "room:list_rooms", "list your rooms and invites")
    create = add_command(actions, "create", "room:create", "create a private, encrypted room")
    create.add_argument("name")
    create.add_argument("--invite", action="append", default=[], metavar="USER", help=f"{USER}; may be repeated")
    create.add_argument("--alias", help="an address for the room, such as plans")
    modes = "preferred lets classical devices read, required does not, and authenticated adds ML-DSA signatures"
    create.add_argument(
        "--mode", type=str.lower, choices=MODES, default="required", help=f"{modes} (default: required)"
    )
    add_policy(create)
    more = "It accepts the person's invitation, or else invites them to a new room."
    direct = add_command(actions, "direct", "room:direct", "find or start a direct chat", more)
    direct.add_argument("user", help=USER)
    direct.add_argument("--mode", type=str.lower, choices=MODES, help=f"{modes} (default for a new chat: required)")
    _add_members(actions)
    add_command(actions, "join", "room:join", "join a room, or accept an invite").add_argument("room", help=ROOM)
    add_command(actions, "leave", "room:leave", "leave a room, or decline an invite").add_argument("room", help=ROOM)
    policy = add_command(
        actions, "policy", "room:policy", "show or tighten a room's policy", "It can never be loosened."
    )
    policy.add_argument("room", help=ROOM)
    policy.add_argument("mode", nargs="?", type=str.lower, choices=MODES, help=modes)
    add_policy(policy)
    rekey = add_command(actions, "rekey", "room:rekey", "make every sender in a room change keys now")
    rekey.add_argument("room", help=ROOM)
    rekey.add_argument("--rotate", action="store_true", help="replace this device's prekeys first, as after a theft")
    add_verified_only(rekey)
    status = add_command(commands, "status", "status:status", "show each room's protection, and what holds it back")
    status.add_argument("room", nargs="?", help=ROOM)


def _add_members(actions: Commands) -> None:
    invite = add_command(actions, "invite", "members:invite", "invite people")
    invite.add_argument("room", help=ROOM)
    invite.add_argument("users", nargs="+", metavar="user", help=USER)
    history = "also give their cross-signed devices the keys of earlier messages"
    invite.add_argument("--share-history", action="store_true", help=history)
    add_verified_only(invite)
    members = add_command(actions, "members", "members:members", "list who is in a room, invited or banned")
    members.add_argument("room", help=ROOM)
    kick = add_command(actions, "kick", "members:kick", "remove someone, or withdraw their invitation")
    ban = add_command(actions, "ban", "members:ban", "remove someone, and keep them out")
    unban = add_command(actions, "unban", "members:unban", "lift a ban", "The person can then be invited again.")
    for parser in (kick, ban, unban):
        parser.add_argument("room", help=ROOM)
        parser.add_argument("user", help=USER)
    add_reason(kick)
    add_reason(ban)
