// The pieces of the charts. Positions are shares of the width, and a tone names a colour of the theme.

import { h } from "./dom.js";

export const css = (share) => `${100 * Math.min(Math.max(share, 0), 1)}%`;
export const toned = (tone) => ({ "--tone": `var(--${tone})` });
export const swatch = (tone, text) => h("span", h("i.swatch", toned(tone)), text);

/** A bar from 0, with a tick at the target. */
export function meter(share, tone, target) {
  return h(
    ".track",
    share > 0 && h("i.fill", { ...toned(tone), "--size": css(share) }),
    target != null && h("i.tick", { "--at": css(target) }),
  );
}

/** A dot within a range, with a tick at the target. */
export function range(low, dot, high, tone, target) {
  return h(
    ".track",
    h("i.fill.faint", { ...toned(tone), "--at": css(low), "--size": css(high - low) }),
    h("i.tick", { "--at": css(target) }),
    h("i.dot", { ...toned(tone), "--at": css(dot) }),
  );
}

export const scale = (marks) =>
  h(
    ".scale",
    marks.map(([at, text]) => h("span", { "--at": css(at) }, text)),
  );

export function bar(name, value, aside, ...below) {
  const figures = h("span", aside && h("span.soft.small", aside, "\u2002"), h("b", value));
  return h(".bar", h("span", { title: name }, name), figures, below);
}
