// Items that keep turning up together, in one stream after another.

import { lanes } from "../charts/lanes.js";
import { counted } from "../format.js";
import { period, toIso } from "../time.js";
import { findingsPage } from "../ui/findings.js";
import { chips, emptyState, muted } from "../ui/parts.js";
import { automatic } from "../ui/toolbar.js";

const LENGTHS = [
  "1s",
  "10s",
  "30s",
  "1min",
  "5min",
  "15min",
  "30min",
  "1h",
  "6h",
  "1d",
  "7d",
  "30d",
];
const ANOMALIES = " "; // no name is blank

/** Rules own a log each, of their alerts. Those are on offer, but make a poor first choice. */
function logOf(state, cube) {
  const own = cube.logs.find((name) => !cube.rules.includes(name));
  return state.log ?? own ?? (cube.measure === null ? cube.logs[0] : ANOMALIES);
}

function question({ state, cube }) {
  const log = logOf(state, cube);
  return {
    log: log === ANOMALIES ? undefined : log,
    within: state.within,
    period: state.period,
    min_streams: state.streams,
  };
}

export const patternsPage = () =>
  findingsPage({
    title: "Patterns",
    about:
      "Items that are seen together in several streams of an event log. Among anomalies, those are measures that go wrong together in a region.",
    listTitle: "Patterns",
    route: "patterns",
    ignoresRegion: true,
    question,
    fields: ({ state, cube, answer }) => [
      {
        key: "log",
        label: "Events",
        value: logOf(state, cube),
        options: [
          [ANOMALIES, "Anomalies of all measures"],
          ...cube.logs.map((name) => [name, name]),
        ],
        also: { within: undefined, period: undefined, streams: undefined },
      },
      automatic(state, "within", "Together within", LENGTHS, answer?.within),
      automatic(state, "period", "Over a period of", LENGTHS, answer?.period),
      automatic(
        state,
        "streams",
        "In streams, at least",
        [1, 2, 3, 4, 6, 8, 16, 32],
        answer?.min_streams,
      ),
    ],
    rows: ({ answer }) => answer.found,
    keyOf: ({ items }) => JSON.stringify(items),
    summary: ({ answer }) =>
      `${counted(answer.total, "pattern")} in ${counted(answer.events, "event")}`,
    columns: () => [
      ["Items", ({ items }) => chips(items), "wraps"],
      ["Streams", ({ support }) => `${support}`, "number"],
      ["Repeats", ({ repeats }) => `${repeats}`, "number"],
      ["For example", (row) => period(row.start_time, row.end_time)],
    ],
    exported: {
      ...Object.fromEntries(
        ["items", "support", "repeats", "streams"].map((key) => [key, (row) => row[key]]),
      ),
      start: (row) => toIso(row.start_time),
      end: (row) => toIso(row.end_time),
    },
    nothing: () =>
      emptyState(
        "No patterns",
        "No two items turn up together often enough. Allow more time or fewer streams, or add an event log with cube.ingest_events().",
      ),

    explain(_, pattern, panel) {
      panel.title.textContent = `${pattern.size} items in ${counted(pattern.support, "stream")}`;
      const about = muted(period(pattern.start_time, pattern.end_time));
      panel.show(about, lanes(pattern, pattern.events));
    },
  });
