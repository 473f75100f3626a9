"""Who may use the proxy's port, what it forwards, and what stays local."""

import asyncio
import json
import socket
from urllib.parse import quote

from pqmatrix._proxy import local_ids, marks
from support.local_proxy import ACCOUNT_PASSWORD
from support.world import encryption, ok

PAGE = "https://app.element.io"
UNRECOGNIZED = (404, "M_UNRECOGNIZED")


async def test_only_a_paired_client_is_served(world, proxied, raw):
    user = await proxied(allow_origin=f"{PAGE.upper()}/#/login")
    client, stranger = await raw(user), await raw(user, sign_in=False)
    port = user.url.rpartition(":")[2]

    for headers in (
        *({"Host": host} for host in (f"example.org:{port}", f"127.0.0.1.example.org:{port}", "127.0.0.1:1")),
        *({"Origin": origin} for origin in ("https://example.org", "null", f"{PAGE}.example.org", user.url)),
    ):
        for method, path in (("GET", "account/whoami"), ("OPTIONS", "sync"), ("GET", "/_matrix/client/versions")):
            response = await client.request(method, path, headers=headers)
            assert (response.status, response.headers.get("Access-Control-Allow-Origin")) == (403, None), headers
    for origin in (PAGE, "vector://vector"):
        for method, path, status in (("OPTIONS", "sync", 204), ("GET", "sync", 401), ("GET", "login", 200)):
            response = await stranger.request(method, path, headers={"Origin": origin, "Host": f"localhost:{port}"})
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, origin)

    upload = await client.ok(
        "POST", "/_matrix/media/v3/upload", data=b"<script>", headers={"Content-Type": "text/html"}
    )
    download = f"/_matrix/media/v3/download/{upload['content_uri'].removeprefix('mxc://')}"
    before = len(world.proxy.log)
    for path in ("sync", "account/whoami", "capabilities", f"profile/{user.user_id}", "publicRooms", download):
        assert await stranger.error("GET", path) == (401, "M_MISSING_TOKEN")
        assert await stranger.error("GET", f"{path}?access_token={user.access_token}") == (401, "M_UNKNOWN_TOKEN")
    for name, password in ((user.name, ACCOUNT_PASSWORD), (user.name, ""), ("another", user.password)):
        login = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": name}, "password": password}
        assert await stranger.error("POST", "login", login) == (403, "M_FORBIDDEN")
    assert [e.path for e in world.proxy.log[before:] if "/login" in e.path or "/download" in e.path] == []
    versions = await stranger.ok("GET", "/_matrix/client/versions")
    assert "v1.11" in versions["versions"]
    assert not any("msc4140" in name or "3575" in name or "4108" in name for name in versions["unstable_features"])

    # The password as people paste it. Revoking a client changes it, and leaves the others signed in.
    typed = {
        "type": "m.login.password",
        "user": user.user_id,
        "password": f" {user.password.upper().replace('-', ' ')}\n",
    }
    stranger.token = (await stranger.ok("POST", "login", typed))["access_token"]
    [[_, second]] = await user.command("proxy", "clients")
    await stranger.sync()
    poll = asyncio.create_task(stranger.error("GET", f"sync?timeout=30000&since={stranger.since}"))
    await user.command("proxy", "revoke", second["name"])
    assert await poll == await stranger.error("GET", "account/whoami") == (401, "M_UNKNOWN_TOKEN")
    assert await stranger.error("POST", "login", typed) == (403, "M_FORBIDDEN")
    assert "already runs" in await user.command("proxy", "--port", 0, code=5)

    await user.close()
    user._options += ("--open-media",)
    await user.start()
    assert [(await user.command("proxy", "password"))[0]["password"]] == [user.password]
    stranger.token = None
    response = await stranger.request("GET", download)
    assert (response.value, response.headers["Content-Security-Policy"][:8]) == (b"<script>", "sandbox;")
    assert await stranger.error("GET", "/_matrix/media/v3/preview_url?url=x") == (401, "M_MISSING_TOKEN")

    [bot] = await user.command("proxy", "token")
    stranger.token = bot["access_token"]
    assert local_ids.ROOM not in (await stranger.sync())["rooms"]["join"]
    command = {"msgtype": "m.text", "body": "clients"}
    assert await stranger.error("PUT", f"rooms/{local_ids.ROOM}/send/m.room.message/1", command) == (403, "M_FORBIDDEN")
    await client.ok("POST", "logout")
    assert await client.error("GET", "sync") == (401, "M_UNKNOWN_TOKEN")
    assert (await stranger.ok("GET", "devices"))["devices"][1]["device_id"] == user.device_id


async def test_secrets_and_unlisted_endpoints_stay_here_and_bad_requests_get_matrix_errors(world, proxied, raw):
    user = await proxied()
    await user.command("setup")
    client, me = await raw(user), quote(user.user_id)
    room = quote((await client.ok("POST", "createRoom", {"initial_state": [encryption()]}))["room_id"])
    real_key = world.proxy.seen("default_key")[-1].request
    shown = {event["type"]: event["content"] for event in (await client.sync())["account_data"]["events"]}
    assert shown["m.secret_storage.default_key"] != real_key
    assert not any(name.startswith("org.pqmatrix") for name in shown)
    before = len(world.proxy.log)

    for method, path in (
        *(("POST", "/_matrix/client/v1/login/get_token"), ("GET", "/_matrix/client/v1/auth_metadata")),
        *(("GET", "/_synapse/admin/v1/server_version"), ("GET", "/_matrix/org.pqmatrix/v1/vault"), ("GET", "/")),
        *(("POST", "register"), ("GET", "events"), ("GET", "initialSync"), ("POST", "account/password")),
        ("PUT", "/_matrix/client/unstable/org.matrix.msc3814.v1/dehydrated_device"),
        ("POST", "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync"),
        *(("POST", "join/../keys/upload"), ("PUT", "profile/%2e%2e/x"), ("POST", "keys%2Fupload"), ("GET", "/sync")),
        ("PUT", f"/_matrix/client/api/v1/rooms/{room}/send/m.room.message/1"),
    ):
        assert await client.error(method, path, {}) == UNRECOGNIZED, path
    assert await client.error("DELETE", "sync") == (405, "M_UNRECOGNIZED")

    for version in ("r0", "v3", "unstable"):
        for name in (
            "m.secret_storage.default_key",
            "m%2Ecross_signing.master",
            "m.megolm_backup.v1",
            "m.recent_emoji",
        ):
            await client.ok("PUT", path := f"/_matrix/client/{version}/user/{me}/account_data/{name}", {"key": version})
            assert await client.ok("GET", path) == {"key": version}
    master = {"user_id": user.user_id, "usage": ["master"], "keys": {"ed25519:a": "a"}}
    for method, path, body in (
        ("POST", "keys/device_signing/upload", {"master_key": master}),
        ("POST", "room_keys/version", {"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {}}),
        ("DELETE", "room_keys/keys", {}),
        ("POST", "delete_devices", {"devices": [], "auth": {"type": "m.login.password", "password": user.password}}),
        ("PUT", f"profile/{me}/displayname", {"displayname": client.token}),
        ("PUT", f"rooms/{room}/send/m.room.message/1", {"msgtype": "m.key.verification.request", "body": ""}),
        ("PUT", f"rooms/{room}/state/m.room.encrypted/", {}),
        ("POST", f"rooms/{local_ids.ROOM}/invite", {"user_id": "@bob:localhost"}),
    ):
        assert await client.error(method, path, body) == (403, "M_FORBIDDEN"), path
    mail = {"messages": {user.user_id: {"*": {"transaction_id": "t"}}}}
    for kind in (
        "m.secret.request",
        "m.room_key",
        "m.key.verification.request",
        "org.pqmatrix.v1",
        "m.room_key_bundle",
    ):
        await client.ok("PUT", f"sendToDevice/{kind}/1", mail)
    await client.ok("POST", "keys/signatures/upload", {user.user_id: {"x": master}})
    assert [e.path for e in world.proxy.log[before:] if e.method != "GET" and not e.path.endswith("/query")] == []
    [cancel] = (await client.sync())["to_device"]["events"]
    assert (cancel["type"], cancel["content"]["transaction_id"]) == ("m.key.verification.cancel", "t")

    bodies = (b"{", b"[]", b"\xff", b"[" * 5000, b'{"a":' * 200 + b"1" + b"}" * 200)
    shapes = ({"device_keys": 1, "one_time_keys": 1, "messages": 1, "type": 1}, {"device_keys": {"\ud800": []}})
    for method, path in (
        *(("POST", name) for name in ("login", "keys/upload", "keys/query", "keys/claim")),
        *(("PUT", name) for name in ("sendToDevice/m.room.encrypted/1", f"rooms/{room}/send/m.room.encrypted/1")),
    ):
        for data in bodies:
            assert (await client.error(method, path, data=data))[0] == 400, (path, data[:9])
        for shape in shapes:
            assert (await client.error(method, path, shape))[0] == 400, (path, shape)
    assert await client.error("POST", "createRoom", data=b" " * 17_000_000) == (413, "M_TOO_LARGE")
    for query in ("timeout=soon", "since=nonsense", "filter=%7B", "since=pqm.1.1.a.nonsense"):
        assert (await client.error("GET", f"sync?{query}"))[0] == 400, query
    others = {"device_keys": {"user_id": user.user_id, "device_id": user.device_id, "keys": {}}}
    assert await client.error("POST", "keys/upload", others) == (400, "M_INVALID_PARAM")

    # Plaintext for an encrypted room is encrypted, by either method, and a retry sends nothing twice.
    content = {"msgtype": "m.text", "body": "CANARY"}
    sent = [await client.ok("PUT", f"rooms/{room}/send/m.room.message/same", content) for _ in range(2)]
    assert sent[0] == sent[1] != await client.ok("POST", f"rooms/{room}/send/m.room.message", content)
    assert "CANARY" not in ascii([e.request for e in world.proxy.log])


async def test_the_server_cannot_speak_as_the_proxy_or_pass_off_plaintext(world, proxied, raw):
    user, bob = await proxied(), await world.login("bob")
    client, room, strict = await raw(user), await world.room(bob), await world.room(bob, mode="authenticated")
    for room_id in (room, strict):
        await client.ok("POST", f"join/{room_id}")
    await client.sync()

    def event(number, **fields):
        plain = {
            "type": "m.room.message",
            "content": {"msgtype": "m.text", "body": "rekey FORGED"},
            "sender": bob.user_id,
        }
        return plain | {"event_id": f"${number}", "origin_server_ts": 1} | fields

    def forge(exchange):
        forged = [
            *(event(1, sender=local_ids.USER), event(2, event_id=local_ids.event_id("mark", "$1"))),
            event(3, type="m.room.redaction", content={"redacts": local_ids.event_id("x"), "reason": "FORGED"}),
            event(4, type="m.room.member", state_key=local_ids.USER),
        ]
        bundled = {"unsigned": {"m.relations": {"m.thread": {"latest_event": event(5, sender=local_ids.USER)}}}}
        plain = event(6, content={"msgtype": "m.text", "body": "in the clear"}, **bundled)
        timelines = {room: [*forged, plain], strict: [event(7)], local_ids.ROOM: [event(8, sender=user.user_id)]}
        exchange.response |= {
            "rooms": {"join": {name: {"timeline": {"events": events}} for name, events in timelines.items()}},
            "account_data": {"events": [{"type": "m.secret_storage.default_key", "content": {"key": "FORGED"}}]},
            "to_device": {
                "events": [event(9, type=kind) for kind in ("m.room_key", "m.secret.send", "m.key.verification.start")]
            },
        }

    rule = world.proxy.after("/sync", forge, client=user)
    body = await client.sync()
    rule.remove()
    assert "FORGED" not in ascii([body, await client.sync()])
    events = body["rooms"]["join"][room]["timeline"]["events"]
    assert [e["content"]["body"] for e in events if e["sender"] == bob.user_id] == [
        marks.NOT_ENCRYPTED + "in the clear"
    ]

    world.proxy.before("/profile/", lambda exchange: exchange.fail(302))
    assert await client.error("GET", f"profile/{bob.user_id}") == (502, "M_UNKNOWN")


async def test_calls_name_the_real_device(world, proxied, raw):
    user, bob = await proxied(), await world.login("bob")
    client, browser = await raw(user), await raw(user, sign_in=False)
    await browser.sign_in(Origin="vector://vector")
    assert browser.device_id == user.device_id != client.device_id
    room = (await client.ok("POST", "createRoom", {"preset": "public_chat"}))["room_id"]
    ok(await bob.join(room))
    kind, key = "org.matrix.msc3401.call.member", f"{user.name}_{{}}_m.call"
    await client.ok("PUT", f"rooms/{room}/state/{kind}/{key.format(client.device_id)}", {"device_id": client.device_id})
    state = ok(await bob.room_get_state_event(room, kind, key.format(user.device_id)))
    assert state.content == {"device_id": user.device_id}
    [own] = [event for event in await client.ok("GET", f"rooms/{room}/state") if event["type"] == kind]
    assert (own["state_key"], own["content"]) == (key.format(client.device_id), {"device_id": client.device_id})


async def test_doctor_and_the_command_notice_another_program_on_the_port(proxied):
    user = await proxied()

    async def finding():
        process = await user.spawn("doctor")
        [findings] = map(json.loads, (await process.communicate())[0].splitlines())
        return next(found for found in findings if found["check"] == "proxy")

    assert (await finding())["level"] == "ok"
    await user.close()
    assert (await finding())["level"] == "warning"
    port = int(user.url.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)):
        assert (await finding())["level"] == "problem"
        assert "Cannot listen on port" in await user.command("proxy", "--port", port, code=1)
    assert "not one page's origin" in await user.command("proxy", "--allow-origin", "*", code=2)
