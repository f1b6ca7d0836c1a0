// Building elements. A string is always a text node, never markup.

/** `h("p.soft", {title: "…", "--size": "40%"}, "text", child)`. Null and false children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else element[name] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const empty = (text) => h("p.empty", text);
export const note = (...text) => h("p.soft.small", ...text);
export const chip = (text) => h("span.chip", text);
export const field = (label, control) => h("label", label, control);
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
export const options = (name, pairs) =>
  h(
    "select",
    { name },
    pairs.map(([value, text]) => h("option", { value }, text)),
  );
export const heading = (title, about, ...tools) =>
  h(".row.apart", h("", h("h1", title), h("p.soft", about)), tools);

export function card(span, title, aside, ...body) {
  return h(`section.card.span-${span}`, { ariaLabel: title }, h("header", h("h2", title), aside), body);
}

/** Buttons of which one is pressed. */
export function choices(values, chosen, choose, label = String) {
  const buttons = values.map((value) => {
    const onclick = ({ target }) => {
      for (const each of buttons) each.ariaPressed = each === target;
      choose(value);
    };
    return h("button", { type: "button", ariaPressed: value === chosen, onclick }, label(value));
  });
  return h(".choices", buttons);
}

/** A button that rests while its work runs. */
export function action(selector, label, work) {
  const onclick = () => resting(button, work);
  const button = h(selector, { type: "button", onclick }, label);
  return button;
}

/** `submit` gets the fields by name; those left empty are undefined. */
export function form(selector, label, submit, ...children) {
  const button = h("button.primary", label);
  const onsubmit = (event) => {
    event.preventDefault();
    const filled = [...new FormData(element)].filter(([, value]) => value !== "");
    resting(button, () => submit(Object.fromEntries(filled)));
  };
  const element = h(selector, { onsubmit }, children, h("", button));
  return element;
}

async function resting(button, work) {
  button.disabled = true;
  try {
    await work();
  } finally {
    button.disabled = false;
  }
}

let toastTimer;
export function toast(text) {
  const element = fill(document.getElementById("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 6000);
}
