// The frame of the mining pages: settings, a table of findings, and a picture of the picked one.

import { breadcrumb } from "../scope.js";
import { choose } from "../state.js";
import { csvButton } from "./csv.js";
import { fill, h } from "./dom.js";
import { Panel } from "./panel.js";
import { button, intro, notes } from "./parts.js";
import { table } from "./table.js";
import { Toolbar } from "./toolbar.js";

/**
 * Makes a page from its description. Each function takes `{state, cube, answer}` first:
 * `question`, `fields`, `rows`, `summary`, `columns`, `nothing`, and `explain(_, row, panel)`.
 * `keyOf(row)` names a row in the address, and `exported` maps CSV headings to a row's values.
 */
export function findingsPage(page) {
  const now = {};
  const toolbar = new Toolbar();
  const place = h("div");
  const list = new Panel(page.listTitle, draw, { rest: 5000 });
  const detail = new Panel("Detail", (answer) => page.drawDetail(now, now.picked, answer));
  list.onError = () => detail.show();
  detail.show();

  function draw(answer) {
    now.answer = answer;
    toolbar.set(page.fields(now));
    const rows = page.rows(now);
    const again = button("Search again", () => list.reload());
    const values = Object.values(page.exported);
    const exported = () => rows.map((row) => values.map((value) => value(row)));
    const cut = answer.total > rows.length ? ` (the first ${rows.length} are listed)` : "";
    list.summary.textContent = page.summary(now) + cut;
    fill(
      list.actions,
      again,
      rows.length > 0 && csvButton(page.route, Object.keys(page.exported), exported),
    );
    if (!rows.length) {
      detail.show();
      return [notes(answer.notes ?? []), page.nothing(now)];
    }
    now.picked = rows.find((row) => page.keyOf(row) === now.state.pick) ?? rows[0];
    page.explain(now, now.picked, detail);
    const picking = {
      keyOf: page.keyOf,
      picked: page.keyOf(now.picked),
      pick: (pick) => choose({ pick }),
    };
    return [notes(answer.notes ?? []), table(page.listTitle, page.columns(now), rows, picking)];
  }

  function update(state, cube) {
    Object.assign(now, { state, cube });
    toolbar.set(page.fields(now));
    place.hidden = !state.region.length || page.ignoresRegion;
    fill(place, breadcrumb(state));
    list.follows = page.follows?.(now) ? "changes" : "never";
    list.ask(page.route, page.question(now));
  }

  const split = h("div", { class: "split" }, list.element, detail.element);
  return { nodes: [intro(page.title, page.about), toolbar.element, place, split], update };
}
