"""A client's malformed ciphertext or key is its own error, and no fault of the proxy's."""

import vodozemac

MEGOLM = "m.megolm.v1.aes-sha2"


async def test_none_gets_a_500(proxied, raw):
    user = await proxied()
    client, own = await raw(user), vodozemac.Account().curve25519_key.to_base64()
    keys = {f"curve25519:{client.device_id}": own, f"ed25519:{client.device_id}": own}
    device = {"user_id": user.user_id, "device_id": client.device_id, "keys": keys, "signatures": {user.user_id: {}}}
    await client.ok("POST", "keys/upload", {"device_keys": device})
    shadow = (await client.keys_of(user.user_id))["device_keys"][user.user_id]["PQMATRIX"]["keys"][
        "curve25519:PQMATRIX"
    ]

    def olm(kind, body):
        content = {"sender_key": own, "ciphertext": {shadow: {"type": kind, "body": body}}}
        return "PUT", "sendToDevice/m.room.encrypted/1", {"messages": {user.user_id: {"PQMATRIX": content}}}

    requests = [
        *(olm(kind, body) for kind, body in ((-1, ""), (2**70, ""), (2, ""), (0, "é"), (0, "AAAA"), (1, "AAAA"))),
        ("POST", "keys/upload", {"one_time_keys": {"signed_curve25519:a": {"key": "A" * 43}}}),
        ("POST", "keys/query", {"device_keys": {"@:\0": [], "@a:proxy.invalid": []}}),
        ("POST", "keys/claim", {"one_time_keys": {"@a:proxy.invalid": {"": "signed_curve25519"}}}),
        ("PUT", "rooms//send/m.room.message/1", {}),
        ("PUT", "rooms/%00/send/m.room.encrypted/1", {"algorithm": MEGOLM, "session_id": "", "ciphertext": ""}),
        ("POST", "createRoom", {"initial_state": [{"type": []}, 1]}),
        ("GET", "sync?since=pqm.999999999999999999.999999999999999999.a.s0", None),
        ("GET", "sync", None),
    ]
    answers = [(await client.request(*request)).value for request in requests]
    assert [request for request, answer in zip(requests, answers, strict=True) if "met a fault" in ascii(answer)] == []
