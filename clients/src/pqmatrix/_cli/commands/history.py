"""`history`."""

from ..._session.history import going_back
from ..._session.messages import decrypted, describe
from ..invocation import Invocation
from ..lookup import looking_up
from ..printer import Printer

# The files of this many messages are fetched side by side.
_BATCH = 100


async def history(call: Invocation) -> None:
    async with looking_up(call) as lookup:
        client, room_id = lookup.client, (await lookup.room(call.arguments.room)).room_id
        found = []
        async for event in going_back(client, room_id, client.next_batch, wanted=call.arguments.count):
            if describe(client, room_id, event := decrypted(client, room_id, event)):
                found.append((room_id, event))
            if len(found) == call.arguments.count:
                break
        found.reverse()
        async with Printer(call, client) as printer:
            for start in range(0, len(found), _BATCH):
                await printer.show(found[start : start + _BATCH])
