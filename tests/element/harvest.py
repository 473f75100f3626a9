"""What someone who records the traffic gets, and the secrets that tests/protocol/test_harvest.py gives them."""

import json
from types import SimpleNamespace
from unittest.mock import patch

from support import adversary


def leaks(world, secrets):
    """Each secret that the recorded traffic holds, with the requests that hold it or got it in answer."""
    recorded = [(f"{exchange.method} {exchange.path}", repr(exchange)) for exchange in world.proxy.log]
    found = {secret: {request for request, text in recorded if secret in text} for secret in secrets}
    return {secret: requests for secret, requests in found.items() if requests}


def take_secrets(loot, user):
    """Adds the device's classical and ML-KEM secrets to the loot, which keeps the two kinds apart."""
    [store] = user.folder.glob("store-*")
    device = SimpleNamespace(store_path=store)
    with patch.object(adversary, "PICKLE_KEY", json.loads((user.folder / "secrets.json").read_text())["pickle_key"]):
        loot.take_classical(device)
        loot.take_kem(device)
