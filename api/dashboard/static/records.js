import { download, get, runPath } from "./api.js";
import { action, empty, fill, h, table } from "./dom.js";
import { number } from "./format.js";
import { runLink } from "./links.js";

const logLines = 1000;

export function logTab(run) {
  const content = h("div.card.log", { tabindex: 0, role: "log" });
  async function refresh() {
    const lines = await get(runPath(run.id, "/logs"), { offset: -logLines, limit: logLines });
    const following = content.scrollTop + content.clientHeight >= content.scrollHeight - 20;
    fill(content,
      lines.length === 0 && empty("The log is empty"),
      lines.length === logLines && h("p.muted", `These are the last ${logLines} lines. hone runs logs prints them all.`),
      lines.map((line) => h("div", h("time.muted", new Date(line.time).toLocaleTimeString()), h("span", line.message))));
    if (following) requestAnimationFrame(() => content.scrollTo(0, content.scrollHeight));
  }
  return { content, refresh };
}

export function checkpointsTab(run) {
  const content = h("div"), outcome = h("div");
  async function refresh() {
    const saved = await get(runPath(run.id, "/checkpoints"));
    fill(content, saved.length === 0 ? empty("Nothing is saved yet", "A run saves every save_interval steps, and when it stops or ends.") :
      table(["Step", run.method === "grpo" ? "Eval reward" : "Eval loss", "Name, for --adapter", ""], saved.toReversed().map((c) =>
        h("tr", h("td", c.step, c.step === 0 ? ", before training " : " ", c.best && h("span.status.completed", "best")), h("td", number(c.eval_reward ?? c.eval_loss)), h("td", h("code", `${run.id}@${c.step}`)),
          h("td.end", h("a.button", { id: `try-${c.step}`, href: runLink(run.id, "playground", { right: c.step }), "data-row": true }, "Try it"), " ",
            action("button", { id: `download-${c.step}` }, "Download", outcome, () => download(runPath(`${run.id}@${c.step}`, "/adapter"), `${run.id}-${c.step}.tar`)))))));
  }
  return { content: [outcome, content], refresh };
}

// settings lists a config's values by dotted key.
export function settings(value, key = "") {
  if (value === null || typeof value !== "object") return [[key, String(value)]];
  return Object.entries(value).flatMap(([name, inner]) => settings(inner, key ? `${key}.${name}` : name));
}

export function configTab(run) {
  const content = h("div");
  async function load() {
    const rows = settings(await get(runPath(run.id, "/config"))).map(([key, value]) => h("tr", h("td", h("code", key)), h("td.text", value)));
    fill(content, table(["Key", "Value, with defaults"], rows));
  }
  return { content, load };
}
