// The registered prompts and their versions.

import { call } from "./api.js";
import { action, chip, choices, empty, fill, h, heading, note, toast } from "./dom.js";

const pathOf = (name) => `admin/prompts/${encodeURIComponent(name)}`;

export async function prompts() {
  const names = (await call("GET", "admin/prompts")).prompts.map((prompt) => prompt.name).sort();
  const title = heading("Prompts", "Registered system prompts, which are kept warm on every replica.");
  if (!names.length) {
    const hint = ["No prompt is registered. Add one with ", h("code", "PUT /admin/prompts/NAME"), "."];
    return { element: h(".stack", title, h(".card", empty(hint))) };
  }
  const detail = h("article.card.span-9");
  let latest;

  const show = async (name, version) => {
    const turn = (latest = Symbol());
    const prompt = await call("GET", pathOf(name) + (version ? `?version=${version}` : ""));
    const before = prompt.versions.findLast((other) => other < prompt.version);
    const previous = before && (await call("GET", `${pathOf(name)}?version=${before}`));
    if (turn === latest)
      fill(
        detail,
        describe(prompt, previous, (chosen) => show(name, chosen)),
      );
  };

  const list = choices(names, names[0], (name) => show(name));
  list.classList.add("list");
  await show(names[0]);
  return { element: h(".stack", title, h(".grid", h(".span-3", list), detail)) };
}

function describe(prompt, previous, show) {
  const { name, version, default_version: inUse } = prompt;
  const makeDefault = async () => {
    if (!confirm(`Serve version ${version} of ${name} to requests that name no version?`)) return;
    await call("PUT", `${pathOf(name)}/default`, { version });
    toast(`Version ${version} is now the default.`);
    await show(version);
  };
  const part = (title, ...text) => h(".stack.tight", h("h3", title), h("p.text.well.tall", ...text));
  const system = (shown, other) =>
    part(`Version ${shown.version}`, other ? differences(shown.text, other.text) : shown.text);
  return [
    h(
      "header",
      h("h2", name),
      choices(prompt.versions, version, show, (each) => `v${each}${each === inUse ? " (default)" : ""}`),
    ),
    previous
      ? h(".grid", h(".span-6", system(previous, prompt)), h(".span-6", system(prompt, previous)))
      : system(prompt),
    previous && note("Lines that the other version lacks are marked."),
    prompt.turns.map((turn) => part(`Example turn: ${turn.role}`, turn.content)),
    prompt.tools.length > 0 && part("Tools", h("code", JSON.stringify(prompt.tools, null, 2))),
    h(
      ".row.apart",
      h(".row", prompt.tenants.length ? prompt.tenants.map(chip) : chip("every tenant")),
      version !== inUse && action("button", `Make v${version} the default`, makeDefault),
    ),
  ];
}

function differences(text, other) {
  const shared = new Set(other.split("\n"));
  return text.split("\n").map((line) => [shared.has(line) ? line : h("mark", line), "\n"]);
}
