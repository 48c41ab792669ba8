import { fold, h, pairs, problem } from "./dom.js";
import { json, number, words } from "./format.js";

// thought splits a reply at </think>. A template may have opened the thinking, and a token limit may have cut it.
function thought({ role, content, reasoning_content: given }) {
  const end = content.indexOf("</think>"), opening = /^\s*<think>/;
  if (role !== "assistant" || (end < 0 && !opening.test(content))) return { thinking: given, text: content };
  const thinking = (end < 0 ? content : content.slice(0, end)).replace(opening, "").trim();
  return { thinking, text: end < 0 ? "" : content.slice(end + "</think>".length).trimStart() };
}

export function message(m, growing) {
  const { thinking, text } = thought(m), calls = m.tool_calls ?? [];
  return h("div.message", { "data-role": m.role },
    h("span.role", m.role, m.tool_call_id && ` · ${m.tool_call_id}`),
    thinking && h("details.thinking", { open: true }, h("summary", "Thinking"), h("div.text", thinking)),
    text ? h("div.text", text) : !calls.length && !growing && h("div.muted", "(no text)"),
    calls.map(({ id, function: f }) =>
      h("div.call", h("b", f.name), id && h("span.muted", ` ${id}`), h("div.text", typeof f.arguments === "string" ? f.arguments : json(f.arguments)))));
}

// shade places a reward between the lowest and highest in view, which are at least 0 and 1.
export function shade(rollouts) {
  const [low, high] = rollouts.reduce(([low, high], r) => [Math.min(low, r.reward ?? 0), Math.max(high, r.reward ?? 0)], [0, 1]);
  return (reward) => (reward == null ? { class: "reward none" } : { class: "reward", "--share": `${(100 * (reward - low)) / (high - low)}%` });
}

export const rewardText = (r) => (r.reward == null ? "failed" : number(r.reward));

export const ending = (r) => r.termination_reason !== "finished" && h("span.ending", `Ended: ${words(r.termination_reason)}`);

export const breakdown = (r) =>
  h("footer", pairs(Object.entries(r.rewards ?? {}).map(([name, value]) => [name, [h("progress", { value, "aria-hidden": "true" }), number(value)]])),
    Object.entries(r.notes ?? {}).map(([name, note]) => fold(`Why ${name} gave its score`, h("div.text", note))));

// rolloutCard shows a whole rollout but for its first skip messages, which the page shows once.
export function rolloutCard(r, heading, skip, tint) {
  return [
    h("header", h("span", tint(r.reward), rewardText(r)), heading, h("span.muted", `${r.tokens} tokens`)),
    r.error && problem(r.error),
    h("div.messages", (r.messages ?? []).slice(skip).map((m) => message(m)), ending(r)),
    breakdown(r),
  ];
}

// opening is the messages before the assistant's first.
export function opening({ messages = [] }) {
  const reply = messages.findIndex((m) => m.role === "assistant");
  return reply < 0 ? messages : messages.slice(0, reply);
}
