import { curves, page, repeat } from "./api.js";
import { sparkline } from "./chart.js";
import { empty, field, fill, h, select, table } from "./dom.js";
import { ago, number, progress, shortModel, status, title } from "./format.js";
import { changed, go, parameter, runLink, search } from "./links.js";

const statuses = ["running", "pending", "stalled", "stopped", "failed", "completed"];
const pageSize = 50, mostRuns = 1000;

export async function listPage({ query, signal }) {
  const list = h("div"), picked = new Set(), rows = new Map(), trends = new Map(), limit = Number(query.get("limit") ?? pageSize);
  const filter = h("input", { type: "search", id: "filter", "data-key": "/", placeholder: "Name, id or model", value: query.get("q"), oninput });
  const compare = h("button", { id: "compare", disabled: true, title: "Tick two or more runs", onclick: () => go(`#/compare${search({ run: [...picked] })}`) }, "Compare");
  let found;

  function oninput() {
    history.replaceState(null, "", changed({ q: filter.value }));
    draw();
  }

  function pick(run, on) {
    picked[on ? "add" : "delete"](run.id);
    compare.disabled = picked.size < 2;
  }

  // A row's controls stay in place while its cells change, or a click that is under way would be lost.
  function newRow(run) {
    const cells = Array.from({ length: 6 }, () => h("td"));
    const element = h("tr",
      h("td", h("input", { type: "checkbox", id: `pick-${run.id}`, "aria-label": `Compare ${title(run)}`, onchange: (event) => pick(run, event.target.checked) })),
      h("td.wide", h("a.name", { id: `run-${run.id}`, href: runLink(run.id), "data-row": true }, title(run)), h("div.muted", `${run.method.toUpperCase()} · ${shortModel(run)}`)),
      cells);
    return { element, cells };
  }

  function row(run) {
    if (!rows.has(run.id)) rows.set(run.id, newRow(run));
    const { element, cells } = rows.get(run.id), { name, all = {} } = trends.get(run.id) ?? {};
    const last = (mode) => number(all[`${mode}/${name}`]?.at(-1).value);
    const values = [status(run), progress(run), sparkline(all[`train/${name}`] ?? []), [last("train"), h("span.muted", ` ${name ?? ""}`)], last("eval"), ago(run.created)];
    cells.forEach((cell, i) => fill(cell, values[i]));
    return element;
  }

  function draw() {
    const shown = found.items.filter((run) => `${run.name} ${run.id} ${run.model}`.toLowerCase().includes(filter.value.toLowerCase())).map(row);
    const before = list.querySelectorAll("tbody tr");
    if (shown.length && shown.length === before.length && shown.every((element, i) => element === before[i])) return;
    const focused = document.activeElement;
    fill(list,
      shown.length ? table(["", "Run", "Status", "Steps", "Trend", "Train", "Eval", "Started"], shown)
        : filter.value || query.get("status") ? empty("No run passes this filter")
        : empty("No runs yet", h("a", { href: "#/launch" }, "Launch one"), ", or run ", h("code", "hone demo"), " on this machine and watch it here."),
      found.more && limit < mostRuns && h("a.button", { href: changed({ limit: Math.min(mostRuns, limit * 4) }) }, "Show older runs"));
    focused.focus({ preventScroll: true });
  }

  async function readTrend(run) {
    if (trends.get(run.id)?.updated === run.updated) return;
    const name = run.method === "grpo" ? "reward" : "loss";
    const all = await curves(run.id, { name: [`train/${name}`, `eval/${name}`], points: 60 }).catch(() => undefined); // the run's own page says why
    trends.set(run.id, { name, all, updated: run.updated });
  }

  async function refresh() {
    const first = !found;
    found = await page("runs", { limit, status: query.get("status") });
    const drawn = Promise.all(found.items.map(readTrend)).then(draw);
    await (first ? draw() : drawn);
  }

  await refresh();
  repeat(signal, 3000, refresh);
  const byStatus = select(parameter("status"), [["", "any"], ...statuses.map((s) => [s])], query.get("status"));
  return {
    title: "Runs",
    content: [h("div.heading", h("h1", "Runs"), compare, h("a.button.primary", { href: "#/launch" }, "New run")), h("div.toolbar", field("Filter", filter), field("Status", byStatus)), list],
  };
}
