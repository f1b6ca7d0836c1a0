// Hit rate by tier, step by step, over the number of requests.

import { css, scale, swatch, toned } from "./charts.js";
import { card, empty, facts, h } from "./dom.js";
import { count, duration, moment, percent } from "./format.js";
import { HIT_TIERS, TIERS } from "./words.js";

const numAnswered = (outcomes) => Object.keys(TIERS).reduce((sum, tier) => sum + outcomes[tier], 0);
const rule = (at, text, kind = "") => h(`.rule${kind}`, { "--at": css(at) }, h("span", text));
const piece = (tone, share) => share > 0 && h("i", { ...toned(tone), "--size": css(share) });

export function timeline({ figures, step_s: stepS, targets }) {
  const { steps, outcomes, num_answered: total } = figures;
  const peak = Math.max(1, ...steps.map((step) => numAnswered(step.outcomes)));
  const tiers = HIT_TIERS.filter((tier, position) => position < 2 || outcomes[tier]);
  const legend = tiers.map((tier) =>
    swatch(tier, [TIERS[tier], total > 0 && ` ${percent(outcomes[tier] / total)}`]),
  );
  const times = [0, 0.25, 0.5, 0.75, 1].map((at) => [
    at,
    at < 1 ? moment(steps[0].start_s + at * steps.length * stepS, stepS) : "now",
  ]);

  const rates = h(
    ".plot",
    { role: "img", ariaLabel: `Hit rate over time: ${percent(figures.hit_rate)} in all` },
    [0, 0.5, 0.75, 1].map((at) => rule(at, percent(at))),
    rule(targets.hit_rate, percent(targets.hit_rate), ".target"),
    h(
      ".columns",
      steps.map((step, position) => column(step, stepS, position > steps.length / 2)),
    ),
    !total &&
      empty("No requests in this period. Send the same one twice, and the second shows here as a hit."),
  );
  const volumes = h(
    ".plot.volume",
    rule(0, ""),
    total > 0 && rule(1, count(peak)),
    h(
      ".columns",
      steps.map((step) => h(".column", piece("bypass", numAnswered(step.outcomes) / peak))),
    ),
  );
  const key = h(
    ".legend",
    legend,
    swatch("bypass", `Requests per ${duration(stepS).replace("60 s", "minute")}`),
  );
  return card(8, "Hit rate by tier", key, h(".timeline", rates, volumes, scale(times)));
}

function column({ start_s: startS, outcomes }, stepS, isLate) {
  const total = numAnswered(outcomes);
  if (!total) return h(".column");
  const seen = Object.keys(TIERS).filter((tier) => outcomes[tier]);
  const rows = seen.map((tier) => [
    swatch(tier, TIERS[tier]),
    `${count(outcomes[tier])} · ${percent(outcomes[tier] / total)}`,
  ]);
  return h(
    isLate ? ".column.late" : ".column",
    HIT_TIERS.map((tier) => piece(tier, outcomes[tier] / total)),
    h(".tip", h("b", moment(startS, stepS)), facts(rows)),
  );
}
