"""What a pqmatrix peer does and hears across from Element."""

import io

import nio

from support.world import encryption, ok, until


async def invite_to_new_room(peer, guest, name, mode):
    """Has `peer` make a room, and the Element `guest` accept the invitation."""
    options = {"name": name, "invite": [guest.user_id], "initial_state": [encryption(mode)]}
    room = ok(await peer.room_create(**options)).room_id
    await guest.do("acceptInvitation", name)
    await until(lambda: room in peer.rooms and not peer.rooms[room].invited_users, peer)
    return room


async def post(peer, room, content, event_type="m.room.message"):
    return ok(await peer.room_send(room, event_type, content, ignore_unverified_devices=True)).event_id


async def post_file(peer, room, name, data, msgtype="m.file", **info):
    upload, keys = await peer.upload(io.BytesIO(data), encrypt=True, filesize=len(data))
    file = {"url": ok(upload).content_uri, **keys}
    return await post(peer, room, {"msgtype": msgtype, "body": name, "file": file, "info": {"size": len(data), **info}})


async def hear(peer, text):
    """The first message that ends with this text, once it has come."""

    def found():
        return next((event for event in peer.heard if event.body.endswith(text)), None)

    await until(found, peer)
    return found()


async def fetch_file(peer, event):
    data = ok(await peer.download(event.url)).body
    return nio.crypto.decrypt_attachment(data, event.key["k"], event.hashes["sha256"], event.iv)


def relation(event):
    return event.source["content"]["m.relates_to"]
