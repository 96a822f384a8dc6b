// Builds elements. Text only ever becomes text nodes, so no label can turn into markup.

/** `on...` are listeners, `style` is an object, and false or missing attributes are left out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Replaces the children. Focus and scrolling pass to the new element of the same `data-key`. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = [...parent.querySelectorAll(".scroller")].map((one) => [
    one.scrollLeft,
    one.scrollTop,
  ]);
  const nodes = present(children);
  const isSame =
    nodes.length === parent.childNodes.length &&
    nodes.every((node, at) => node === parent.childNodes[at]);
  if (isSame) return;
  parent.replaceChildren(...nodes);
  parent
    .querySelectorAll(".scroller")
    .forEach((one, at) => one.scrollTo(...(scrolled[at] ?? [0, 0])));
  const key = focused?.dataset.key;
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false);

export const percent = (share) => `${100 * share}%`;
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
