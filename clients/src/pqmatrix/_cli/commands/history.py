"""`history`."""

from ..._session.messages import decrypted, describe
from ..connection import synced
from ..invocation import Invocation
from ..messages import Printer, going_back
from ..names import find_room


async def history(call: Invocation) -> None:
    async with synced(call) as client:
        room_id = (await find_room(client, call.arguments.room)).room_id
        found = []
        async for event in going_back(client, room_id, client.next_batch):
            if describe(client, room_id, event := decrypted(client, room_id, event)):
                found.append(event)
            if len(found) == call.arguments.count:
                break
        printer = Printer(call, client)
        for event in reversed(found):
            await printer.show(room_id, event)
