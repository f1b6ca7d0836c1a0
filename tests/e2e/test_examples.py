"""Each file of examples/, run as a reader would run it."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.server import ROOT
from tests.support.stack import key_of

EXAMPLES = ROOT / "examples"


def run(stack, *command):
    stack.invalidate(prefix="examples/")
    env = os.environ | {
        "WARMFRONT_URL": stack.url,
        "WARMFRONT_API_KEY": key_of("acme"),
        "WARMFRONT_MODEL": "chat",
    }
    done = subprocess.run(command, env=env | {"LANGSMITH_TRACING": "false"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers = [line for line in done.stdout.splitlines() if "warmfront; " not in line]
    return answers, re.findall(r"warmfront; ([\w=]+)", done.stdout)


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_sdk_gets_a_miss_and_then_the_same_answer_from_the_cache(stack, example):
    stack.engine.script(text="It is Paris.")
    answers, statuses = run(stack, sys.executable, EXAMPLES / example)
    assert answers == ["It is Paris."] * 2
    assert statuses == ["fwd=miss", "hit"]
    assert len(stack.generations()) == 1


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_gets_a_miss_a_hit_and_a_fresh_answer(stack):
    stack.engine.script(text="It is Paris.")
    answers, statuses = run(stack, EXAMPLES / "curl.sh")
    assert [answer.count("It is Paris.") for answer in answers] == [1, 1, 1]
    assert statuses == ["fwd=miss", "hit", "fwd=request"]
    assert len(stack.generations()) == 2
