"""The commands that concern other people: direct chats, invitations, the member list, kicks and bans."""

from functools import partial
from typing import cast, get_args

from .._session.direct import is_unknown
from .._session.errors import Failure
from .._session.invitations import invite_with_history
from .._session.members import DONE, Sanction, list_members, sanction
from .._types import IdentityState, Mode
from . import reports
from .badges import identifier
from .command import USER, Command
from .failures import answer, sorting_failures
from .model import Model, joined
from .person import Person


class MemberCommands:
    def __init__(self, model: Model, person: Person) -> None:
        self._model = model
        self._client = model.client
        self._person = person

    @property
    def commands(self) -> tuple[Command, ...]:
        with_policy, with_reason = rf"{USER}(?:\s+({'|'.join(get_args(Mode))}))?", rf"{USER}(?:\s+(.+))?"
        return (
            Command("/dm @USER [POLICY]", "Open or start a direct chat", self._direct, with_policy),
            Command(
                "/invite @USER [history]",
                "Invite, and maybe share the history",
                self._invite,
                rf"{USER}(?:\s+(history))?",
            ),
            Command("/members", "Who is here, invited or banned", self._members),
            Command("/kick @USER [REASON]", "Remove someone", partial(self._sanction, "kick"), with_reason),
            Command(
                "/ban @USER [REASON]", "Remove someone, and keep them out", partial(self._sanction, "ban"), with_reason
            ),
            Command("/unban @USER", "Lift a ban", partial(self._sanction, "unban"), USER),
        )

    async def _direct(self, user_id: str, mode: str) -> None:
        with sorting_failures():
            direct = self._model.direct
            if room := await direct.find(user_id):
                self._person.go_to(room.room_id)
            elif invitation := direct.invitation_from(user_id):
                self._person.go_to(await direct.join(invitation.room_id))
            else:
                if await self._agrees_to_start(user_id):
                    self._person.go_to(await direct.start(user_id, cast(Mode, mode or "required")))
                return
        if mode:
            self._person.tell("This direct chat keeps its policy. /policy tightens it")

    async def _agrees_to_start(self, user_id: str) -> bool:
        direct, name = self._model.direct, identifier(user_id)
        if fault := next(filter(None, map(direct.fault, direct.rooms_with(user_id))), None):
            question = f"You have a direct chat with {name}, but {identifier(fault)}. Start a new one?"
        elif await is_unknown(self._client, user_id):
            question = f"The server knows no {name}. Invite them anyway?"
        else:
            return True
        return bool(await self._person.ask("Start a direct chat", question, "Start it"))

    async def _invite(self, user_id: str, with_history: str) -> None:
        room = joined(self._model.current)
        if not with_history:
            await answer(self._client.room_invite(room.id, user_id))
            return
        if not room.state.encrypted:
            raise Failure("This room is not encrypted, so it has no keys to share")
        name = identifier(user_id)
        question = (
            f"Invite {name}, and give their cross-signed devices the keys of earlier messages? That cannot be undone."
        )
        if (await answer(self._client.user_identity(user_id))).state is not IdentityState.VERIFIED:
            question += f"\n\n{name} is not verified, so a server could be posing as them. /verify checks that."
        if await self._person.ask("Share the history", question, "Invite and share"):
            history = await answer(invite_with_history(self._client, room.id, user_id))
            self._person.tell(history.report(user_id), is_failure=bool(history.owed or not history.served))

    async def _members(self) -> None:
        members = await answer(list_members(self._client, joined(self._model.current).id))
        await self._person.ask("Members", reports.member_list(members))

    async def _sanction(self, kind: Sanction, user_id: str, reason: str = "") -> None:
        room = joined(self._model.current)
        question = "A reason is never encrypted. The room's servers can read it, and so can whoever joins later."
        if reason and room.state.encrypted and not await self._person.ask("Not encrypted", question, "Give the reason"):
            return
        with sorting_failures():
            await sanction(self._client, room.id, user_id, kind, reason or None)
        self._person.tell(f"{DONE[kind]} {user_id}")
