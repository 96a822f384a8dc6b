// The heat map's settings.

import { ALL_ROWS, levelsOf, measureField, measureOf, timeField } from "../scope.js";
import { automatic, windowField } from "../ui/toolbar.js";

const ACCURACIES = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];

export function mapFields({ state, cube, answer }) {
  const levels = levelsOf(cube, measureOf(state, cube)).slice(Math.max(0, state.region.length - 1));
  const series = cube.measures[measureOf(state, cube)] ?? 0;
  const accuracies = ACCURACIES.filter((k) => k < series).map((k) => [k, `Top ${k}`]);
  const aggregates = state.accuracy ? cube.approximable : cube.aggregates;
  const colours = [
    ["", "Value"],
    ["norm", "Each row’s own norm"],
  ];
  return [
    measureField(state, cube),
    { ...automatic(state, "level", "Level", levels, answer?.level), also: ALL_ROWS },
    timeField(state, cube),
    windowField(state, cube, answer?.window),
    {
      key: "agg",
      label: "Aggregate",
      value: state.agg,
      options: aggregates.map((agg) => [agg === "mean" ? "" : agg, agg]),
    },
    {
      key: "accuracy",
      label: "Accuracy",
      value: state.accuracy,
      options: [["", "Exact"], ...accuracies],
      disabled: !cube.approximable.includes(state.agg ?? "mean") && !state.accuracy,
    },
    {
      key: "colour",
      label: "Colour by",
      value: state.colour === "error" && !state.accuracy ? "" : state.colour,
      options: state.accuracy ? [...colours, ["error", "Error bound"]] : colours,
    },
    {
      key: "marks",
      label: "Anomalies",
      value: state.marks,
      options: [
        ["", "Marked"],
        ["off", "Hidden"],
      ],
    },
  ];
}
