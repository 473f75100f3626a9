"""A homeserver's cross-signing keys, account data and media, and how a hostile one misrepresents an identity."""

import json
from collections import defaultdict
from urllib.parse import unquote

from pqmatrix._core import CrossSigningKey
from pqmatrix._machine.base.flows import Response
from pqmatrix._machine.identities.signatures import signed_bytes

NOT_FOUND = Response(404, b'{"errcode": "M_NOT_FOUND"}')


def public(content):
    [key] = content["keys"].values()
    return key


def signature(user_id, content, key):
    return {user_id: {f"ed25519:{key.public}": key.sign(signed_bytes(content))}}


def with_signatures(content, more):
    merged = defaultdict(dict)
    for signatures in (content.get("signatures", {}), more):
        for user_id, by_key in signatures.items():
            merged[user_id] |= by_key
    return content | {"signatures": dict(merged)}


class Accounts:
    """Of both servers. Each answers for the other's users from its own copy."""

    def __init__(self, network):
        self._network, self._data, self._media = network, {}, []
        self.keys = defaultdict(dict)  # by user and usage
        self._signatures = defaultdict(dict)  # by device or master key
        # The truth: the master keys that their owners made, and those under which each device was ever signed.
        self.honest_masters, self.signed = defaultdict(set), defaultdict(set)
        # What a hostile server shows in the place of a user's identity: its own two keys, or None.
        self.swapped = {}

    def master(self, user_id):
        return self.keys[user_id] and public(self.keys[user_id]["master"])

    def handle(self, address, request):
        """None for a request that is not about these."""
        user_id = address[0]
        match request.method, [unquote(part) for part in request.path.split("/")[4:]]:
            case "POST", ["upload"]:
                self._media.append(request.body)
                answer = {"content_uri": f"mxc://{self._network.home(user_id).name}/{len(self._media) - 1}"}
            case "GET", ["media", "download", server, number]:
                is_cut_off = self._network.is_split and server != self._network.home(user_id).name
                return Response(502) if is_cut_off else Response(200, self._media[int(number)])
            case "GET", ["user", _, "account_data", name]:
                if (answer := self._data.get((user_id, name))) is None:
                    return NOT_FOUND
            case "PUT", ["user", _, "account_data", name]:
                self._data[user_id, name], answer = json.loads(request.body), {}
            case "POST", ["keys", "device_signing", "upload"]:
                return self._take_keys(user_id, json.loads(request.body))
            case "POST", ["keys", "signatures", "upload"]:
                self.take_signatures(json.loads(request.body))
                answer = {}
            case _:
                return None
        return Response(200, json.dumps(answer).encode())

    def _take_keys(self, user_id, body):
        if self.keys[user_id] and "auth" not in body:
            return Response(401, b'{"flows": [{"stages": ["m.login.password"]}]}')
        self.keys[user_id] |= {name.removesuffix("_key"): key for name, key in body.items() if name != "auth"}
        self.honest_masters[user_id].add(self.master(user_id))
        self.announce(user_id)
        return Response(200, b"{}")

    def take_signatures(self, body):
        for user_id, contents in body.items():
            for name, content in contents.items():
                earlier = {"signatures": self._signatures[user_id, name]}
                self._signatures[user_id, name] = with_signatures(earlier, content["signatures"])["signatures"]
                self.signed[user_id, name].add(self.master(user_id))
            self.announce(user_id)

    def announce(self, user_id):
        self._network.home(user_id)._device_changed(user_id)

    def swap(self, user_id, *, hide):
        self.swapped[user_id] = None if hide else (CrossSigningKey(), CrossSigningKey())
        self.announce(user_id)

    def device_keys(self, address, keys):
        if made_up := self.swapped.get(address[0]):
            self.signed[address].add(made_up[0].public)
            return with_signatures(keys, signature(address[0], keys, made_up[1]))
        return with_signatures(keys, self._signatures[address])

    def identity(self, user_id):
        """By usage."""
        if user_id not in self.swapped:
            keys = self.keys[user_id]
            return keys and keys | {
                "master": with_signatures(keys["master"], self._signatures[user_id, self.master(user_id)])
            }
        keys, made_up = {}, self.swapped[user_id] or ()
        for usage, key in zip(("master", "self_signing"), made_up, strict=False):
            content = {"user_id": user_id, "usage": [usage], "keys": {f"ed25519:{key.public}": key.public}}
            keys[usage] = content | {"signatures": signature(user_id, content, made_up[0])}
        return keys
