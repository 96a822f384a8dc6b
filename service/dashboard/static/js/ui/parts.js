// Small pieces that many pages use.

import { h, percent } from "./dom.js";

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const muted = (...text) => h("p", { class: "muted" }, text);
export const notes = (texts) => texts.map((text) => h("p", { class: "note" }, text));
export const intro = (title, text) =>
  h("div", { class: "intro" }, h("h1", {}, title), h("p", {}, text));
export const skeleton = () =>
  h(
    "div",
    { class: "skeleton", role: "status", "aria-label": "Loading" },
    [1, 2, 3, 4, 5].map(() => h("i")),
  );

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, "data-key": label, ...attributes }, label);
}

export function chips(labels, most = 8) {
  const rest = labels.length - most;
  const shown = labels
    .slice(0, most)
    .map((label) => h("span", { class: "chip", title: label }, label));
  return h(
    "span",
    { class: "chips" },
    shown,
    rest > 0 && h("span", { class: "muted" }, `and ${rest} more`),
  );
}

/** Periods as bars along the whole span. */
export function track([first, last], periods, label) {
  const bars = periods.map(([start, end]) => {
    const [left, width] = [start - first, end - start].map((length) =>
      percent(length / (last - first)),
    );
    return h("i", { style: { left, width } });
  });
  return h("span", { class: "track", role: "img", "aria-label": label, title: label }, bars);
}

export function emptyState(title, text, ...more) {
  const sign = h("span", { class: "sign", "aria-hidden": "true" }, "i");
  return h("div", { class: "state" }, sign, h("h3", {}, title), h("p", {}, text), more);
}

export function errorState(title, text, ...more) {
  const sign = h("span", { class: "sign", "aria-hidden": "true" }, "!");
  return h(
    "div",
    { class: "state error", role: "alert" },
    sign,
    h("h3", {}, title),
    h("p", {}, text),
    more,
  );
}
