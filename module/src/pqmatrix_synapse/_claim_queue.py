"""Lets small claims that arrive together share one transaction, which is most of what a claim costs."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from twisted.internet.defer import DeferredLock, DeferredSemaphore

from ._database import Database
from ._devices import Address, check_distinct
from ._messages import Claim, Keys
from ._prekeys import Prekeys

# Larger claims run alone, so that nobody waits long behind them.
SMALL_CLAIM = 8
_GROUP = 64
# A user's further claims wait outside the queue, so a flood delays mostly its own.
_TICKETS_PER_USER = 8


@dataclass
class _Ticket:
    caller: Address
    claim: Claim
    outcome: Keys | Exception | None = None


class ClaimQueue:
    def __init__(self, database: Database, prekeys: Prekeys) -> None:
        self._database = database
        self._prekeys = prekeys
        self._turn = DeferredLock()
        self._waiting: list[_Ticket] = []
        self._users: WeakValueDictionary[str, DeferredSemaphore] = WeakValueDictionary()

    async def claim(self, caller: Address, claim: Claim) -> Keys:
        """Nothing waits for company: a group is whatever came during the transaction before it."""
        check_distinct(claim.devices)
        async with self._database.holding(self._users.setdefault(caller.user_id, DeferredSemaphore(_TICKETS_PER_USER))):
            self._waiting.append(ticket := _Ticket(caller, claim))
            async with self._database.holding(self._turn):
                while ticket.outcome is None:
                    await self._serve_group()
        if isinstance(ticket.outcome, Exception):
            raise ticket.outcome
        return ticket.outcome

    async def _serve_group(self) -> None:
        group, self._waiting = self._waiting[:_GROUP], self._waiting[_GROUP:]
        claims = [(ticket.caller, ticket.claim) for ticket in group]
        outcomes: list[Keys | Exception]
        try:
            outcomes = [*await self._database.run("keys_claim", self._prekeys.claim_together, claims, caller="claims")]
        except Exception as error:
            outcomes = [error] * len(group)
        for ticket, outcome in zip(group, outcomes, strict=True):
            ticket.outcome = outcome
