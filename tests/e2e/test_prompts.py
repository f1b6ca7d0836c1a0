"""The registry, warm-up and routing, as the engines see them."""

import time

import pytest

from tests.support.server import eventually
from tests.support.stack import status_of

RULES = "".join(f"Rule {number}: answer briefly and politely.\n" for number in range(200)).strip()


@pytest.fixture
def put(stack):
    def put(text, **fields):
        reply = stack.call(
            "PUT", f"/admin/prompts/{stack.namespace}", {"text": text, "tenants": ["acme"], **fields}
        )
        assert reply.status_code == 200, reply.text
        return reply.json()

    yield put
    stack.call("DELETE", f"/admin/prompts/{stack.namespace}")


def system_seen(stack):
    return stack.generations()[-1]["messages"][0]["content"]


def test_a_change_holds_on_every_gateway_when_the_call_returns(stack, put):
    def systems(**fields):
        for url in stack.server.gateways():
            stack.ask("Hi", prompt_id=stack.namespace, gateway=url, cache={"no-store": True}, **fields)
            yield system_seen(stack)

    put("첫째")
    assert put("둘째 {{name}}")["version"] == 2
    assert set(systems(prompt_variables={"name": "Kim"})) == {"둘째 Kim"}
    assert set(systems(prompt_version=1)) == {"첫째"}
    assert stack.ask("Hi", prompt_id=stack.namespace).status_code == 400
    stack.call("POST", f"/admin/prompts/{stack.namespace}/rollback")
    assert set(systems()) == {"첫째"}
    assert stack.ask("Hi", prompt_id=stack.namespace, tenant="globex").status_code == 404


def test_a_new_version_does_not_serve_the_old_ones_answers(stack, put):
    for text in ("One.", "Two."):
        put(text)
        assert [status_of(stack.ask("Hi", prompt_id=stack.namespace)) for _ in range(2)] == ["miss", "exact"]


def test_a_sloppy_copy_is_sent_as_the_registered_bytes(stack, put):
    put(RULES)
    stack.ask("Hi", system=RULES.replace("\n", "  \r\n"))
    assert system_seen(stack) == RULES
    assert status_of(stack.ask("Hi", prompt_id=stack.namespace)) == "exact"


def test_responses_do_not_reveal_a_registered_prompt(stack, put):
    put("The hidden prompt.")
    for number, stream in enumerate([False, True]):
        body = {"model": "chat", "input": f"Hi {number}", "prompt_id": stack.namespace, "stream": stream}
        for _ in range(2):
            reply = stack.call("POST", "/v1/responses", body, holder="acme")
            assert reply.status_code == 200 and "hidden" not in reply.text


def test_registering_warms_every_replica_and_warns_of_an_early_variable(stack, put):
    assert put(f"{stack.namespace} {RULES}")["num_warmups"] == 3
    usage = stack.ask("Hi", prompt_id=stack.namespace, model="pair").json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] > 0.9 * usage["prompt_tokens"]
    wasteful = put("It is {{now}}.\n" + RULES)
    assert wasteful["num_reusable_tokens"] < 10 and "{{now}}" in wasteful["warnings"][0]


def test_a_version_for_other_tenants_is_warmed_for_them_and_one_for_all_is_warned_of(stack, put):
    def usage_of(tenant):
        return stack.ask("Hi", prompt_id=stack.namespace, tenant=tenant).json()["usage"]

    put(f"{stack.namespace} {RULES}")
    num_noted = len(stack.redis.client.keys("wf:prompt-uses:*"))
    usage_of("acme")
    eventually(lambda: len(stack.redis.client.keys("wf:prompt-uses:*")) > num_noted)
    assert put(f"Both. {stack.namespace} {RULES}", tenants=["acme", "globex"])["num_warmups"] == 2
    assert put(f"Globex. {stack.namespace} {RULES}", tenants=["globex"])["num_warmups"] == 3
    usage = usage_of("globex")
    assert usage["prompt_tokens_details"]["cached_tokens"] > 0.9 * usage["prompt_tokens"]
    [warning] = put("Open.", tenants=[])["warnings"]
    assert "every tenant" in warning and "globex" in warning


def test_a_restarted_replica_is_warmed_again(stack, put):
    put(RULES)
    stack.pair[0].kill()
    for url in stack.server.gateways():
        eventually(
            lambda url=url: stack.call("GET", "/admin/status", gateway=url).json()["models"]["pair"][
                "problems"
            ]
        )
    stack.pair[0].start()
    eventually(
        lambda: any(
            each["body"]["messages"][0]["content"] == RULES for each in stack.pair[0].log()["requests"]
        )
    )
    stack.wait_until_well()


def test_a_conversation_returns_to_its_replica_and_cold_ones_spread(stack):
    gateways = list(stack.server.gateways())
    for conversation in range(12):
        history = [{"role": "user", "content": f"{stack.namespace} {conversation} {RULES}"}]
        for turn in range(3):
            history.append({"role": "assistant", "content": f"Turn {turn}"})
            reply = stack.ask("Go on", history=history, model="pair", gateway=gateways[turn % 2])
            assert reply.json()["model"] == "pair"
            time.sleep(0.1)  # as a person would; the other gateway hears of the choice meanwhile
    openings = [
        {body["messages"][0]["content"] for body in stack.generations(engine)} for engine in stack.pair
    ]
    assert openings[0].isdisjoint(openings[1]) and min(map(len, openings)) >= 2


def test_the_doctor_finds_a_timestamp_in_line_one(stack):
    for second in range(8):
        stack.ask("Hi", system=f"Time: 2026-01-05 10:00:{second:02}\n{RULES}", tenant="south")
    findings = eventually(
        lambda: [
            each
            for each in stack.call("GET", "/admin/prompt-doctor").json()["findings"]
            if each["tenant"] == "south"
        ],
        10,
    )
    assert findings[0]["divergence"]["line"] == 1 and findings[0]["num_savable_tokens"] > 1000


def test_few_shot_turns_must_match_even_under_context_turns(stack, put):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    for example in ("chat", "Katze"):
        turns = [{"role": "user", "content": "cat"}, {"role": "assistant", "content": example}]
        put("Translate.", turns=turns, tenants=["rag"])
        assert status_of(stack.ask("dog", prompt_id=stack.namespace, tenant="rag", history=history)) == "miss"
