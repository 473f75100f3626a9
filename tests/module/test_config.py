import json
import re

import msgspec
import pytest
from jsonschema import ValidationError
from synapse.module_api.errors import ConfigError

from pqmatrix_synapse import Module
from support.schemas import ROOT, validate


def test_the_defaults_are_those_of_the_schema_and_the_manual():
    defaults = msgspec.to_builtins(Module.parse_config({}))
    schema = json.loads((ROOT / "module/config.json").read_bytes())
    assert defaults == {name: field["default"] for name, field in schema["properties"].items()}
    rows = re.findall(
        r"^\| `(\w+)` \| `(true|false|\d+)`", (ROOT.parent / "docs/admin-reference.md").read_text(), re.MULTILINE
    )
    assert defaults == {name: json.loads(value) for name, value in rows}


def test_quoted_values_are_read():
    config = Module.parse_config({"max_keys_per_device": "100", "federation": "False"})
    assert (config.max_keys_per_device, config.federation) == (100, False)


@pytest.mark.parametrize(
    "config",
    [{"max_kyes": 1}, {"Federation": True}, {"federation": "maybe"}, {"max_body_bytes": 0}, {"max_body_bytes": "4M"}],
)
def test_a_mistake_names_its_key(config):
    with pytest.raises(ConfigError) as error:
        Module.parse_config(config)
    assert next(iter(config)) in error.value.msg
    with pytest.raises(ValidationError):
        validate(config, "module/config")


def test_a_pair_may_not_have_a_whole_mailbox():
    with pytest.raises(ConfigError) as error:
        Module.parse_config({"max_ciphertext_bytes_per_recipient": 1024 * 1024})
    assert "max_ciphertext_bytes_per_pair" in error.value.msg
