import json

import pytest
from typer.testing import CliRunner

from serve.cli.main import app
from tests.support.server import eventually
from tests.support.stack import id_of, key_of, status_of, text_of


class Cli:
    def __init__(self, stack):
        self.env = {
            "WARMFRONT_URL": stack.url,
            "WARMFRONT_ADMIN_KEY": key_of("admin"),
            "WARMFRONT_API_KEY": key_of("acme"),
        }

    def run(self, *words, **env):
        return CliRunner().invoke(app, list(map(str, words)), env=self.env | env, catch_exceptions=False)

    def text(self, *words):
        result = self.run(*words)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *words):
        return json.loads(self.text(*words, "--json"))

    def error(self, *words, **env):
        result = self.run(*words, **env)
        assert (result.exit_code, result.stdout) == (1, "")
        [line] = result.stderr.splitlines()
        return line


@pytest.fixture
def cli(stack):
    return Cli(stack)


def test_each_selector_removes_its_answer_and_no_other(stack, cli):
    name = stack.namespace
    cli.text("prompts", "put", name, "--text", "Be brief.")
    exact_only = {"semantic": False}
    stack.ask("Kept?", cache=exact_only)
    cases = [
        (("--tag", name, "--tag", "unused"), {"cache": {"tags": [name]}}),
        (("--document", name, "--tenant", "acme"), {"cache": {"tags": [f"doc:{name}"]}}),
        (("--prefix", f"{name}/"), {"cache": {"namespace": f"{name}/a"}}),
        (("--user", name), {"user": name}),
        (("--prompt", name), {"prompt_id": name}),
        (("--model", "pair", "--tenant", "globex"), {"model": "pair", "tenant": "globex"}),
        (("--all", "--tenant", "globex"), {"tenant": "globex"}),
        (("--tenant", "globex", "--before", "2200-01-01"), {"tenant": "globex"}),
    ]
    for number, (selector, fields) in enumerate(cases):
        fields["cache"] = exact_only | fields.get("cache", {})
        stack.ask(f"Case {number}?", **fields)
        assert cli.json("invalidate", *selector)["count"] >= 1, selector
        assert status_of(stack.ask(f"Case {number}?", **fields)) == "miss", selector
    kept = stack.ask("Kept?", cache=exact_only)
    assert status_of(kept) == "exact"
    assert cli.json("invalidate", "--id", id_of(kept), "--before", "2020-01-01T09:00+09:00") == {"count": 0}
    assert cli.text("invalidate", "--id", id_of(kept)) == "Removed 1 answer.\n"
    cli.text("prompts", "delete", name)


def test_a_doubtful_selector_removes_nothing(cli):
    assert "name what to remove" in cli.error("invalidate")
    assert "cannot be combined" in cli.error("invalidate", "--tag", "a", "--user", "b")
    assert "tag" in cli.error("invalidate", "--tag", "", "--tenant", "acme")
    assert "2026-03-31" in cli.error("invalidate", "--before", "01/02/2026")


def test_inspect_shows_users_text_as_text(stack, cli):
    reply = stack.ask("What is [bold]환불[/red] \x1b[2J about?", cache={"tags": ["faq"]})
    shown = cli.text("inspect", id_of(reply))
    assert "[bold]환불[/red] \\u001b[2J" in shown
    assert cli.json("inspect", id_of(reply))["tags"] == ["faq"]
    assert "no such entry" in cli.error("inspect", "0" * 32)


def test_a_refused_key_names_its_variable(cli):
    assert "WARMFRONT_ADMIN_KEY" in cli.error("status", WARMFRONT_ADMIN_KEY="wrong")
    assert "needs the admin key" in cli.error("prompts", "list", WARMFRONT_ADMIN_KEY=key_of("read"))


def test_status(stack, cli):
    assert set(cli.json("status")["models"]) == {"chat", "pair"}
    lines = [" ".join(line.split()) for line in cli.text("status", "--url", f"{stack.url}/v1/").splitlines()]
    assert {"status ok", "model pair 2 replicas up"} <= set(lines)


def test_approved_answers_from_a_spreadsheet(stack, cli, tmp_path):
    wrong = id_of(stack.ask("환불 어떻게 해요?"))
    file = tmp_path / "faq.csv"
    rows = [
        "FAQ;;;",
        "질문;답변;Namespace;Replaces",
        f'환불 어떻게 해요?;"7일 안에;\n신청하세요";{stack.namespace};{wrong}',
    ]
    file.write_text("\n".join(rows), encoding="utf-8-sig", newline="\r\n")
    assert "Name one of the tenants" in cli.error("answers", "import", file)
    imported = cli.json("answers", "import", file, "--tenant", "acme")
    [id] = imported["ids"]
    assert imported["num_replaced"] == 1
    assert text_of(stack.ask("환불 어떻게 해요?")) == "7일 안에;\n신청하세요"
    assert id in cli.text("answers", "list", "--tenant", "acme")
    cli.text("answers", "delete", id)
    assert id not in cli.text("answers", "list")


def test_tenant_switches_a_tier_and_back(stack, cli):
    stack.ask("Switched?", tenant="south")
    try:
        assert "exact off" in cli.text("tenant", "south", "--exact", "off", "--semantic", "off")
        assert status_of(stack.ask("Switched?", tenant="south")) == "bypass:off"
    finally:
        cli.text("tenant", "south", "--exact", "config", "--semantic", "config")
    assert cli.json("tenant", "south")["switches"] == {"exact": None, "semantic": None}


def test_rotate_key_prints_only_the_new_key(stack, cli):
    key = cli.text("rotate-key", "tenant:south", "--grace-s", 86400).strip()
    for each in (key, key_of("south")):
        assert stack.call("GET", "/v1/models", headers={"authorization": f"Bearer {each}"}).status_code == 200
    assert "tenant:south" in cli.error("rotate-key", "south")


def test_the_life_of_a_prompt(stack, cli, tmp_path):
    name, archive = f"상담 {stack.namespace}", tmp_path / "prompts.json"
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / f"{name}.txt").write_bytes(b"\xef\xbb\xbfFirst [/b]\r\n")
    [loaded] = cli.json("prompts", "load", tmp_path / "folder")["prompts"]
    assert (loaded["version"], loaded["tokens_are_guessed"]) == (1, False)
    wasteful = "{{day}} " + "Answer politely. " * 40
    assert "Warning: {{day}}" in cli.text("prompts", "put", name, "--text", wasteful, "--no-default")
    assert cli.text("prompts", "show", name).endswith("\nFirst [/b]\n")
    assert cli.json("prompts", "default", name, 2)["version"] == 2
    assert "version 1" in cli.text("prompts", "rollback", name)
    cli.text("prompts", "export", archive)
    cli.text("prompts", "delete", name)
    assert name not in cli.text("prompts", "list")
    assert name in cli.text("prompts", "import", archive)
    assert cli.json("prompts", "show", name, "--version", 2)["text"] == wasteful
    cli.text("prompts", "delete", name)


def test_doctor_points_at_the_timestamp(stack, cli):
    for minute in range(10, 16):
        system = f"Now: 2026-03-01 09:{minute}\n" + " ".join(
            f"Rule {n} of the zoo holds." for n in range(150)
        )
        stack.ask("Hello?", system=system, cache={"semantic": False, "tags": [stack.namespace]})
    eventually(lambda: "(timestamp)" in cli.text("prompts", "doctor"), 10)
    stack.invalidate(tag=stack.namespace)
