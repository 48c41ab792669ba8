// Two of a run's models answer the same messages, side by side. The address holds the setup and the first message.
import { startAnswer } from "./answer.js";
import { get, post, runPath } from "./api.js";
import { environment, history } from "./converse.js";
import { empty, field, fill, fold, h, offer, problem, select } from "./dom.js";
import { json, stepLabel } from "./format.js";
import { changed } from "./links.js";
import { message } from "./transcript.js";

const suggestions = 6;
const loaded = new Map(); // prompts by run: a bundle never changes

// parts divides a row into its system prompt, its last user message, and what lies between.
function parts({ messages }) {
  const context = [...(messages ?? [])];
  const system = context[0]?.role === "system" ? context.shift().content : "";
  const text = context.at(-1)?.role === "user" ? context.pop().content : "";
  return { system, context, text };
}

// captions leaves out a long start that all the rows share, as a template gives them.
function captions(rows) {
  const texts = rows.map((row) => parts(row).text);
  const shared = texts.reduce((start, text) => {
    let n = 0;
    while (n < start.length && start[n] === text[n]) n++;
    return start.slice(0, n);
  });
  const cut = shared.search(/\S*$/);
  return texts.map((text) => (cut > 30 && text !== shared ? `…${text.slice(cut)}` : text).replace(/\s+/g, " "));
}

// A text area turns every line ending into \n.
const unedited = (area, text) => area.value === text.replace(/\r\n?/g, "\n");

export function playgroundTab(run, query, signal) {
  const content = h("div.playground", h("div.empty", h("p.activity", "Starting the run's environment")));
  const sides = ["left", "right"].map((id) => h("select", { id, "aria-label": `The model on the ${id}` }));

  async function refresh(now) {
    const saved = (await get(runPath(run.id, "/checkpoints"))).toReversed();
    const options = [
      ...(now.status === "running" ? [["live", "Live weights"]] : []),
      ...saved.map((c) => [String(c.step), stepLabel(c)]),
      ["base", "Base model"],
    ];
    sides.forEach((side, i) => {
      const wanted = [side.dataset.chosen ?? query.get(side.id), i === 0 ? "base" : options[0][0]].find((name) => options.some(([value]) => value === name));
      offer(side, options, wanted);
    });
  }

  async function open() {
    try {
      if (!loaded.has(run.id)) loaded.set(run.id, await post(runPath(run.id, "/playground/prompts"), {}, {}, signal));
      const config = await get(runPath(run.id, "/config"));
      if (!signal.aborted) await bench(content, { run, query, signal, sides, config, prompts: loaded.get(run.id) });
    } catch (error) {
      fill(content, error.status === 403 ? empty("The playground needs the full token", "It runs the model and the run's tools, and this token may only read.") :
        h("div.empty", h("h2", "The environment did not start"), problem(error.message), h("button", { onclick: open }, "Try again")));
    }
  }

  return { content, refresh, load: () => void open() };
}

async function bench(content, { run, query, signal, sides, config, prompts: { rows, split, scorable } }) {
  const defaults = { temperature: config.eval.temperature ?? 1, max_tokens: config.train.max_new_tokens ?? 512 };
  const setting = (id, attributes) => h("input", { id, type: "number", required: true, value: query.get(id) ?? defaults[id], ...attributes });
  const temperature = setting("temperature", { min: 0, max: 2, step: "any" }), tokens = setting("max_tokens", { min: 1 });
  const thinking = h("input", { id: "thinking", type: "checkbox", checked: (query.get("thinking") ?? String(config.thinking)) === "true" });
  const labels = captions(rows);
  const picker = select({ id: "row", onchange: () => choose(picker.value) }, [["", "Free text"], ...labels.map((text, i) => [String(i + 1), `${i + 1}. ${text.slice(0, 70)}`])], query.get("row"));
  const system = h("textarea", { id: "system", rows: 3, "aria-label": "System prompt", placeholder: "None" });
  const input = h("textarea", { id: "message", rows: 1, "data-key": "/", "aria-label": "Message", placeholder: "Ask both models…", onkeydown });
  const button = (id, label, onclick, more) => h("button", { id, type: "button", onclick, ...more }, label);
  const send = h("button.primary", { id: "send", title: "Enter sends; Shift and Enter starts a line" }, "Send");
  const stop = button("halt", "Stop replying", () => sampling.abort(), { title: "Esc" });
  const again = button("again", "Again", () => ask(exchanges.pop().text), { title: "Ask the last message again, with the present settings" });
  const clear = button("clear", "New chat", () => choose(""));
  const play = (number) => choose(String(number)).then(() => form.requestSubmit());
  const next = button("next", "Next row", () => play(Number(picker.value) + 1));
  const tools = h("div"), thread = h("div.thread"), failure = h("div");
  let exchanges = [], sampling, row, opening;

  // Free text is played in the setting of the first row, whose system prompt and tools it takes.
  const rowNumber = () => Math.max(0, picker.value - 1);

  async function choose(value) {
    sampling?.abort();
    picker.value = value;
    const chosen = rows[rowNumber()];
    fill(failure);
    try {
      if (!chosen.messages?.length) Object.assign(chosen, await environment(run, { row: rowNumber() }, signal));
    } catch (error) {
      fill(failure, problem(error.message));
    }
    if (picker.value !== value) return;
    [row, exchanges] = [chosen, []];
    opening = { ...parts(row), ...(value === "" && { context: [], text: "" }) };
    [system.value, input.value] = [opening.system, opening.text];
    const names = (row.tools ?? []).map((tool) => h("code.chip", tool.function.name));
    fill(tools, names.length > 0 && fold(["Tools ", names], h("pre", json(row.tools))));
    draw();
    remember();
  }

  function remember() {
    if (signal.aborted) return;
    const text = exchanges[0]?.text ?? input.value, unless = (value, usual) => (String(value) === String(usual) ? null : value);
    window.history.replaceState(null, "", changed({
      left: sides[0].dataset.chosen ?? query.get("left"), right: sides[1].dataset.chosen ?? query.get("right"), row: picker.value,
      q: unless(text, opening.text), system: unedited(system, opening.system) ? null : system.value || " ",
      temperature: unless(temperature.value, defaults.temperature), max_tokens: unless(tokens.value, defaults.max_tokens), thinking: unless(thinking.checked, config.thinking),
    }));
  }

  function welcome() {
    const suggestion = (text, i) => h("button.card.suggestion", { type: "button", "data-row": true, onclick: () => play(i + 1) },
      h("span.muted", `${split} row ${i + 1}`), h("span.preview", text || "The environment writes this prompt."));
    return h("div.welcome", h("h2", "See what training changed"),
      h("p.muted", `Both models get the same message${run.method === "grpo" && row.tools ? ", and their tool calls really run" : ""}. Write one, or start from a row.`),
      h("div.suggestions", labels.slice(0, suggestions).map(suggestion)));
  }

  function draw() {
    fill(thread, opening.context.length > 0 && h("div.card.prompt", opening.context.map((m) => message(m))), exchanges.length ? exchanges.map((e) => e.view) : welcome());
    const busy = Boolean(sampling);
    [stop.hidden, send.hidden, again.hidden, clear.hidden] = [!busy, busy, busy || !exchanges.length, !exchanges.length];
    next.hidden = busy || !exchanges.length || picker.value === "" || picker.value >= rows.length;
  }

  async function ask(text) {
    const untouched = picker.value !== "" && exchanges.length === 0 && unedited({ value: text }, opening.text);
    const said = (text) => (text ? [{ role: "user", content: text }] : []);
    const mine = (sampling = new AbortController()), seed = crypto.getRandomValues(new Uint32Array(1))[0] >>> 1;
    const answers = sides.map((side, i) => startAnswer(side.selectedOptions[0].text, {
      run, row: rowNumber(), score: scorable && untouched && unedited(system, opening.system), signal: AbortSignal.any([signal, mine.signal]),
      request: {
        model: `${run.id}@${side.value}`, seed, tools: row.tools, temperature: temperature.valueAsNumber, max_tokens: tokens.valueAsNumber,
        chat_template_kwargs: { enable_thinking: thinking.checked },
        messages: [
          ...(system.value.trim() ? [{ role: "system", content: system.value }] : []), ...opening.context,
          ...exchanges.flatMap((e) => [...said(e.text), ...history(e.answers[i])]), ...said(text),
        ],
      },
    }));
    const expected = untouched && row.answer?.split("</think>").at(-1).trim();
    const view = h("div.exchange", text && h("div.asked", h("div.text", text)),
      expected && h("div.expected.muted", h("b", "Expected "), h("span.text", expected)), h("div.answers", answers.map((a) => a.card)));
    exchanges.push({ text, answers, view });
    draw();
    remember();
    input.focus({ preventScroll: true });
    scrollTo(0, document.documentElement.scrollHeight);
    await Promise.all(answers.map((a) => a.done));
    if (sampling !== mine) return;
    sampling = null;
    draw();
  }

  function onsubmit(event) {
    event.preventDefault();
    const text = input.value, resumesRow = exchanges.length === 0 && opening.context.length > 0 && !opening.text;
    if (sampling && !sampling.signal.aborted) return;
    if (!text.trim() && !resumesRow) return input.focus();
    if (![temperature, tokens].every((control) => control.reportValidity())) return;
    input.value = "";
    ask(text);
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    if (sampling) sampling.abort();
    else if (content.contains(document.activeElement)) document.activeElement.blur(); // which frees the other keys
  }, { signal });
  for (const side of sides) side.onchange = () => remember((side.dataset.chosen = side.value));
  for (const control of [temperature, tokens, thinking, system, input]) control.onchange = remember;

  const form = h("form.card.composer", { onsubmit }, input, clear, next, again, stop, send);
  await choose(picker.value);
  [system.value, input.value] = [query.get("system") ?? system.value, query.get("q") ?? input.value];
  remember();
  fill(content,
    h("div.toolbar", field("Start from", picker), field("Temperature", temperature), field("Max tokens", tokens), field("Thinking", thinking)),
    h("div.setup", h("details.fold", { open: query.has("system") }, h("summary", "System prompt"), system), tools),
    failure,
    h("div.answers.sides", sides),
    thread, form);
}
