import subprocess
import sys

import pytest

from tests.support.redis_server import free_port


def test_help_imports_nothing_heavy():
    script = "import sys; from serve.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "estimate" in words
    assert not {"pydantic", "httpx", "numpy", "ray", "torch", "matplotlib", "redis"} & set(words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("status", "--url", f"http://127.0.0.1:{free_port()}"), "no server answers"),
        (("status", "--url", "localhost:8000"), "should look like http://"),
        (("status", "--url", "http://127.0.0.1:x"), "should look like http://"),
        (("answers", "import", "absent.csv"), "absent.csv: No such file"),
        (("prompts", "put", "name"), "either a file or --text"),
        (("prompts", "put", "a/b", "--text", "x"), "cannot name a prompt"),
        (("prompts", "load", "."), "no file ends in"),
        (("estimate", "--exact-rate", 0.9), "add up to more than 1"),
        (("estimate", "--input-price", "inf"), "out of range"),
        (("estimate", "--plot", "plot.txt"), "must end in"),
        (("estimate", "log.csv", "--exact-rate", 0.1), "no effect with a log"),
    ],
    ids=range(11),
)
def test_bad_input_gets_one_line(run, words, message):
    result = run(*words)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
