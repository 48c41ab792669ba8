// The fields and the JSON are two views of one config, and the JSON is what is sent.
import { post } from "./api.js";
import { action, field, fill, h, problem, select } from "./dom.js";
import { json } from "./format.js";
import { go, runLink } from "./links.js";

const draftKey = "hone.draft";
const starter = { method: "grpo", data: { train: "train.jsonl" }, reward: [{ kind: "number" }] };
const fields = [
  { key: "name", label: "Name", placeholder: "optional" },
  { key: "method", label: "Method", options: [["grpo", "GRPO"], ["sft", "SFT"], ["dpo", "DPO"]] },
  { key: "model", label: "Model", placeholder: "a hub name or a folder" },
  { key: "train.max_steps", label: "Steps", type: "number", placeholder: "by the data" },
  { key: "data.train", label: "Train file" },
  { key: "data.eval", label: "Eval file", placeholder: "optional" },
];

function assign(config, key, value) {
  const [name, inner] = key.split(".");
  if (inner) config[name] = { ...config[name], [inner]: value };
  else config[name] = value;
  if (key === "method") config.reward = value === "grpo" ? (config.reward ?? starter.reward) : undefined;
}

const attempt = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function launchPage() {
  const outcome = h("div", { id: "outcome" });
  const editor = h("textarea", { id: "config", rows: 16, spellcheck: "false", oninput: edited }, sessionStorage.getItem(draftKey) ?? json(starter));
  let key; // the same for each try of one config, so that a reply that was lost starts no second run

  function config() {
    try {
      return { ...JSON.parse(editor.value) };
    } catch (error) {
      throw new Error(`The config is not JSON: ${error.message}`);
    }
  }

  function edited(event) {
    key = attempt();
    sessionStorage.setItem(draftKey, editor.value);
    try {
      const now = config();
      fields.forEach((f, i) => {
        if (controls[i] !== event?.target) controls[i].value = f.key.split(".").reduce((value, name) => value?.[name], now) ?? "";
      });
    } catch {
      // It is half typed. Launch says what is wrong.
    }
  }

  const controls = fields.map(({ key, options, type, placeholder }) => {
    function oninput(event) {
      try {
        const now = config(), { value } = event.target;
        assign(now, key, value === "" ? undefined : type === "number" ? Number(value) : value);
        editor.value = json(now);
        edited(event);
      } catch (error) {
        fill(outcome, problem(error.message));
      }
    }
    return options ? select({ id: key, oninput }, options) : h("input", { id: key, type, placeholder, oninput });
  });
  edited();

  const validate = action("button", { id: "validate" }, "Validate", outcome, async () => {
    fill(outcome, h("div.callout", "Checking the rows and trying real rollouts…"));
    const report = await post("validate", { config: config() });
    fill(outcome, (report.errors ?? []).map(problem), (report.warnings ?? []).map((w) => h("div.callout.warning", w)),
      report.ok && h("div.callout.good", "The config is ready to train."));
  });
  const launch = action("button.primary", { id: "launch" }, "Launch", outcome, async () => {
    fill(outcome, h("div.callout", "Launching…"));
    go(runLink((await post("runs", { config: config() }, { "Idempotency-Key": key })).id));
  });

  const content = h("div.narrow", h("div.heading", h("h1", "New run")),
    h("div.card.form",
      h("p.muted", "Paths are on the server, under its working folder. To upload a project from your own machine, use ", h("code", "hone train --server"), "."),
      h("div.fields", fields.map((f, i) => field(f.label, controls[i]))),
      field("The whole config, with the keys of config.toml", editor),
      h("div.toolbar", launch, validate), outcome));
  return { title: "New run", content };
}
