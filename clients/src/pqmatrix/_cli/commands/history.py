"""`history`."""

from ..invocation import Invocation
from ..messages import decrypted, going_back, is_message, show
from ..names import find_room
from ..session import synced


async def history(call: Invocation) -> None:
    async with synced(call) as client:
        room_id = (await find_room(client, call.arguments.room)).room_id
        found = []
        async for event in going_back(client, room_id, client.next_batch):
            if is_message(client, event := decrypted(client, room_id, event)):
                found.append(event)
            if len(found) == call.arguments.count:
                break
        for event in reversed(found):
            await show(call, client, room_id, event)
