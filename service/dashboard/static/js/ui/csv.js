// Saves a table as CSV that a spreadsheet will not run.

import { h } from "./dom.js";
import { button } from "./parts.js";

function field(value) {
  if (value == null) return "";
  if (typeof value === "number" || typeof value === "boolean") return `${value}`;
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const inert = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

/** `rows()` gives lists of values. */
export function csvButton(name, headings, rows) {
  return button("Export CSV", () => {
    const text = [headings, ...rows()].map((row) => `${row.map(field).join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    h("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  });
}
