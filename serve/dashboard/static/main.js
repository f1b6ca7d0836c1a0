// The frame: which page is shown, the key, the theme, and keeping the data fresh.

import { call, forgetKey, hasKey, Refusal, setKey } from "./api.js";
import { action, empty, field, fill, form, h, toast } from "./dom.js";
import { entries } from "./entries.js";
import { explain } from "./explain.js";
import { percent } from "./format.js";
import { overview, WINDOWS } from "./overview.js";
import { prompts } from "./prompts.js";
import { review } from "./review.js";

// Each gives an `element`, and an `update` if it wants fresh data.
const PAGES = new Map(Object.entries({ overview, review, entries, prompts, explain }));
const THEMES = ["auto", "light", "dark"];
const REFRESH_MS = 5000;
const [view, health, problems, theme, signOut] = ["view", "health", "problems", "theme", "sign-out"].map(
  (id) => document.getElementById(id),
);

const remembered = (name, values, usual) =>
  values.find((value) => value === localStorage[`warmfront.${name}`]) ?? usual;
const remember = (name, value) => localStorage.setItem(`warmfront.${name}`, value);
const period = () => remembered("window", WINDOWS, "1h");

let data, page, timer;
// Of overlapping calls, only the latest may draw.
let numOpenings = 0;
let numRefreshes = 0;

async function open() {
  const turn = ++numOpenings;
  const name = PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : "overview";
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (!data) return;
  let opened;
  try {
    opened = await PAGES.get(name)({ data, period: period(), setPeriod });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const retry = h(".card.narrow", empty(error.message), action("button", "Try again", open));
    opened = {
      element: error.needsKey ? keyForm("This page shows users' text, so it needs the admin key.") : retry,
    };
  }
  if (turn !== numOpenings) return;
  page = opened;
  page.update?.(data);
  fill(view, page.element);
}

async function refresh() {
  const turn = ++numRefreshes;
  clearTimeout(timer);
  const reply = await call("GET", `dashboard/data?window=${period()}`).catch((error) => error);
  if (turn !== numRefreshes) return;
  signOut.hidden = !hasKey();
  if (reply.needsKey) return askForKey();
  // A hidden tab rests until it is shown again.
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (reply instanceof Error)
    return showHealth("bad", "Unreachable", [
      reply.message + (data ? " These figures are not current." : ""),
    ]);

  const isFirst = !data;
  data = reply;
  showStatus(data.status);
  document.title =
    data.figures?.hit_rate == null ? "Warmfront" : `${percent(data.figures.hit_rate)} hits · Warmfront`;
  if (isFirst) await open();
  else page?.update?.(data);
}

function setPeriod(chosen) {
  remember("window", chosen);
  refresh();
}

function askForKey() {
  const message = hasKey()
    ? "That key was not accepted."
    : "Enter the admin key, or the read-only key to see the overview alone.";
  forgetKey();
  numOpenings++;
  data = page = null;
  health.hidden = signOut.hidden = true;
  document.title = "Warmfront";
  fill(problems);
  fill(view, keyForm(message)).querySelector("input").focus();
}

function keyForm(message) {
  const submit = ({ key }) => {
    setKey(key.trim());
    data = page = null;
    return refresh();
  };
  // A header holds nothing but ASCII.
  const input = h("input", {
    name: "key",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  return form(
    "form.card.narrow",
    "Sign in",
    submit,
    h("h1", "Sign in"),
    h("p.soft", message),
    field("Key", input),
  );
}

function showStatus({ waiting_for: waiting, degraded, warnings, redis, models }) {
  const ofEngines = Object.entries(models).flatMap(([model, { problems }]) =>
    Object.entries(problems).map(([replica, text]) => `${model} / ${replica}: ${text}`),
  );
  const lines = [...warnings, ...ofEngines, redis.problem].filter(Boolean);
  if (waiting.length) showHealth("warn", `Waiting for ${waiting.join(", ")}`, lines);
  else if (degraded.length) showHealth("bad", `Degraded: ${degraded.join(", ")}`, lines);
  else showHealth("good", "Healthy", lines);
}

function showHealth(tone, text, lines) {
  Object.assign(fill(health, text), { className: `pill ${tone}`, hidden: false });
  // A screen reader announces every change of an alert.
  if (problems.textContent !== lines.join(""))
    fill(
      problems,
      lines.map((line) => h("p", line)),
    );
}

function setTheme(name) {
  remember("theme", name);
  document.documentElement.dataset.theme = name;
  fill(theme, `Theme: ${name}`).onclick = () => setTheme(THEMES[(THEMES.indexOf(name) + 1) % THEMES.length]);
}

signOut.onclick = () => {
  forgetKey();
  location.reload();
};
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => document.hidden || (data !== null && refresh()));
// The one place where a refused action is reported.
addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  toast(event.reason.message);
});
setTheme(remembered("theme", THEMES, "auto"));
open();
refresh();
