from engine.prompts import Prompt
from engine.prompts.reuse import ReuseReport, reuse_report

RULES = "rule " * 200


async def count_words(text):
    return len(text.split())


async def report(text, **fields):
    return await reuse_report(Prompt(text=text, name="p", version=1, created_at=0, **fields), count_words)


async def test_a_variable_at_the_end_wastes_nothing():
    assert await report(RULES) == await report(RULES + "{{user}}") == ReuseReport(200, 200, [])


async def test_an_early_variable_is_named_with_its_line_and_cost():
    result = await report("Hello.\nToday: {{date}} " + RULES)
    assert (result.num_tokens, result.num_reusable_tokens) == (202, 2)
    assert "{{date}} in line 2 of the text stands before 200 of 202" in result.warnings[0]


async def test_turns_and_tools_stand_behind_the_text():
    turns = [{"role": "user", "content": "{{name}} " + RULES}]
    tools = [{"type": "function", "function": {"name": "find", "description": RULES}}]
    assert "of turn 1" in (await report(RULES, turns=turns)).warnings[0]
    assert "{{user}}" in (await report(RULES + "{{user}}", tools=tools)).warnings[0]


async def test_a_placeholder_that_is_no_variable_gets_a_warning():
    for placeholder in ("{{고객 이름}}", "{{customer-name}}", "{{ user.name }}"):
        [warning] = (await report(RULES + placeholder)).warnings
        assert f"'{placeholder}' is sent as it stands" in warning
    assert (await report('Answer like {{"ok": true}} or {{}}.')).warnings == []
