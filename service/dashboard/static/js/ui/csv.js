// Saves a table as CSV that a spreadsheet will not run.

import { cellText } from "../format.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

function field(value) {
  if (value == null) return "";
  const text = cellText(value);
  if (typeof value !== "string" && typeof value !== "object") return text;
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
