// The tenants: adding, changing and removing them and their keys, and what each has used this month.

import { call, Refusal } from "./api.js";
import { hitRate } from "./bill.js";
import { action, chip, empty, facts, fill, h, heading, note, sentence, toast } from "./dom.js";
import { focus, keepingFocus } from "./focus.js";
import { bytes, count, money } from "./format.js";
import { here, linkTo, setFilters, withQuery } from "./place.js";
import { budgetBar } from "./tenant-budgets.js";
import { pathOf, tenantEditor } from "./tenant-editor.js";
import { dropKeys, keyForm, keyRows, newKeys, showKey } from "./tenant-keys.js";

const NUM_SHOWN = 25;
const SOURCES = { config: "in the config", added: "added while running", both: "in the config, and added" };

export async function tenants({ data: { currency }, refresh }) {
  const [list, adding] = ["tenants", "adding"].map((id) => h(".stack", { id }));
  // A change to one tenant must not wipe what is being typed for another.
  const editing = () => new Map([...list.querySelectorAll(".editing")].map((card) => [card.id, card]));
  const keyForms = new Map();
  let numShown = NUM_SHOWN;
  let served, latest;

  const read = () =>
    Promise.all([
      call("GET", "admin/tenants"),
      call("GET", withQuery("admin/usage", { tenant: here().filters.tenant })).catch(unknownIfRefused),
    ]);
  const draw = ([reply, bill]) => {
    served = reply.served_models;
    const [chosen, open] = [here().filters.tenant, editing()];
    const found = reply.tenants.filter(({ name }) => !chosen || name === chosen);
    const cardOf = (tenant) => {
      const { name } = tenant;
      if (!keyForms.has(name)) keyForms.set(name, keyForm(name, reload));
      const shared = { served, currency, bill, reload };
      return open.get(`tenant-${name}`) ?? tenantCard(tenant, keyForms.get(name), shared);
    };
    const showMore = () => {
      numShown += NUM_SHOWN;
      return load();
    };
    fill(
      list,
      // An open editor stays even if its tenant has gone, or has left the page.
      [...new Set([...found.slice(0, numShown).map(cardOf), ...open.values()])],
      !found.length &&
        h(".card", empty(chosen ? `No tenant is named ${chosen}.` : "There is no tenant yet.")),
      found.length > numShown && action("button", "Show more", showMore),
    );
  };
  const drawFailure = (error) => {
    if (!(error instanceof Refusal)) throw error;
    const failure = h(".card", h("p.bad", error.message), h("", action("button", "Try again", load)));
    fill(list, failure, [...editing().values()]);
  };
  const load = () => {
    const mine = (latest = Symbol());
    const ifLatest = (show) => (outcome) => mine === latest && show(outcome);
    // A key's form moves into its new card, and so loses the focus, before the list is filled.
    const redraw = (replies) => keepingFocus(list, () => draw(replies));
    return read().then(ifLatest(redraw), ifLatest(drawFailure));
  };
  const reload = () => Promise.all([load(), refresh()]);
  const onTenant = () => {
    fill(list, h(".card", empty("Loading…")));
    return load();
  };
  const close = () => {
    focus(addButton);
    fill(adding).hidden = true;
  };
  const onAdded = async (reply) => {
    close();
    showKey(reply.name, reply);
    toast([`Added ${reply.name}.`, ...reply.warnings].join(" "));
    if (here().filters.tenant && list.isConnected) setFilters({ tenant: reply.name });
    await reload();
  };
  const addButton = action("button.primary", "Add a tenant", () => {
    if (adding.hidden) fill(adding, h(".card", tenantEditor(null, { served, currency }, onAdded, close)));
    adding.hidden = false;
    adding.querySelector("input").focus();
  });

  adding.hidden = true;
  draw(await read());
  const title = heading(
    "Tenants",
    "Each has its own keys, answers and bill. A change holds at once.",
    addButton,
  );
  return { element: h(".stack", title, newKeys(), adding, list), onTenant, ofTenant: list };
}

function unknownIfRefused(error) {
  if (!(error instanceof Refusal)) throw error;
}

function tenantCard(listed, addingKey, { bill, reload, ...choices }) {
  const { name } = listed;
  const card = h("article.card", { id: `tenant-${name}`, ariaLabel: `Settings of ${name}` });
  // The page may have stood open for long.
  const latest = () => call("GET", pathOf(name));
  const edit = async () => {
    card.classList.add("editing"); // At once, or a redrawing meanwhile would replace the card.
    const tenant = await latest().catch((error) => {
      card.classList.remove("editing");
      throw error;
    });
    const onSaved = (saved, isChanged) => {
      show(saved);
      toast(isChanged ? "Saved." : "Nothing was changed.");
      return reload();
    };
    const onCancel = () => {
      show(tenant);
      return reload();
    };
    fill(card, h("h2.question", name), tenantEditor(tenant, choices, onSaved, onCancel));
    card.querySelector("input").focus();
  };
  const remove = async () => {
    const loss =
      (await latest()).source === "both"
        ? `This drops the keys and settings that ${name} was given while running.`
        : `This erases the keys, answers, FAQ, files, batches, own prompts and usage of ${name}, for good.`;
    const typed = prompt(`${loss}\n\nType its name to go on.`);
    if (typed === null) return;
    if (typed.trim() !== name) throw new Refusal("That is not its name, so nothing was removed.");
    const { erased, warnings } = await call("DELETE", pathOf(name));
    dropKeys(name);
    toast([erased ? `Removed ${name}.` : "Dropped.", ...warnings].join(" "));
    if (erased && here().filters.tenant === name) setFilters({ tenant: "" });
    await reload();
  };
  const part = (title, ...children) => h(".span-4.stack.tight", h("h3", title), children);
  const show = (tenant) => {
    const { source, budgets, currency, warnings } = tenant;
    card.classList.remove("editing");
    return fill(
      card,
      h(
        "header",
        h(".row", h("h2.question", name), chip(SOURCES[source])),
        h(
          ".row",
          action("button", "Edit", edit),
          source !== "config" && action("button.bad", "Remove", remove),
        ),
      ),
      h(
        ".grid.parts",
        part("This month", monthOf(name, bill)),
        part(
          "In force",
          budgets.map((standing) => budgetBar(standing, currency)),
          warnings.map((text) => h("p.warn.small", sentence(text))),
          termsOf(tenant),
        ),
        part("Keys", keyRows(tenant, reload), addingKey),
      ),
    );
  };
  return show(listed);
}

function monthOf(name, bill) {
  const own = bill?.tenants[name];
  if (!own) return note("Its usage cannot be read now.");
  return [
    facts([
      ["Requests", count(own.requests)],
      ["Hit rate", hitRate(own)],
      ["Net tokens saved", count(own.net_saved_tokens)],
      ["Net saving", money(own.net_saving, bill.currency)],
      ["Spent", money(own.spent_money, bill.currency)],
    ]),
    h("a.small.soft", { href: linkTo("bill", { tenant: name }) }, "The whole bill"),
  ];
}

function termsOf({ requests_per_minute: limit, kv_group: group, models, changed, ...limits }) {
  const own = [
    ["Requests a minute", limit ? count(limit) : "any"],
    ["Tokens a minute", limits.tokens_per_minute && count(limits.tokens_per_minute)],
    ["Cache quota", limits.max_cache_bytes && bytes(limits.max_cache_bytes)],
    ["Preset", changed.cache?.preset],
    ["KV group", group],
  ];
  const tiers = ([model, { exact, semantic, threshold }]) =>
    h(
      "p",
      chip(model),
      ` Exact: ${exact}. Semantic: ${semantic}${semantic === "off" ? "" : `, at ${threshold}`}.`,
    );
  return [facts(own.filter(([, value]) => value)), Object.entries(models).map(tiers)];
}
