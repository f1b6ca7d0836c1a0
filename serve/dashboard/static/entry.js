// One stored answer, and purging.

import { call } from "./api.js";
import { action, chip, h, toast } from "./dom.js";
import { counted, duration } from "./format.js";

export async function purge(selector) {
  const { count } = await call("POST", "admin/invalidate", selector);
  toast(`Purged ${counted(count, "entry", "entries")}.`);
}

export function entryCard(entry, onPurged) {
  const nowS = Date.now() / 1000;
  const labels = [
    entry.tenant,
    entry.model,
    entry.namespace && `namespace ${entry.namespace}`,
    entry.prompt && `prompt ${entry.prompt}`,
  ];
  // An approved answer has no lifetime, and no purge removes it.
  const isCached = "expires_at" in entry;
  const life =
    isCached &&
    `stored ${duration(Math.max(1, nowS - entry.stored_at))} ago, expires in ${duration(Math.max(1, entry.expires_at - nowS))}`;
  const remove = async () => {
    await purge({ id: entry.id });
    onPurged();
  };
  return h(
    "article.card",
    entry.question
      ? h("p.text.question", entry.question)
      : h("p.soft", "Matched exactly only, so its question is not kept."),
    h("p.text.well", entry.answer),
    h(
      ".row.apart",
      h(
        ".row",
        labels.filter(Boolean).map(chip),
        entry.tags?.map((tag) => chip(`tag ${tag}`)),
        h("span.soft.small", life),
        h("code.soft.text", entry.id),
      ),
      isCached && action("button.bad", "Purge", remove),
    ),
  );
}
