// What the user can do to the heat map, as changes to the address.

import { ALL_ROWS, LATEST, NO_BOX, between, isLive, levelsOf, measureOf } from "../scope.js";
import { choose } from "../state.js";
import { toIso } from "../time.js";
import { clamp } from "../ui/dom.js";
import { panned, zoomed } from "./gestures.js";

const FEWEST_TICKS = 8;

/** `now` holds the page's current `state`, `cube`, `answer`, `grid`, `view()` and `preview(view)`. */
export function mapActions(now) {
  function drill(region) {
    const levels = levelsOf(now.cube, measureOf(now.state, now.cube));
    const isTooCoarse = levels.slice(0, region.length).includes(now.state.level);
    const level = isTooCoarse ? levels[region.length] : now.state.level;
    choose({ ...ALL_ROWS, region, level });
  }

  function zoomRows(top, bottom) {
    choose({ ...NO_BOX, top: now.grid.rows[top].first, bottom: now.grid.rows[bottom].last });
  }

  /** One level down towards the row, skipping levels that would show the same rows again. */
  function openRow(row) {
    const { grid, state } = now;
    const { path } = grid.rows[row];
    let depth = state.region.length + 1;
    while (depth < path.length && grid.bands(depth).length === 1) depth++;
    if (depth <= path.length) drill(path.slice(0, depth));
    else if (grid.series > grid.height)
      zoomRows(Math.max(0, row - 2), Math.min(grid.height - 1, row + 2));
  }

  function rollUp() {
    const { region, top } = now.state;
    choose({ ...ALL_ROWS, region: top !== undefined ? region : region.slice(0, -1) });
  }

  /** Keeps within the readings. A range that reaches the newest of them goes on following. */
  function showTime([start, end]) {
    const { latest, extent } = now.answer;
    const tick = now.cube.windows[0][1];
    const [first, last] = [extent[0], Math.max(extent[1], latest[1])];
    const length =
      Math.ceil(Math.max(FEWEST_TICKS * tick, Math.min(end - start, last - first)) / tick) * tick;
    const stop = clamp((start + end + length) / 2, Math.min(first + length, last), last);
    now.preview([stop - length, stop]);
    if (Math.abs(stop - latest[1]) <= length / 100) choose({ ...LATEST, last: Math.round(length) });
    else choose(between(Math.round(stop / tick) * tick - length, Math.round(stop / tick) * tick));
  }

  function select(box) {
    if (!box) return choose(NO_BOX);
    const { rows, edges, window } = now.grid;
    now.hasNewBox = true;
    choose({
      boxTop: rows[box.top].first,
      boxBottom: rows[box.bottom].last,
      boxFrom: toIso(edges[box.left]),
      boxTo: toIso(edges[box.right + 1]),
      boxWindow: window,
    });
  }

  return {
    drill,
    zoomRows,
    openRow,
    rollUp,
    showTime,
    select,
    zoom: (factor) => showTime(zoomed(now.view(), factor, isLive(now.state) ? 1 : 0.5)),
    pan: (share) => showTime(panned(now.view(), share)),
    toggleLive() {
      const [start, end] = now.view();
      choose(
        isLive(now.state) ? between(start, end) : { ...LATEST, last: Math.round(end - start) },
      );
    },
  };
}
