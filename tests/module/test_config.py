import pytest
from jsonschema import ValidationError
from synapse.module_api.errors import ConfigError

from pqmatrix_synapse import Module
from support.schemas import validate


def test_an_empty_config_is_valid():
    validate({}, "module/config")
    assert Module.parse_config({}) == Module.parse_config({})


def test_an_unknown_key_is_named():
    with pytest.raises(ConfigError) as error:
        Module.parse_config({"max_kyes": 1})
    assert "max_kyes" in error.value.msg
    with pytest.raises(ValidationError):
        validate({"max_kyes": 1}, "module/config")
