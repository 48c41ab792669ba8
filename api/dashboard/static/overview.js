import { curves } from "./api.js";
import { board, pointsOf, zoom } from "./board.js";
import { empty, fill, h } from "./dom.js";
import { number, percent } from "./format.js";
import { go, runLink } from "./links.js";
import { warnings } from "./warnings.js";

const headlines = [
  ["eval/reward", "Eval reward"], ["train/reward", "Train reward"], ["eval/solve_rate", "Eval solve rate", percent],
  ["eval/loss", "Eval loss"], ["train/loss", "Train loss"], ["train/response_length", "Response length"], ["perf/tokens_per_second", "Tokens a second"],
];

function tiles(all) {
  const shown = headlines.filter(([name]) => all[name] && !(name.endsWith("loss") && all["train/reward"]));
  return shown.map(([name, label, format = number]) => {
    const first = all[name][0], last = all[name].at(-1);
    return h("div.card.tile", h("span.muted", label), h("strong", format(last.value)),
      h("span.muted", last === first ? `at step ${first.step}` : `from ${format(first.value)} at step ${first.step}`));
  });
}

// The reward's band is the spread among a step's rollouts. Any other is among the steps that a point stands for.
function seriesOf(all, name) {
  return ["train", "eval"].map((mode, colour) => {
    let points = pointsOf(all, mode, name);
    if (name === "reward") {
      const spread = new Map(all[`${mode}/reward_std`]?.map((p) => [p.step, p.value]));
      points = points?.map((p) => ({ ...p, std: spread.get(p.step) }));
    }
    return { label: mode, mode, colour, points, dots: mode === "eval" };
  });
}

export function overviewTab(run, query) {
  const charts = board(query, run.method === "grpo" ? (step, mode) => go(runLink(run.id, "rollouts", { mode, step })) : undefined);
  const top = h("div"), range = zoom(query);
  async function refresh() {
    const all = await curves(run.id), shown = range.from || range.to ? await curves(run.id, range) : all;
    charts.controls.hidden = !Object.keys(all).length;
    fill(top, charts.controls.hidden
      ? empty("No steps yet", "The charts appear when the first step ends. ", h("a", { href: runLink(run.id, "log") }, "Read the log"))
      : [warnings(all).map((w) => h("div.callout.warning", h("b", w.title), " ", w.text)), h("div.tiles", tiles(all))]);
    charts.update([shown], (name) => seriesOf(shown, name));
  }
  return { content: [top, charts.controls, charts.element], refresh };
}
