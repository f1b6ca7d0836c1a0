// Sampled semantic hits, side by side, for the operator to mark.

import { call } from "./api.js";
import { action, chip, empty, fill, h, heading, options, toast } from "./dom.js";
import { counted } from "./format.js";
import { reason } from "./words.js";

const NUM_SHOWN = 20;

export async function review({ data }) {
  const list = h(".stack");
  const tenant = options("tenant", [["", "All tenants"], ...data.tenants.map((name) => [name, name])]);
  let samples = [];

  const show = () => {
    const numMore = samples.length - NUM_SHOWN;
    const cards = samples.slice(0, NUM_SHOWN).map((sample) => pair(sample, mark));
    const nothing = data.has_semantic
      ? "Nothing to review. A share of semantic hits is kept here for a while."
      : "The semantic tier is off.";
    fill(
      list,
      cards.length ? cards : h(".card", empty(nothing)),
      numMore > 0 && empty(`Marking these brings up ${counted(numMore, "other")}.`),
    );
  };
  const load = async () => {
    const query = tenant.value && `?${new URLSearchParams({ tenant: tenant.value })}`;
    const all = data.has_semantic ? (await call("GET", `admin/semantic/samples${query}`)).samples : [];
    // A question that is asked often is sampled often, and needs one verdict.
    samples = [...new Map(all.map((sample) => [sample.entry_id + sample.question, sample])).values()];
    show();
  };
  const mark = async (sample, correct) => {
    try {
      await call("POST", `admin/semantic/samples/${sample.id}`, { correct });
      toast(correct ? "Marked right." : "Marked wrong. That question no longer gets this answer.");
    } catch (error) {
      if (error.status !== 404) throw error;
      toast(error.message);
    }
    samples = samples.filter((other) => other !== sample);
    show();
  };

  Object.assign(tenant, { onchange: load, ariaLabel: "Tenant" });
  await load();
  const about = "Was the stored answer right for what was asked? The cache learns from each verdict.";
  return {
    element: h(
      ".stack",
      heading("Review", about, h(".row", h("", tenant), action("button", "Refresh", load))),
      list,
    ),
  };
}

function pair(sample, mark) {
  const side = (title, text, other) =>
    h(".span-6.stack.tight", h("h3", title), h("p.text.question", differences(text, other)));
  return h(
    "article.card",
    h(
      ".grid",
      side("Asked", sample.question, sample.cached_question),
      side("Got the answer to", sample.cached_question, sample.question),
    ),
    h("p.text.well", sample.answer ?? "This entry holds a value, and no text."),
    h(
      ".row.apart",
      h(
        ".row",
        chip(sample.tenant),
        sample.similarity != null && chip(`similarity ${sample.similarity.toFixed(3)}`),
        chip(reason(sample.reason)),
      ),
      h(
        ".row",
        action("button.good", "Right", () => mark(sample, true)),
        action("button.bad", "Wrong", () => mark(sample, false)),
      ),
    ),
  );
}

/** The text, with those words marked that the other lacks. */
function differences(text, other) {
  const segments = (whole) => [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(whole)];
  const shared = new Set(segments(other.toLowerCase()).map(({ segment }) => segment));
  return segments(text).map(({ segment, isWordLike }) =>
    isWordLike && !shared.has(segment.toLowerCase()) ? h("mark", segment) : segment,
  );
}
