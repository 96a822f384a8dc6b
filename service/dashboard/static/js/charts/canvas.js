// What the canvas charts share.

import { ticks } from "../time.js";
import { h, percent } from "../ui/dom.js";

const TICK_ROOM = 84;

/** A cleared context that draws in CSS pixels, and is sharp on any screen. */
export function surface(canvas) {
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

/** Labels for an axis of this width. `shareOf(time)` runs from 0 to 1 along it. */
export function axisLabels(start, end, width, shareOf = (time) => (time - start) / (end - start)) {
  return ticks(start, end, Math.max(2, width / TICK_ROOM))
    .filter(({ time, label }) => (1 - shareOf(time)) * width > 7 * label.length + 4)
    .map(({ time, label, isDay }) =>
      h("span", { class: isDay && "day", style: { left: percent(shareOf(time)) } }, label),
    );
}

/** Calls `paint` once the element is laid out, and whenever its size changes. */
export function whenSized(element, paint) {
  const observer = new ResizeObserver(() =>
    element.isConnected ? paint() : observer.disconnect(),
  );
  observer.observe(element);
}

export const seriesColour = (place) => `series-${place % 8}`;
export const swatch = (name) =>
  h("i", { class: "swatch", style: { background: `var(--${name})` } });
