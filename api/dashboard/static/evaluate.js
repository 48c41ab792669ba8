import { get, post, runPath } from "./api.js";
import { empty, field, fill, h, offer, problem, select, table } from "./dom.js";
import { ago, status, stepLabel } from "./format.js";
import { go, runLink } from "./links.js";
import { reportView } from "./report.js";

const fields = [
  { key: "eval.samples", label: "Samples", min: 1 },
  { key: "eval.k", label: "k", min: 1 },
  { key: "eval.temperature", label: "Temperature", min: 0, step: "any" },
  { key: "eval.max_rows", label: "Max rows", min: 0, always: true },
];

// An eval lasts as long as its request, which is kept here by run, so that it outlives a visit to another tab.
const requests = new Map();

export function evaluateTab(run, query, signal) {
  const outcome = h("div", { id: "outcome" }), report = h("div", { id: "report" }), earlier = h("section", { id: "evals" });
  const adapter = select({ id: "adapter" }, [["", "Latest"]]);
  const offered = fields.filter((f) => f.always || run.method !== "dpo"); // pairs are scored, and nothing is sampled
  const inputs = offered.map(({ key, min, step }) => h("input", { id: key, type: "number", min, step, placeholder: "run's" }));
  const start = h("button.primary", { id: "evaluate" }, "Evaluate");
  const form = h("form.toolbar", { onsubmit }, field("Adapter", adapter), offered.map((f, i) => field(f.label, inputs[i])), start);
  const content = h("div", form, outcome, report, earlier);
  const link = (id) => runLink(run.id, "evaluate", { eval: id });

  function onsubmit(event) {
    event.preventDefault();
    const set = inputs.filter((input) => input.value !== "").map((input) => `${input.id}=${input.valueAsNumber}`);
    requests.set(run.id, post("evals", { run: run.id + adapter.value, set }));
    watch();
  }

  async function watch() {
    start.disabled = true;
    fill(outcome, h("div.callout", { role: "status" }, "Evaluating… Closing or reloading this page interrupts it; the same settings then continue it."));
    try {
      const { id } = await requests.get(run.id);
      if (signal.aborted) return;
      if (id === query.get("eval")) await draw(); // a continued eval keeps its address
      else go(link(id));
      fill(outcome);
    } catch (error) {
      if (signal.aborted) return; // the next visit shows it
      fill(outcome, problem(error.message));
    }
    requests.delete(run.id);
    start.disabled = false;
  }

  async function draw() {
    const evals = (await get("evals")).filter((e) => e.run === run.id);
    const shown = query.get("eval") ?? evals.find((e) => e.status !== "unfinished")?.id;
    fill(report, shown ? await get(`evals/${encodeURIComponent(shown)}`).then(reportView, (error) => problem(error.message)) :
      empty("No report yet", "An eval compares the run's adapter with the base model on the held-out rows."));
    fill(earlier, evals.length > 0 && [h("h2", "Evals of this run"), table(["Eval", "Status", "Models", "Samples", "Started"], evals.map((e) =>
      h("tr", h("td", e.id === shown ? h("b", e.id) : h("a", { href: link(e.id), "data-row": true }, e.id)), h("td", status(e)),
        h("td.wide", e.models.map((m) => m.name).join(", ")), h("td", e.settings.samples || "–"), h("td", ago(e.created)))))]);
  }

  async function refresh() {
    const saved = await get(runPath(run.id, "/checkpoints"));
    const options = [["", "Latest"], ...saved.toReversed().map((c) => [`@${c.step}`, stepLabel(c)])];
    offer(adapter, options, adapter.value);
  }

  if (requests.has(run.id)) watch();
  return { content, load: draw, refresh };
}
