import subprocess
import sys

import pytest
import yaml
from pydantic import ValidationError

from cache.semantic.settings import SemanticSettings


def test_a_bare_off_in_yaml_is_off():
    assert SemanticSettings(**yaml.safe_load("mode: off")).mode == "off"


def test_a_threshold_alone_leaves_the_mode():
    assert SemanticSettings(threshold=0.8).mode == "learned"


@pytest.mark.parametrize(
    "wrong", [{"mode": True}, {"treshold": 0.9}, {"max_error": 2}, {"min_audit_rate": 0.9}]
)
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(ValidationError):
        SemanticSettings(**wrong)


def test_the_gateway_loads_no_models():
    code = "import sys, cache.semantic.settings, cache.semantic.messages; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "faiss", "kiwipiepy", "scipy"} & set(loaded.split())
