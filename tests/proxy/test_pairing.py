"""The pairing password stays on this computer."""

import json
from contextlib import closing

import pytest

from pqmatrix._proxy.pairing import Pairing
from pqmatrix._proxy.store import Store


@pytest.mark.parametrize("separator", ["", " ", "\u2011"], ids=["joined", "spaces", "other dashes"])
def test_each_spelling_that_signs_in_is_kept_from_the_server(tmp_path, separator):
    """Element asks for "your password" before it deletes a device, and the user types the one that they know."""
    with closing(Store(tmp_path, "key")) as store:
        pairing = Pairing(store)
        for typed in (pairing.password.replace("-", separator), pairing.password.upper()):
            assert pairing.is_password(typed)
            assert pairing.holds_secret(json.dumps({"auth": {"password": typed}}))
