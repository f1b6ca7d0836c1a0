// Finding stored answers, and purging one or all of a tag or tenant.

import { call } from "./api.js";
import { action, empty, field, fill, form, h, heading, options } from "./dom.js";
import { entryCard, purge } from "./entry.js";
import { counted } from "./format.js";

export async function entries({ data }) {
  const results = h(".stack");
  let latest;

  const search = async (wanted, cursor = "0", found = new Map()) => {
    latest = wanted;
    const page = await call("POST", "admin/search", { ...wanted, cursor });
    if (latest !== wanted) return;
    for (const entry of page.entries) found.set(entry.id, entry);
    show(wanted, page.cursor, found);
  };
  const show = (wanted, cursor, found) => {
    const drop = (id) => {
      found.delete(id);
      show(wanted, cursor, found);
    };
    const number = counted(found.size, "entry", "entries");
    const nothing = cursor
      ? "Nothing so far."
      : Object.keys(wanted).length
        ? "No entry matches."
        : "Nothing is stored yet.";
    fill(
      results,
      h(
        ".row.apart",
        h("p.soft", cursor ? `${number} so far` : number),
        purgeAll(wanted, () => search(wanted)),
      ),
      found.size
        ? [...found.values()].map((entry) => entryCard(entry, () => drop(entry.id)))
        : h(".card", empty(nothing)),
      cursor && action("button", "Search further", () => search(wanted, cursor, found)),
    );
  };

  const fields = [
    h(
      "label.wide",
      "Words of the question or answer, or an id",
      h("input", { name: "text", type: "search" }),
    ),
    field("Tenant", options("tenant", [["", "All tenants"], ...data.tenants.map((name) => [name, name])])),
    field("Tag", h("input", { name: "tag", placeholder: "doc:refunds" })),
  ];
  await search({});
  const title = heading(
    "Entries",
    "What the cache holds. Once a purge returns, no gateway serves what it removed.",
  );
  return { element: h(".stack", title, h(".card", form("form.fields", "Search", search, fields)), results) };
}

/** A purge cannot select by text, so with a text it would remove more than is shown. */
function purgeAll({ text, tenant, tag }, onPurged) {
  if (text || !(tenant || tag)) return null;
  const which = [tag && `tagged ${tag}`, tenant && `of ${tenant}`].filter(Boolean).join(" ");
  return action("button.bad", `Purge all ${which}`, async () => {
    if (!confirm(`Purge every entry ${which}?`)) return;
    await purge({ tenant, tag });
    await onPurged();
  });
}
