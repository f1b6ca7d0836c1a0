"""The tenants, their bill, and why a question misses."""

import csv
from pathlib import Path

import httpx
from playwright.sync_api import expect

from tests.support.browser import MARKUP, answer_dialog, press, refresh_until

FRANCE = "What is the capital of France?"


def status_with(site, key):
    """At the other gateway than the page's."""
    body = {"model": "chat", "messages": [{"role": "user", "content": FRANCE}]}
    with httpx.Client(trust_env=False, timeout=60) as http:
        return http.post(
            f"{site.urls[1]}/v1/chat/completions", json=body, headers={"x-api-key": key}
        ).status_code


def error_of(page, name):
    return page.locator("label", has=page.locator(f"[name={name}]")).locator(".error")


def take_key(page):
    key = page.get_by_label("The new key of 가게").input_value()
    press(page, "I have copied it")
    return key


def test_a_redrawing_does_not_interrupt_the_typing_of_a_keys_label(site, page):
    site.call("POST", "/admin/tenants", {"name": "typist"})
    page.goto("/dashboard#tenants")
    card, other = page.get_by_label("Settings of typist"), page.get_by_label("Settings of acme")
    press(other, "Edit")
    expect(other.get_by_role("button", name="Cancel")).to_be_visible()
    card.get_by_label("What it is for").press_sequentially("bill")
    site.call("PUT", "/admin/tenants/typist", {"kv_group": "redrawn"})
    other.get_by_role("button", name="Cancel").dispatch_event("click")  # It leaves the focus where it is.
    expect(card).to_contain_text("redrawn")
    page.keyboard.type("ing")
    assert card.get_by_label("What it is for").input_value() == "billing"
    site.call("DELETE", "/admin/tenants/typist")


def test_a_tenant_is_added_changed_and_removed(site, page):
    def changed():
        return site.call("GET", "/admin/tenants/가게").json()["changed"]

    page.goto("/dashboard#tenants")
    press(page, "Add a tenant")
    page.get_by_label("Name").fill("acme")
    page.get_by_label("Requests a minute").fill("600")
    page.get_by_label("Preset").select_option("faq")
    page.get_by_label("Other keys").fill(
        '{"never_cache": ["stock"], "lifetimes": {"news": 60, "factual": 90}}'
    )
    press(page, "Add")
    expect(error_of(page, "name")).to_contain_text("already a tenant named acme")
    page.locator("[name=name]").fill("가게")
    press(page, "Add")
    first, card = take_key(page), page.get_by_label("Settings of 가게")
    assert status_with(site, first) == 200

    press(card, "Edit")
    expect(card.get_by_label("Requests a minute")).to_have_value("600")
    site.call("PUT", "/admin/tenants/가게", {"kv_group": "set-meanwhile"})
    card.get_by_label("Requests a minute").fill("")
    card.get_by_label("Tokens a minute").fill("9000")
    card.get_by_label("Cache quota").fill("1.5")
    card.get_by_label("Threshold", exact=True).fill("0.95")
    card.get_by_label("chat", exact=True).check()
    card.get_by_label("Other keys").fill('{"lifetimes": {"news": 60}}')
    press(page.get_by_label("Settings of acme"), "Add a key")
    expect(page.get_by_label("Settings of acme").get_by_role("button", name="Revoke")).to_have_count(2)
    press(page, "I have copied it")
    press(card, "Save")
    expect(card.locator(".error")).to_contain_text("nothing was saved. kv_group is now set-meanwhile.")
    assert changed()["requests_per_minute"] == 600
    press(card, "Save")
    expect(card).to_contain_text("at 0.95")
    cache = {"preset": "faq", "threshold": 0.95, "lifetimes": {"news": 60}}
    limits = {"tokens_per_minute": 9000, "max_cache_bytes": 3 << 19}
    assert changed() == {"kv_group": "set-meanwhile", "models": ["chat"], "cache": cache, **limits}
    expect(card).to_contain_text("1.5 MiB")

    card.get_by_label("What it is for").fill(MARKUP)
    press(card, "Add a key")
    second = take_key(page)
    expect(card).to_contain_text(MARKUP)
    answer_dialog(page)
    press(card.locator(f"[id$='{first.split('-')[1]}']"), "Revoke")
    expect(card.get_by_role("button", name="Revoke")).to_have_count(1)
    assert (status_with(site, first), status_with(site, second)) == (401, 200)

    expect(page.get_by_role("button", name="Remove")).to_have_count(1)  # The config's cannot be.
    for typed, said, status in (("acme", "nothing was removed", 200), ("가게", "Removed 가게", 401)):
        page.once("dialog", lambda dialog, typed=typed: dialog.accept(typed))
        press(card, "Remove")
        expect(page.locator("#toast")).to_contain_text(said)
        assert status_with(site, second) == status
    expect(page.locator("article h2")).to_have_text(["acme", "globex"])


def test_no_work_is_lost_and_each_message_is_true(site, page):
    def refused(leave):
        asked = answer_dialog(page, accepts=False)
        with page.expect_event("dialog"):
            leave()
        return asked[0]

    page.context.grant_permissions(["clipboard-read"])
    page.goto("/dashboard#tenants")
    card, chooser = page.get_by_label("Settings of acme"), page.get_by_label("Tenant", exact=True)
    site.call("PUT", "/admin/tenants/acme", {"tokens_per_minute": 7000})
    press(card, "Edit")
    expect(card.get_by_label("Tokens a minute")).to_have_value("7000")
    press(card, "Save")
    expect(page.locator("#toast")).to_have_text("Nothing was changed.")

    press(page.locator("article:not(.editing)").first, "Edit")
    for name, typed, said in [
        ("kv_group", "a b", "Use up to 64 letters"),
        ("spend_per_month", "5", "None of its models has prices"),
        ("cache", '{"ttl_s": -1}', "cache.ttl_s: this must be at least 0"),
        ("cache", '{"threshold": 0.9}', "in its own field"),
        ("threshold", "0", "must be more than 0"),
    ]:
        card.locator(f"[name={name}]").fill(typed)
        press(card, "Save")
        expect(error_of(page, name)).to_contain_text(said)
        card.locator(f"[name={name}]").fill("")
    card.get_by_label("Tokens a day").fill("5")
    for leave in (lambda: press(card, "Cancel"), lambda: chooser.select_option("globex")):
        assert "not saved" in refused(leave)
        expect(card.get_by_label("Tokens a day")).to_have_value("5")
    answer_dialog(page)
    press(card, "Cancel")

    press(page, "Add a tenant")
    page.locator("[name=name]").fill("가게")
    press(page, "Add a tenant")
    press(page, "Add")
    shown, to_bill = (
        page.get_by_label("The new key of 가게"),
        page.get_by_role("link", name="Bill", exact=True),
    )
    key = shown.input_value()
    chooser.select_option("globex")
    assert "not copied" in refused(to_bill.click)
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == key
    to_bill.click()
    expect(page.get_by_role("heading", name="Bill")).to_be_visible()
    page.go_back()
    expect(shown).to_have_value(key)

    expect(page.locator("article h2")).to_have_text(["globex"])
    page.route("**/admin/**", lambda route: route.abort())
    chooser.select_option("acme")
    expect(page.locator("#tenants")).to_have_text("The server does not answer.Try again")
    page.unroute("**/admin/**")
    press(page, "Try again")
    expect(page.locator("article h2")).to_have_text(["acme"])


def test_a_budget_is_set_and_shown_and_a_phone_shows_every_figure(site, page):
    name = "가게" * 32
    key = site.call("POST", "/admin/tenants", {"name": name}).json()["key"]
    assert status_with(site, key) == 200
    total = site.call("GET", "/admin/usage", gateway=1).json()["total"]
    used = total["input_tokens"] + total["generated_tokens"]
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/dashboard#tenants")
    card = page.get_by_label(f"Settings of {name}")
    press(card, "Edit")
    card.get_by_label("Tokens a day").fill(str(used))
    card.get_by_label("Tokens a month").fill(str(2 * used))
    press(card, "Save")
    expect(card).to_contain_text(f"Tokens a day100%{used} of {used}. Misses are refused. Resets 2")
    expect(card).to_contain_text("Spent0.00 USD")
    refresh_until(page, page.locator("#problems"), "has used all of its budget of tokens a day")

    page.get_by_role("link", name="Bill", exact=True).click()
    expect(page.get_by_label("Budgets")).to_contain_text(f"50%Tokens a month: {used} of {2 * used}.")
    expect(page.get_by_label("Money by tenant").locator("tfoot td")).to_have_text(["0.00 USD"] * 4)
    edges = page.locator("#bill td").evaluate_all("all => all.map((td) => td.getBoundingClientRect().right)")
    assert len(edges) > 50 and max(edges) <= 360 == page.evaluate("document.documentElement.scrollWidth")

    page.route("**/admin/usage*", lambda route: None)  # It never answers.
    page.get_by_label("Tenant", exact=True).select_option("acme")
    expect(page.locator("#bill")).to_have_text("Loading…")
    expect(page.get_by_label("Budgets")).to_be_hidden()


def test_each_tenant_has_its_bill_and_a_miss_is_put_in_words(site, page):
    site.approve({"question": f"Do you ship? {MARKUP}", "answer": "Yes.", "namespace": "kr"})
    for tenant in ("acme", "acme", "acme", "acme", "globex"):
        usage = site.ask(FRANCE, tenant).json()["usage"]
    num_in, num_out = usage["prompt_tokens"], usage["completion_tokens"]
    page.set_viewport_size({"width": 360, "height": 740})

    def fits():
        return page.evaluate("document.documentElement.scrollWidth") <= 360

    def cells(table):
        return page.get_by_label(f"{table} by tenant").locator("tbody tr > *")

    page.goto("/dashboard#tenants")
    card = page.get_by_label("Settings of acme")
    expect(card).to_contain_text(f"Requests4Hit rate75%Net tokens saved{3 * (num_in + num_out)}")
    assert fits()
    card.get_by_role("link", name="The whole bill").click()
    expect(cells("Requests")).to_have_text(["acme", "4", "75%", "3", "0", "0", "0"])
    expect(cells("Tokens").nth(4)).to_have_text(str(3 * (num_in + num_out)))
    assert fits()
    page.get_by_label("Tenant", exact=True).select_option("")
    expect(page.get_by_label("Requests by tenant").locator("tfoot")).to_contain_text("Total560%")
    with page.expect_download() as download:
        press(page, "Export CSV")
    with Path(download.value.path()).open(encoding="utf-8-sig") as file:
        assert [(row["tenant"], row["hits"]) for row in csv.DictReader(file)] == [
            ("acme", "3"),
            ("globex", "0"),
        ]
    page.get_by_label("Month").select_option(index=13)
    page.reload()
    expect(page.get_by_label("Requests by day")).to_contain_text("No requests in this month.")

    page.goto("/dashboard#explain?tenant=acme")
    page.get_by_label("Question", exact=True).fill(f"Do you ship? {MARKUP}")
    press(page, "Explain")
    expect(page.get_by_label("Verdict")).to_contain_text(
        "has an answer in another namespace.To change it: Send kr as cache.namespace."
    )
    expect(page.get_by_label("Nearest approved question")).to_contain_text(f"{MARKUP}Yes.namespace kr")
    assert fits()
