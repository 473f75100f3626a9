"""A client in a process of its own, which dies at a chosen store write or request."""

import asyncio
import os
import signal
import sqlite3
import warnings

import nio

import pqmatrix


class Fuse:
    """Burns down at each write to the store, and before and after each request.

    A transaction is cut just before its commit. A statement that commits by itself is cut just after.
    """

    def __init__(self, length):
        self._length, self._depth, self._changes = length, 0, 0

    def burn(self):
        self._length -= 1
        if self._length == -1:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch_sql(self, connection, statement):
        verb = statement.split(maxsplit=1)[0].rstrip(";").upper()
        was_outside = self._depth == 0
        self._depth += {"SAVEPOINT": 1, "BEGIN": 1, "RELEASE": -1, "COMMIT": -1}.get(verb, 0)
        if verb == "COMMIT" or ((was_outside or self._depth == 0) and connection.total_changes != self._changes):
            self._changes = connection.total_changes
            self.burn()


async def _live(url, account, store, room_id, phase, fuse):
    class Client(pqmatrix.AsyncClient):
        async def send(self, *arguments, **options):
            fuse.burn()
            response = await super().send(*arguments, **options)
            fuse.burn()
            return response

    def record(_, event):
        with open(os.path.join(store, "heard"), "a") as file:
            print(client.protection(event).name, event.body, file=file)

    async def say(body):
        content = {"msgtype": "m.text", "body": body}
        assert isinstance(await client.room_send(room_id, "m.room.message", content, body, True), nio.RoomSendResponse)

    client = Client(url, store_path=store, config=nio.AsyncClientConfig(store_sync_tokens=True))
    client.add_event_callback(record, nio.RoomMessageText)
    client.restore_login(*account)
    assert isinstance(await client.sync(), nio.SyncResponse)
    if phase == "send":
        await say("first contact")
    elif phase == "rekey":
        assert isinstance(await client.rotate_keys(), nio.KeysUploadResponse)
        assert isinstance(await client.room_rekey(room_id, True), nio.ShareGroupSessionResponse)
        await say("after the rekey")
    await client.close()


def main(url, account, store, room_id, phase, fuse_length):
    warnings.simplefilter("ignore")
    fuse, connect = Fuse(fuse_length), sqlite3.connect

    def connect_and_watch(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: fuse.watch_sql(connection, statement))
        return connection

    sqlite3.connect = connect_and_watch
    asyncio.run(_live(url, account, store, room_id, phase, fuse))
