import json

import pytest
from typer.testing import CliRunner

from serve.cli.main import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A command, run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def jsonl(tmp_path):
    def write(rows):
        (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return file

    return write
