// The one tooltip, kept beside a point and inside the window.

import { fill } from "./dom.js";

const GAP = 14;
const tooltip = document.getElementById("tooltip");

export function showTooltip(x, y, ...content) {
  fill(tooltip, content);
  tooltip.hidden = false;
  tooltip.style.left = tooltip.style.top = "0";
  const beside = (at, size, room) =>
    Math.max(4, at + GAP + size > room ? at - GAP - size : at + GAP);
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${beside(x, width, document.documentElement.clientWidth)}px`;
  tooltip.style.top = `${beside(y, height, innerHeight)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

addEventListener("scroll", hideTooltip, true);
