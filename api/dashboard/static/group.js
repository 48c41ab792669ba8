// One prompt: its rollouts at a step side by side, and the same prompt at other steps.
import { get, rollout, runPath } from "./api.js";
import { chart } from "./chart.js";
import { empty, field, fill, fold, h, select, whenSeen } from "./dom.js";
import { deviation, json, mean } from "./format.js";
import { changed, go, parameter } from "./links.js";
import { message, opening, rolloutCard, shade } from "./transcript.js";

const historyRollouts = 10000, historyCards = 8;
const orders = { "": (a, b) => a.sample - b.sample, "-reward": (a, b) => rank(b) - rank(a), reward: (a, b) => rank(a) - rank(b) };
const rank = (r) => r.reward ?? -Number.MAX_VALUE;
const atStep = (step) => changed({ step, rollout: null });

// spread picks up to count items at even gaps, with the first and the last.
const spread = (items, count) => (items.length <= count ? items : Array.from({ length: count }, (_, i) => items[Math.round((i * (items.length - 1)) / (count - 1))]));

function rewardPoint([step, group]) {
  const rewards = group.map((r) => r.reward).filter((x) => x != null);
  return rewards.length ? { step, value: mean(rewards), std: deviation(rewards) } : { step, value: null };
}

export function groupTab(run, query) {
  const content = h("div"), mode = query.get("mode") ?? "train", step = Number(query.get("step")), sort = query.get("sort") ?? "";
  const list = (more) => get(runPath(run.id, "/rollouts"), { mode, example_id: query.get("example") ?? "none", ...more });

  async function load() {
    const [group, history] = await Promise.all([list({ step }), list({ sort: "-step", limit: historyRollouts })]);
    if (group.length === 0) return fill(content, empty("This prompt has no rollouts at this step", "train.keep_transcripts deletes old steps, and a resume drops those that came after its checkpoint."));
    const first = await rollout(run.id, group[0].id), prompt = opening(first), tint = shade([...history, ...group]);
    const byStep = [...Map.groupBy(history.reverse(), (r) => r.step)], steps = byStep.map(([step]) => step);

    const card = (r, heading, chosen) => whenSeen(h(chosen ? "article.card.rollout.chosen" : "article.card.rollout", { tabindex: -1, "data-row": true }), async () => {
      const whole = await rollout(run.id, r.id), shared = json(opening(whole)) === json(prompt);
      return rolloutCard(whole, heading, shared ? prompt.length : 0, tint);
    });
    const neighbour = (to, key, label) => to !== undefined && h("a.button", { href: atStep(to), "data-key": key, id: `step${key}` }, label(to));
    const colour = mode === "eval" ? 1 : 0;

    fill(content,
      h("div.toolbar", h("h2", `${mode === "eval" ? "Eval" : "Train"} step ${step}`),
        neighbour(steps.findLast((s) => s < step), "[", (s) => `← Step ${s}`), neighbour(steps.find((s) => s > step), "]", (s) => `Step ${s} →`),
        field("Sort", select(parameter("sort"), [["", "As sampled"], ["-reward", "Highest reward"], ["reward", "Lowest reward"]], sort))),
      h("div.card.prompt", prompt.map((m) => message(m)), first.tools && fold("Tools", h("pre", json(first.tools))), first.row && fold("The row, with its answer", h("pre", json(first.row)))),
      h("div.side-by-side", { id: "siblings" }, group.sort(Object.hasOwn(orders, sort) ? orders[sort] : undefined).map((r) =>
        card(r, h("a", { href: changed({ rollout: r.id }), title: "Link to this rollout" }, `#${r.sample + 1}`), r.id === query.get("rollout")))),
      h("section", { id: "history" }, h("h2", "This prompt across steps"), steps.length < 2 ? h("p.muted", "It has come up at no other step so far.") : [
        chart({ title: "Reward", hint: "The group's mean, with one standard deviation to each side. Below is the first rollout of some steps.", onpick: (to) => go(atStep(to)) })
          .update([{ label: mode, colour, dots: true, points: byStep.map(rewardPoint) }]),
        h("div.side-by-side", spread(byStep, historyCards).map(([s, [r]]) => card(r, h("a", { href: atStep(s) }, `Step ${s}`)))),
      ]));
    requestAnimationFrame(() => content.querySelector(".chosen")?.scrollIntoView({ block: "center" }));
  }
  return { content, load };
}
