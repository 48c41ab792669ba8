import { get, repeat, runPath } from "./api.js";
import { board, pointsOf, zoom } from "./board.js";
import { legend } from "./chart.js";
import { empty, field, h, select, table } from "./dom.js";
import { title } from "./format.js";
import { parameter, runLink } from "./links.js";
import { settings } from "./records.js";

function differences(runs, labels, configs, files) {
  // Each run has its own copy of its files, so their folders always differ.
  const values = configs.map((config, i) => new Map(settings(config).map(([key, value]) => [key, value.replace(`${runs[i].dir}/`, "")])));
  files.forEach((hashes, i) => Object.entries(hashes).forEach(([name, hash]) => values[i].set(`the content of ${name}`, hash.slice(0, 12))));
  const keys = [...new Set(values.flatMap((v) => [...v.keys()]))].filter((key) => key !== "name" && new Set(values.map((v) => v.get(key))).size > 1);
  const headings = runs.map((run, colour) => h("a", { href: runLink(run.id) }, legend([{ label: labels[colour], colour }])));
  return table([keys.length ? "Settings that differ" : "The settings are the same", ...headings],
    keys.map((key) => h("tr", h("td", h("code", key)), values.map((v) => h("td.text", v.get(key) ?? "–")))));
}

export async function comparePage({ query, signal }) {
  const ids = query.getAll("run"), mode = query.get("mode") ?? "train";
  if (ids.length === 0) return { title: "Compare", content: empty("Nothing to compare", "Tick some runs in ", h("a", { href: "#/" }, "the list"), ".") };
  const each = (read) => Promise.all(ids.map(read));
  const [runs, configs, files] = await Promise.all(["", "/config", "/files"].map((part) => each((id) => get(runPath(id, part)))));
  const labels = runs.map((run) => (runs.some((other) => other !== run && title(other) === title(run)) ? `${title(run)} ${run.id}` : title(run)));
  const charts = board(query), none = empty(`These runs have no ${mode} steps here`);

  async function refresh() {
    const all = await each((id) => get(runPath(id, "/scalars"), { mode, points: 400, ...zoom(query) }));
    none.hidden = all.some((one) => Object.keys(one).length > 0);
    charts.update(all, (name) => all.map((one, colour) => (
      { label: labels[colour], colour, dots: mode === "eval", points: pointsOf(one, mode, name)?.map((p) => ({ ...p, std: null })) })));
  }

  await refresh();
  repeat(signal, 5000, refresh);
  charts.controls.prepend(field("Set", select(parameter("mode"), [["train", "Train"], ["eval", "Eval"]], mode)));
  return { title: "Compare", content: [h("div.heading", h("h1", "Compare")), differences(runs, labels, configs, files), charts.controls, none, charts.element] };
}
