// What is shown in place of a page: while connecting, without a token, or without data.

import { hasToken, setToken } from "../api.js";
import { fill, h } from "../ui/dom.js";
import { emptyState, errorState, skeleton } from "../ui/parts.js";

const card = (...content) =>
  h("section", { class: "panel" }, h("header"), h("div", { class: "body" }, content));

export const connecting = () => ({ nodes: [card(skeleton())] });

export const unreachable = () => ({
  nodes: [
    card(
      errorState(
        "The service does not answer",
        "Check that streamcube serve is running. This page keeps trying.",
      ),
    ),
  ],
});

export const noSuchPage = () => ({
  nodes: [
    card(
      emptyState(
        "There is no such page",
        "The link may be cut short.",
        h("a", { class: "button", href: "." }, "Go to the heat map"),
      ),
    ),
  ],
});

export const onlyEvents = () => ({
  nodes: [
    card(
      emptyState(
        "This cube has events, and no readings",
        "This page needs readings. Events can be searched for patterns, or queried in SQL.",
        h("a", { class: "button", href: "?page=patterns" }, "Find patterns"),
      ),
    ),
  ],
});

export function signIn(wasRefused, onToken) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    placeholder: "Token",
    "aria-label": "Token",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    onToken();
  };
  const form = h("form", { onsubmit }, input, h("button", { class: "primary" }, "Open"));
  const refusal =
    wasRefused &&
    h("p", { class: "wrong", role: "alert" }, "The service did not accept that token.");
  const about =
    "A read-only token is enough. It is kept for this tab only, and is never part of a link.";
  return { nodes: [card(emptyState("This cube needs a token", about, form, refusal))] };
}

export function firstReadings() {
  const place = h("div");
  const update = (_, { levels }) => {
    const service = new URL(".", location.href).href;
    const csv = `${["time", ...levels, "temperature"]}\n${[new Date().toISOString().replace(/\.\d+/, ""), ...levels.map(() => "a"), 21.5]}`;
    const token = hasToken() ? '  -H "Authorization: Bearer $STREAMCUBE_TOKEN" \\\n' : "";
    const curl = `curl ${service}api/v1/ingest \\\n${token}  -H "Content-Type: text/csv" --data-binary @readings.csv`;
    const steps = [
      h("pre", {}, csv),
      h("p", {}, "Send it from a shell,"),
      h("pre", {}, curl),
      h("p", {}, "or from Python."),
      h(
        "pre",
        {},
        `import streamcube as sc\nsc.open("${service.slice(0, -1)}"${hasToken() ? ", token=token" : ""}).ingest("readings.csv")`,
      ),
      h(
        "p",
        {},
        "Prometheus remote write and InfluxDB line protocol work too. The heat map appears with the first reading.",
      ),
    ];
    fill(
      place,
      emptyState(
        "This cube has no readings yet",
        "A file needs a time, a column for each level, and one for each measure:",
        steps,
      ),
    );
  };
  return { nodes: [card(place)], update };
}
