"""Unusual requests, through the real gateways and semantic tier."""

import pytest

from tests.support.stack import status_of

FRANCE, FRANCE_REWORDED = "What is the capital of France?", "Which city is the capital of France?"


def test_rag_answers_are_shared_across_a_companys_details_but_not_a_customers(stack):
    def ask(passage, question, user):
        cache = {"query": question, "context": ["atlas"]}
        return status_of(stack.ask(f"{passage}\n\n{question}", cache=cache, tenant="rag", user=user))

    assert ask("Customer: kim@example.com order #48213377", FRANCE, "kim") == "miss"
    assert ask("Customer: lee@example.com order #48213378", FRANCE_REWORDED, "lee") == "miss"
    assert ask("Paris. Write to help@atlas.example.", FRANCE, "kim") == "miss"
    assert ask("Ask help@atlas.example about Paris.", FRANCE_REWORDED, "lee") == "semantic"


def test_a_prefilled_personal_question_stays_with_its_user_until_purged(stack):
    kim = stack.namespace * 20

    def ask(user):
        body = stack.body("What is my name?", user=user, max_tokens=50)
        body["messages"].append({"role": "assistant", "content": "Your name is"})
        return status_of(stack.call("POST", "/v1/messages", body, holder="acme"))

    assert [ask(user) for user in (kim, "lee", kim)] == ["miss", "miss", "exact"]
    assert stack.invalidate(user=kim) == 1 and ask(kim) == "miss"


def test_a_purge_of_a_misspelt_tenant_is_an_error(stack):
    reply = stack.call("POST", "/admin/invalidate", {"tenant": "acne"}, holder="invalidate")
    assert reply.status_code == 404 and "`acne`" in reply.text


def test_a_live_stream_closes_the_proxys_connection_and_not_the_callers(stack):
    gateway = next(iter(stack.server.gateways()))
    assert stack.ask("One", stream=True, gateway=gateway).headers["connection"] == "close"
    assert "connection" not in stack.ask("Two", stream=True).headers


@pytest.mark.parametrize("name", ["x-request-id", "x-session-id", "user-agent"])
def test_a_header_may_hold_any_byte(stack, name):
    reply = stack.ask("Hello", headers={name: b"caf\xe9"})
    assert reply.status_code == 200
    assert ((b"x-request-id", b"caf\xe9") in [(k.lower(), v) for k, v in reply.headers.raw]) == (
        name == "x-request-id"
    )


def test_a_header_that_is_meant_for_serve_is_not_obeyed(stack):
    stack.engine.script(first_delay_s=0.2)
    assert stack.ask("Take your time", headers={"x-request-timeout-seconds": "0.01"}).status_code == 200


def test_a_websocket_upgrade_is_told_to_use_http(stack):
    upgrade = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    upgrade["sec-websocket-key"] = "AAAAAAAAAAAAAAAAAAAAAA=="
    assert stack.call("GET", "/v1/responses", holder="acme", headers=upgrade).status_code == 426
