import { page, rollout, runPath } from "./api.js";
import { action, empty, field, fill, h, select, table, whenSeen } from "./dom.js";
import { mean, number, words } from "./format.js";
import { changed, parameter, runLink } from "./links.js";
import { opening, rewardText, shade } from "./transcript.js";

const pageSize = 240;
const orders = [["-step", "Newest"], ["step", "Oldest"], ["-reward", "Highest reward"], ["reward", "Lowest reward"]];
const reasons = ["finished", "output_exceeded", "context_exceeded", "max_turns_exceeded", "tool_budget_exceeded", "judge_error", "tool_error", "sandbox_error"];
const narrowing = ["step", "min_reward", "max_reward", "termination_reason", "example_id"];

// groups joins the neighbours that share a step and a prompt.
function groups(rollouts, sort) {
  const found = [];
  for (const r of rollouts) {
    const last = found.at(-1)?.[0];
    if (last?.step === r.step && last.example_id === r.example_id) found.at(-1).push(r);
    else found.push([r]);
  }
  return sort.endsWith("reward") ? found : found.map((group) => group.sort((a, b) => a.sample - b.sample));
}

function toolbar(filter, ...more) {
  const input = (id, attributes) => h("input", { ...parameter(id), type: "number", step: "any", placeholder: "any", value: filter[id], ...attributes });
  const known = [...new Set([...reasons, filter.termination_reason].filter(Boolean))];
  return h("div.toolbar",
    field("Set", select(parameter("mode"), [["train", "Train"], ["eval", "Eval"]], filter.mode)),
    field("Step", input("step", { step: 1, min: 0, "data-key": "/" })),
    field("Reward from", input("min_reward")), field("to", input("max_reward")),
    field("Ended by", select(parameter("termination_reason"), [["", "any"], ...known.map((reason) => [reason, words(reason)])], filter.termination_reason)),
    field("Sort", select(parameter("sort"), orders, filter.sort)),
    narrowing.some((key) => filter[key]) && h("a", { href: changed(Object.fromEntries(narrowing.map((key) => [key, null]))) }, "Clear"),
    more);
}

export function rolloutsTab(run, query) {
  const filter = { mode: query.get("mode") ?? "train", sort: query.get("sort") ?? "-step", ...Object.fromEntries(narrowing.map((key) => [key, query.get(key)])) };
  const list = h("div"), deleted = h("div"), outcome = h("div"), prompts = new Map();
  let rollouts = [], loadedAt, step = run.step;
  // New rollouts wait for a click, so that the rows do not move under the reader.
  const newer = action("button", { hidden: true }, "Show new steps", outcome, () => load());
  const more = action("button", { id: "more" }, "Show more", outcome, () => load(rollouts));

  function prompt(r) {
    const read = async () => opening(await rollout(run.id, r.id)).at(-1)?.content.slice(0, 400) || r.example_id;
    if (!prompts.has(r.example_id)) prompts.set(r.example_id, read());
    return prompts.get(r.example_id);
  }

  function row(group, tint) {
    const [first] = group, rewards = group.map((r) => r.reward).filter((x) => x != null);
    const link = (r) => runLink(run.id, "group", { mode: filter.mode, step: first.step, example: first.example_id, rollout: r?.id });
    return h("tr",
      h("td", first.step),
      h("td.wide", whenSeen(h("a.preview", { href: link(), "data-row": true }), () => prompt(first))),
      h("td", h("div.chips", group.map((r) => h("a", { ...tint(r.reward), href: link(r), tabindex: -1, title: words(r.termination_reason) }, rewardText(r))))),
      h("td", rewards.length ? number(mean(rewards)) : "–"),
      h("td", number(mean(group.map((r) => r.tokens)))));
  }

  async function load(kept = []) {
    const found = await page(runPath(run.id, "/rollouts"), { ...filter, limit: pageSize, after: kept.at(-1)?.id });
    rollouts = [...kept, ...found.items];
    if (!kept.length) [loadedAt, newer.hidden] = [step, true];
    const tint = shade(rollouts), narrowed = narrowing.some((key) => filter[key]);
    fill(list, rollouts.length === 0
      ? empty(narrowed ? "No rollout passes these filters" : "No rollouts yet", narrowed ? "Widen or clear them." : `They appear when the first ${filter.mode} step ends.`)
      : [table(["Step", "Prompt", "Rewards", "Mean", "Tokens"], groups(rollouts, filter.sort).map((group) => row(group, tint))), found.more && more]);
  }

  async function refresh(now) {
    step = now.step;
    fill(deleted, now.rollouts_deleted_through && h("div.callout", { id: "deleted" },
      `train.keep_transcripts has deleted the rollouts of steps 1 to ${now.rollouts_deleted_through}, but for those of a few evaluations.`));
    if (rollouts.length === 0) await load();
    else newer.hidden = step === loadedAt || Boolean(filter.step);
  }
  return { content: [toolbar(filter, newer), deleted, list, outcome], refresh };
}
