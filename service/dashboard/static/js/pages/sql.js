// The SQL console.

import { runSql } from "../api.js";
import { cellText, counted } from "../format.js";
import { addressOf, choose } from "../state.js";
import { csvButton } from "../ui/csv.js";
import { fill, h } from "../ui/dom.js";
import { Panel } from "../ui/panel.js";
import { button, emptyState, intro, notes } from "../ui/parts.js";
import { table } from "../ui/table.js";

const MOST_ROWS = 1000;

const quoted = (name) =>
  /^[a-z_][a-z0-9_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
const sample = (name) => `select *\nfrom ${quoted(name)}\nlimit 100`;

export function sqlPage() {
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run();
  const editor = h("textarea", { rows: 6, spellcheck: "false", "aria-label": "SQL", onkeydown });
  const tables = h("div", { class: "chips" });
  const query = new Panel("Query");
  const result = new Panel("Result", draw, { resets: false });
  let running = null;
  result.element.classList.add("console");
  result.onError = () => fill(result.actions);
  query.summary.textContent = "Ctrl + Enter runs it";
  fill(query.actions, button("Run", run, { class: "primary" }));
  query.show(editor, tables);

  function run() {
    if (editor.value === running) result.reload();
    else if (editor.value.trim()) choose({ sql: editor.value });
  }

  function update(state, cube) {
    const names = [
      "readings",
      "series",
      "alerts",
      ...cube.tables,
      ...cube.logs.filter((log) => !cube.rules.includes(log)),
    ];
    const links = names.map((name) =>
      h("a", { class: "chip", href: addressOf({ ...state, sql: sample(name) }) }, name),
    );
    fill(tables, h("span", { class: "muted" }, "Tables:"), links);
    const sql = state.sql ?? sample("series");
    if (sql !== running) editor.value = running = sql;
    result.load(sql, (signal) => runSql(sql, signal));
  }

  function draw({ columns, rows, warnings = [] }) {
    const cut =
      rows.length > MOST_ROWS
        ? ` (the first ${MOST_ROWS.toLocaleString("en-US")} are listed; the export has all)`
        : "";
    result.summary.textContent = counted(rows.length, "row") + cut;
    fill(
      result.actions,
      rows.length > 0 &&
        csvButton(
          "result",
          columns.map(({ name }) => name),
          () => rows,
        ),
    );
    if (!rows.length) return emptyState("No rows", "The query ran, and nothing matched it.");
    const shown = columns.map(({ name }, at) => [
      name,
      (row) => cell(row[at]),
      rows.some((row) => typeof row[at] === "number") && "number",
    ]);
    return [notes(warnings), table("Result", shown, rows.slice(0, MOST_ROWS))];
  }

  const about =
    "DuckDB’s SQL over the cube’s tables. It can only read, and runs under a limit of time and memory.";
  return { nodes: [intro("SQL", about), query.element, result.element], update };
}

function cell(value) {
  return value === null ? h("span", { class: "muted" }, "NULL") : cellText(value);
}
