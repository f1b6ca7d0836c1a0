// Type a question, and see which tier would answer it and why.

import { call, Refusal } from "./api.js";
import { swatch } from "./charts.js";
import { empty, facts, field, fill, form, h, heading, note, options } from "./dom.js";
import { entryCard } from "./entry.js";
import { duration } from "./format.js";
import { HIT_TIERS, reason, TIERS } from "./words.js";

const NOT_COMPARED =
  "A question is not compared if the tier is off for it, if it is personal and names no user, if it is very long, or if it is a completion or comes with media or tool results.";

const turn = (role, content) => ({ role, content });
const BODIES = {
  "/v1/chat/completions": (question, system) => ({
    messages: [...(system ? [turn("system", system)] : []), turn("user", question)],
  }),
  "/v1/responses": (input, instructions) => ({ input, instructions }),
  "/v1/messages": (question, system) => ({ messages: [turn("user", question)], system }),
  "/v1/completions": (prompt) => ({ prompt }),
};

export async function explain({ data }) {
  const { prompts } = await call("GET", "admin/prompts");
  const result = h(".span-6.stack", { ariaLive: "polite" }, h(".card", empty("The verdict appears here.")));
  const select = (name, values) =>
    options(
      name,
      values.map((value) => [value, value.replace(/^\/v1\//, "") || "None"]),
    );

  const ask = async (given) => {
    const verdict = await call("POST", "admin/explain", {
      tenant: given.tenant,
      path: given.path,
      request: bodyOf(given),
    });
    fill(result, describe(verdict), verdict.entry && entryCard(verdict.entry, () => ask(given)));
  };
  const question = form(
    "form.card.span-6.own-height",
    "Explain",
    ask,
    field("Question", h("textarea", { name: "question", rows: 3, required: true })),
    h(
      ".fields",
      field("Tenant", select("tenant", data.tenants)),
      field("Model", select("model", Object.keys(data.status.models))),
      field("API", select("path", Object.keys(BODIES))),
    ),
    h(
      ".fields",
      field("Registered prompt", select("prompt", ["", ...prompts.map(({ name }) => name)])),
      field("Namespace", h("input", { name: "namespace" })),
    ),
    field("System message", h("textarea", { name: "system", rows: 2 })),
    field(
      "Other fields that your client sends, as JSON. They are part of the key.",
      h("textarea.code", { name: "others", rows: 2, placeholder: '{"temperature": 0, "max_tokens": 200}' }),
    ),
  );
  const title = heading(
    "Explain",
    "A dry run through the real pipeline. Nothing is generated, stored or counted.",
  );
  return { element: h(".stack", title, h(".grid", question, result)) };
}

function bodyOf({ question, system, path, model, prompt, namespace, others = "{}" }) {
  let extra;
  try {
    extra = JSON.parse(others);
  } catch (error) {
    throw new Refusal(`The other fields are not valid JSON: ${error.message}`);
  }
  if (extra?.constructor !== Object) throw new Refusal("The other fields must be a JSON object.");
  const cache = namespace ? { namespace, ...extra.cache } : extra.cache;
  return { model, prompt_id: prompt, ...BODIES[path](question, system), ...extra, cache };
}

function describe({ tier, reason: code, similarity, threshold, prompt, plan }) {
  const isHit = HIT_TIERS.includes(tier);
  const rows = [
    similarity != null && [
      isHit ? "Similarity" : "Similarity of the nearest question",
      `${similarity.toFixed(3)} (threshold ${threshold})`,
    ],
    prompt && ["Registered prompt", prompt],
    plan && [
      "Semantic tier",
      plan.semantic === "off" ? "not used for this request" : `${plan.semantic} mode`,
    ],
    plan && ["Shared with", plan.for_one_user ? "this user only" : "the whole tenant"],
    plan?.date && ["Holds for", plan.date],
    plan && ["A fresh answer is kept for", plan.ttl_s ? duration(plan.ttl_s) : "no time"],
  ];
  return h(
    "section.card",
    { ariaLabel: "Verdict" },
    h(".figure.minor", swatch(tier, TIERS[tier] + (isHit && tier !== "collapsed" ? " hit" : ""))),
    h("p", `${reason(code)}. `, h("code.soft", code)),
    facts(rows.filter(Boolean)),
    code === "new" && note(NOT_COMPARED),
  );
}
