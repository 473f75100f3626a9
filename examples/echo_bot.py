"""A bot that joins any room it is invited to, and answers each message with how it was protected.

    MATRIX_PASSWORD=... python examples/echo_bot.py https://matrix.example.org @bot:example.org

Only the line that builds the client, and the call of `protection`, differ from a matrix-nio bot.
"""

import asyncio
import os
import sys
from pathlib import Path

import nio

import pqmatrix


async def main(homeserver: str, user_id: str) -> None:
    store = Path("echo-bot-store")
    store.mkdir(mode=0o700, exist_ok=True)
    config = nio.AsyncClientConfig(store_sync_tokens=True, pickle_key=os.environ.get("MATRIX_PICKLE_KEY", ""))
    client = pqmatrix.AsyncClient(homeserver, user_id, "ECHOBOT", str(store), config)

    async def on_invite(room: nio.MatrixRoom, event: nio.Event) -> None:
        if event.source["state_key"] == client.user_id:
            await client.join(room.room_id)

    async def on_message(room: nio.MatrixRoom, event: nio.Event) -> None:
        if event.sender != client.user_id:
            reply = {
                "msgtype": "m.notice",
                "body": f"[{client.protection(event).value}] {event.source['content']['body']}",
            }
            await client.room_send(room.room_id, "m.room.message", reply, ignore_unverified_devices=True)

    client.add_event_callback(on_invite, nio.InviteMemberEvent)  # type: ignore[arg-type]
    client.add_event_callback(on_message, nio.RoomMessageText)
    try:
        if isinstance(response := await client.login(os.environ["MATRIX_PASSWORD"]), nio.LoginError):
            sys.exit(f"Cannot log in: {response.message}")
        await client.sync_forever(timeout=30_000, full_state=True)
    finally:
        await client.close()


if __name__ == "__main__":
    if len(sys.argv) != 3 or "MATRIX_PASSWORD" not in os.environ:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
