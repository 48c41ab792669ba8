// The server computes every figure and verdict of an eval. This only lays them out.
import { get } from "./api.js";
import { fold, h, table, whenSeen } from "./dom.js";
import { ago, number, percent } from "./format.js";
import { rolloutCard, shade } from "./transcript.js";

const figure = (x) => (x == null ? null : number(x));
const signed = (x) => (x > 0 ? "+" : "") + number(x);
const span = (interval, format) => interval?.map(format).join(" to ");

// section is a table of [heading, cell] columns. It leaves out a column, or itself, where there is nothing to show.
function section(id, title, rows, columns, note) {
  const kept = columns.filter(([, cell]) => rows.some((row) => cell(row) != null));
  return rows.length > 0 && h("section", { id }, h("h2", title),
    table(kept.map(([heading]) => heading), rows.map((row) => h("tr", kept.map(([, cell]) => h("td", cell(row) ?? "–"))))),
    note && h("p.muted", note));
}

function verdict({ difference, lowerIsBetter }) {
  if (difference.within_noise) return h("span.status.noise", "within noise");
  return (lowerIsBetter ? difference.mean < 0 : difference.mean > 0) ? h("span.status.good", "better") : h("span.status.bad", "worse");
}

// sides shows, for each model, the rollout whose reward is nearest to its mean on the prompt.
function sides({ reward, rollouts }, names) {
  return names.map((name) => {
    const gap = (r) => Math.abs(r.reward - reward[name]);
    const typical = rollouts.filter((r) => r.model === name && r.reward != null).reduce((a, b) => (gap(b) < gap(a) ? b : a));
    return h("article.card.rollout", rolloutCard(typical, h("b", `${name}, mean ${number(reward[name])}`), 0, shade(rollouts)));
  });
}

// Transcripts are most of a report's size, so they are fetched once, when the first is opened.
function transcripts(id, comparisons) {
  let whole;
  async function prompt(n) {
    whole ??= get(`evals/${encodeURIComponent(id)}`, { transcripts: true }).catch((error) => {
      whole = null;
      throw error;
    });
    return (await whole).prompts[n];
  }
  const folds = comparisons.flatMap((c) => ["losses", "wins", "ties"].filter((kind) => c[kind].length > 0).map((kind) =>
    fold(`${c.model} against ${c.against}: ${kind} (${c[kind].length})`,
      c[kind].map((n) => whenSeen(h("div.side-by-side.pair"), async () => sides(await prompt(n), [c.model, c.against]))))));
  return folds.length > 0 && h("section", { id: "transcripts" }, h("h2", "Transcripts, largest difference first"), folds);
}

export function reportView({ id, created, settings, models, comparisons, prompts, warnings }) {
  const name = ["Model", (m) => m.name], pair = [["Model", (c) => c.model], ["Against", (c) => c.against]];
  const pass = `pass@${settings.k}`, played = models.filter((m) => m.rollouts > 0);
  const components = [...new Set(models.flatMap((m) => Object.keys(m.rewards ?? {})))].sort();
  const differences = comparisons.flatMap((c) => [
    { ...c, what: "Reward", difference: c.reward },
    { ...c, what: pass, difference: c.pass_at_k },
    { ...c, what: "Loss", difference: c.loss, lowerIsBetter: true },
    { ...c, what: "Preference", difference: c.preference },
    ...Object.entries(c.rewards ?? {}).map(([component, difference]) => ({ ...c, what: `Component ${component}`, difference })),
  ]).filter((row) => row.difference);

  return [
    h("p.facts", h("span", h("code", id)), h("span", `${prompts?.length ?? 0} prompts`), played.length > 0 && h("span", `${settings.samples} samples each`), h("span", ago(created))),
    warnings.map((warning) => h("div.callout.warning", warning)),
    section("models", "Models", models, [
      name,
      ["Mean reward", (m) => figure(m.reward)],
      ["Standard deviation", (m) => figure(m.reward_std)],
      ["95% interval", (m) => span(m.reward_interval, number)],
      [pass, (m) => figure(m.pass_at_k)],
      [`max@${settings.k}`, (m) => figure(m.max_at_k)],
      ["Loss", (m) => figure(m.loss)],
      ["Prefers the chosen", (m) => (m.preference == null ? null : percent(m.preference))],
      ["Reward on train rows", (m) => figure(m.train?.reward)],
      ["Loss on train rows", (m) => figure(m.train?.loss)],
    ]),
    components.length > 0 && section("components", "Reward components, unweighted", models,
      [name, ...components.map((component) => [component, (m) => figure(new Map(Object.entries(m.rewards ?? {})).get(component))])]),
    section("differences", "Differences", differences, [
      ...pair,
      ["In", (row) => row.what],
      ["Difference", (row) => signed(row.difference.mean)],
      ["95% interval", (row) => span(row.difference.interval, signed)],
      ["Verdict", verdict],
    ], "Paired by prompt. A difference is within noise if its interval holds zero, or if too few prompts differ."),
    section("wins", "Prompts, by mean reward", comparisons.filter((c) => c.reward),
      [...pair, ["Wins", (c) => c.wins.length], ["Losses", (c) => c.losses.length], ["Ties", (c) => c.ties.length]]),
    section("usage", "Rollouts", played, [
      name,
      ["Scored", (m) => m.rollouts - m.failed],
      ["Failed", (m) => m.failed],
      ["Mean tokens", (m) => figure(m.response_length)],
      ["Latency, s", (m) => figure(m.latency_seconds)],
      ["Cost", (m) => figure(m.cost)],
      ["Parameters", (m) => h("div.text", Object.entries(m.params ?? {}).map(([key, value]) => `${key} = ${JSON.stringify(value)}`).join(", "))],
    ], "A failed rollout got no reward, and counts in no mean."),
    transcripts(id, comparisons),
  ];
}
