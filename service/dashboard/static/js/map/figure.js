// Draws the heat map: cells, region labels, time axis, anomaly marks, the box and the cursor.

import { axisLabels, surface } from "../charts/canvas.js";
import { bound, counted, digitsFor, number } from "../format.js";
import { colour } from "../theme.js";
import { period } from "../time.js";
import { clamp, fill, h } from "../ui/dom.js";
import { cellImage, scaleOf } from "./colours.js";
import { gutterColumns } from "./gutter.js";

const TALLEST_ROW = 44;
const KEYS =
  "Arrow keys move between cells, and with Shift draw a box. Enter drills down, or correlates " +
  "the box. Backspace rolls up. Plus and minus zoom; Page Up and Page Down pan.";

export class Figure {
  /** Anomaly episodes; and the box and cursor as `{top, bottom, left, right}`, all included. */
  marks = [];
  box = null;
  draft = null;
  cursor = null;

  constructor(actions) {
    this.actions = actions;
    this.cells = h("canvas", { class: "cells" });
    this.overlay = h("canvas");
    const about = {
      role: "application",
      tabindex: 0,
      "data-key": "plot",
      "aria-label": `Heat map. ${KEYS}`,
    };
    this.plot = h("div", { class: "plot", ...about }, this.cells, this.overlay);
    this.gutter = h("div", { class: "gutter", role: "group", "aria-label": "Regions" });
    this.axis = h("div", { class: "axis", "aria-hidden": "true" });
    this.speech = h("div", { class: "unseen", "aria-live": "polite" });
    this.element = h("div", { class: "map" }, this.gutter, this.plot, this.axis, this.speech);
    new ResizeObserver(() => this.grid && this.plot.isConnected && this.paint()).observe(this.plot);
  }

  /** `height` and `width` are the room that it may take; `depth` counts the region's labels. */
  set(grid, { mode, depth, height, width }) {
    this.grid = grid;
    this.view = grid.span;
    this.scale = scaleOf(grid, mode);
    this.image = cellImage(grid, this.scale);
    const roomy = grid.height <= 64 ? 12 : 2;
    this.rowHeight = clamp(Math.round(height / grid.height), roomy, TALLEST_ROW);
    this.plot.style.height = `${this.rowHeight * grid.height}px`;
    this.lines = grid
      .bands(depth + 1)
      .map((band) => band.top)
      .slice(1);
    const hadFocus = this.gutter.contains(document.activeElement);
    fill(
      this.gutter,
      gutterColumns(grid, {
        depth,
        rowHeight: this.rowHeight,
        room: width * 0.28,
        ...this.actions,
      }),
    );
    if (hadFocus && !this.gutter.contains(document.activeElement))
      this.plot.focus({ preventScroll: true });
    if (this.plot.isConnected) this.paint();
  }

  /** Shows other times with the cells at hand, until the service has sent new ones. */
  preview(view) {
    this.view = view;
    this.paint();
  }

  /** How far across the plot a column edge lies, from 0 to 1. */
  shareOf(column) {
    const [left, right] = this.view.map((time) => this.grid.columnAt(time));
    return (column - left) / (right - left);
  }

  cellAt({ clientX, clientY }) {
    const { left, top, width } = this.plot.getBoundingClientRect();
    const [first, last] = this.view.map((time) => this.grid.columnAt(time));
    return {
      row: clamp(Math.floor((clientY - top) / this.rowHeight), 0, this.grid.height - 1),
      column: clamp(
        Math.floor(first + ((clientX - left) / width) * (last - first)),
        0,
        this.grid.width - 1,
      ),
    };
  }

  paint() {
    const { pen, width, height } = surface(this.cells);
    pen.imageSmoothingEnabled = false;
    const [left, right] = [0, this.grid.width].map((column) => this.shareOf(column) * width);
    pen.drawImage(this.image, left, 0, right - left, height);
    pen.fillStyle = colour("surface");
    if (height / (this.lines.length + 1) >= 12) {
      for (const row of this.lines) pen.fillRect(0, row * this.rowHeight - 1, width, 1);
    }
    fill(
      this.axis,
      axisLabels(...this.view, width, (time) => this.shareOf(this.grid.columnAt(time))),
    );
    this.paintOverlay();
  }

  paintOverlay() {
    const { pen, width, height } = surface(this.overlay);
    const [origin, unit] = [this.shareOf(0) * width, (this.shareOf(1) - this.shareOf(0)) * width];
    const rectangle = ({ top, bottom, left, right }, margin = 0) => [
      origin + left * unit - margin,
      top * this.rowHeight - margin,
      (right + 1 - left) * unit + 2 * margin,
      (bottom + 1 - top) * this.rowHeight + 2 * margin,
    ];
    const halo = colour("surface");
    const outline = (area, style, margin, thickness) => {
      for (const [stroke, lineWidth] of [
        [halo, thickness + 2],
        [style, thickness],
      ]) {
        Object.assign(pen, { strokeStyle: stroke, lineWidth }).strokeRect(
          ...rectangle(area, margin),
        );
      }
    };
    const box = this.draft ?? this.box;
    if (box) {
      Object.assign(pen, { fillStyle: halo, globalAlpha: 0.15 }).fillRect(0, 0, width, height);
      pen.clearRect(...rectangle(box));
      pen.globalAlpha = 1;
    }
    for (const mark of this.marks)
      outline(this.areaOf(mark), colour("mark"), this.rowHeight < 8 ? 2 : 0, 1.5);
    if (box) outline(box, colour("text"), 1, 2);
    if (this.cursor && !this.draft) {
      const { row, column } = this.cursor;
      outline({ top: row, bottom: row, left: column, right: column }, colour("text"), 1, 1);
    }
  }

  areaOf({ rows, start, end }) {
    const [top, bottom] = rows.map((place) => this.grid.rowOfSeries(place));
    return { top, bottom, left: this.grid.columnAt(start), right: this.grid.columnAt(end) - 1 };
  }

  /** What the tooltip shows, and a screen reader says, of a cell. */
  describe({ row, column }) {
    const { grid } = this;
    const [value, error] = [grid.values, grid.errors].map(
      (layer) => layer?.[row * grid.width + column],
    );
    const { count } = grid.rows[row];
    const digits = grid.values.BYTES_PER_ELEMENT === 4 ? 5 : digitsFor(...this.scale.range, 5);
    const reading =
      number(value, digits) + (error > 0 ? ` ± ${bound(error)}` : "") + (grid.unit && ` ${grid.unit}`);
    const touching = this.marks.filter((mark) => {
      const { top, bottom, left, right } = this.areaOf(mark);
      return top <= row && row <= bottom && left < column + 1 && column < right + 1;
    });
    return [
      h("div", {}, h("b", {}, grid.nameOfRow(row))),
      h("div", { class: "muted" }, period(grid.edges[column], grid.edges[column + 1])),
      h("div", { class: "big" }, Number.isNaN(value) ? "No readings" : reading),
      count > 1 && h("div", { class: "muted" }, `The ${grid.combined} of ${counted(count, "row")}`),
      ...touching
        .slice(0, 3)
        .map(({ region, kind, value, expected }) =>
          h(
            "div",
            { class: "flag" },
            `${region} was ${kind}: ${number(value, 4)}, where ${number(expected, 4)} was expected`,
          ),
        ),
    ].filter(Boolean);
  }
}
