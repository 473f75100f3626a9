"""Who really holds each Megolm key and PSK, from the keyrings' calls and the wire. It reads no machine's tables."""

import json
from collections import defaultdict
from typing import NamedTuple

from unpaddedbase64 import encode_base64

from pqmatrix._core import sealed_session_id, wrap_prekey_id
from pqmatrix._machine.base import wire


class Copy(NamedTuple):
    """A Megolm key that a server has taken for delivery."""

    sender: tuple
    holder: tuple
    index: int
    # The PSK that seals it, or None if it went by classical Olm.
    epoch_id: bytes | None
    in_bundle: bool = False


class Ledger:
    def __init__(self):
        self.copies = defaultdict(list)  # by session id
        self.wraps = defaultdict(set)  # the prekeys that each PSK was wrapped to, by their ids
        self.olm_mail = set()  # (sender, recipient)
        # The keys that each pairwise ciphertext gives: a session id, and the rest of a `Copy`.
        self.contents = {}

    def note_mail(self, sender, holder, kind, content):
        ciphertext = content.get("m")
        if kind == "m.room.encrypted":
            self.olm_mail.add((sender, holder))
            [ciphertext] = (message["body"] for message in content["ciphertext"].values())
        for session_id, *rest in self.contents.get(ciphertext, ()):
            self.copies[session_id].append(Copy(sender, holder, *rest))


class Tap:
    """Stands in for a device's keyring, and tells the ledger what goes into each wrap and ciphertext."""

    def __init__(self, keyring, ledger):
        self._keyring, self._ledger = keyring, ledger
        # What the keyring's opaque blobs hold: an epoch id, or a Megolm index.
        self._epoch_ids, self._indices = {}, {}
        self._sealed, self._bundles = {}, {}
        self.drawn = []  # the epochs that the device made
        self.announced = []  # the room and epoch of each rekey whose announcement it decrypted
        self.before_encrypting = lambda: None

    def __getattr__(self, name):
        return getattr(self._keyring, name)

    def create_epoch(self, header):
        epoch_id, secret = self._keyring.create_epoch(header)
        self._epoch_ids[secret] = epoch_id
        self.drawn.append(epoch_id)
        return epoch_id, secret

    def unwrap(self, prekey, epoch_id, header, wrap):
        secret = self._keyring.unwrap(prekey, epoch_id, header, wrap)
        self._epoch_ids[secret] = epoch_id
        return secret

    def wrap(self, epoch, prekeys):
        wraps = self._keyring.wrap(epoch, prekeys)
        self._ledger.wraps[self._epoch_ids[epoch]].update(map(wrap_prekey_id, filter(None, wraps)))
        return wraps

    def seal(self, epoch, room_id, key, index):
        sealed = self._keyring.seal(epoch, room_id, key, index)
        self._sealed[sealed] = (sealed_session_id(sealed), index, self._epoch_ids[epoch])
        return sealed

    def pack_bundle(self, epoch, room_id, entries):
        keys, epoch_id = (
            (self._keyring.import_key(self._keyring.export_key(key)) for _, key in entries),
            self._epoch_ids[epoch],
        )
        self._bundles[epoch_id] = [(key.session_id, key.index, epoch_id, True) for key in keys]
        return self._keyring.pack_bundle(epoch, room_id, entries)

    def encrypt(self, messages, *rest):
        results = self._keyring.encrypt(messages, *rest)
        for (_, plaintext), result in zip(messages, results, strict=True):
            payload = wire.decode_payload(plaintext)
            if result and (sealed := getattr(payload, "sealed", None)):
                self._ledger.contents[encode_base64(result[1])] = [self._sealed[sealed]]
            elif result and isinstance(payload, wire.Bundle):
                self._ledger.contents[encode_base64(result[1])] = self._bundles[payload.epoch_id]
        return results

    def accept(self, *arguments):
        return self._overhear(self._keyring.accept(*arguments))

    def decrypt(self, *arguments):
        return self._overhear(self._keyring.decrypt(*arguments))

    def _overhear(self, result):
        payload = wire.decode_payload(result[1])
        if isinstance(payload, wire.RoomKey) and payload.rekey is not None:
            self.announced.append((payload.room_id, payload.epoch_id))
        return result

    def create_outbound(self):
        secret, key = self._keyring.create_outbound()
        self._indices[secret] = key.index
        return secret, key

    def megolm_encrypt(self, outbound, plaintext):
        self.before_encrypting()
        secret, ciphertext = self._keyring.megolm_encrypt(outbound, plaintext)
        self._indices[secret] = self._indices[outbound] + 1
        return secret, ciphertext

    def signed_key(self, outbound):
        key = self._keyring.signed_key(outbound)
        self._indices[key] = self._indices[outbound]
        return key

    def advance_key(self, key, index):
        advanced = self._keyring.advance_key(key, index)
        self._indices[advanced] = index
        return advanced

    def olm_encrypt(self, session, payload, room_key):
        result = self._keyring.olm_encrypt(session, payload, room_key)
        if result and room_key:
            session_id = json.loads(payload)["content"]["session_id"]
            self._ledger.contents[result[2]] = [(session_id, self._indices[room_key], None)]
        return result
