// A pattern's events, in a lane for each stream.

import { moment } from "../time.js";
import { fill, h, percent } from "../ui/dom.js";
import { axisLabels, seriesColour, swatch, whenSized } from "./canvas.js";

const MOST_LANES = 14;

export function lanes({ items, streams, start_time: first, end_time: last }, events) {
  const margin = (last - first) / 25 || 6e4;
  const [start, end] = [first - margin, last + margin];
  const dot = ({ time, item }) => {
    const place = items.indexOf(item);
    const style = {
      left: percent((time - start) / (end - start)),
      top: percent(0.2 + (0.6 * place) / (items.length - 1)),
      background: `var(--${seriesColour(place)})`,
    };
    return h("i", { style, title: `${item}, ${moment(time)}` });
  };
  const byStream = Map.groupBy(events, (event) => event.stream);
  const rows = [...byStream]
    .slice(0, MOST_LANES)
    .map(([stream, own]) => [
      h("span", { title: stream }, stream),
      h("div", { class: "lane" }, own.map(dot)),
    ]);
  const axis = h("div", { class: "axis" });
  whenSized(axis, () => fill(axis, axisLabels(start, end, axis.clientWidth)));
  const keys = items.map((item, place) => h("span", {}, swatch(seriesColour(place)), item));
  const more =
    streams.length > rows.length &&
    h("span", { class: "hint" }, `${rows.length} of ${streams.length} streams`);
  return [h("div", { class: "lanes" }, rows, axis), h("div", { class: "legend" }, keys, more)];
}
