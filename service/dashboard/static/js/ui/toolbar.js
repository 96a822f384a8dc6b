// A row of drop-down fields, each of which sets one choice in the address.

import { choose } from "../state.js";
import { fill, h } from "./dom.js";

export class Toolbar {
  element = h("div", { class: "toolbar" });
  #shown = null;

  /**
   * A field is `{key, label, value, options}`, with options as `[value, text]` and "" for the
   * default. It may name choices to change `also`, or have a `change` of its own.
   */
  set(fields) {
    const shown = JSON.stringify(fields);
    if (shown === this.#shown) return; // rebuilding would close an open list
    this.#shown = shown;
    fill(this.element, fields.filter(Boolean).map(field));
  }
}

function field({ key, label, value = "", options, also, change, disabled }) {
  const known = options.some(([option]) => `${option}` === value)
    ? options
    : [...options, [value, value]];
  const onchange = ({ target }) => {
    const chosen = target.value || undefined;
    if (change) change(chosen);
    else choose({ pick: undefined, ...also, [key]: chosen });
  };
  const list = known.map(([option, text]) =>
    h("option", { value: option, selected: `${option}` === value }, text),
  );
  const select = h("select", { onchange, disabled, "aria-label": label, "data-key": key }, list);
  return h("label", {}, h("span", {}, label), select);
}

/** A field that the service fills in unless it is set. `used` is what it took. */
export function automatic(state, key, label, values, used) {
  const auto = state[key] === undefined && used != null ? `Auto (${used})` : "Auto";
  return {
    key,
    label,
    value: state[key],
    options: [["", auto], ...values.map((one) => [one, one])],
  };
}

export function windowField(state, cube, used) {
  return automatic(
    state,
    "window",
    "Window",
    cube.windows.map(([name]) => name),
    used,
  );
}
