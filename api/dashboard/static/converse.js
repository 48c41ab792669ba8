// One model's answer in the playground: its replies, and the environment's turns between them.
import { post, runPath, stream } from "./api.js";

// complete streams a reply into turn.message, and calls draw as it grows.
async function complete(request, turn, signal, draw) {
  const { message } = turn, earlier = request.messages.flatMap((m) => m.tool_calls ?? []).length;
  for await (const { choices, usage } of stream("chat/completions", { ...request, stream: true, stream_options: { include_usage: true } }, signal)) {
    const { delta = {}, finish_reason: reason } = choices[0] ?? {};
    for (const key of ["content", "reasoning_content"]) if (delta[key]) message[key] = (message[key] ?? "") + delta[key];
    for (const { index, function: part } of delta.tool_calls ?? []) {
      const id = `call_${earlier + index + 1}`; // as in training
      const call = ((message.tool_calls ??= [])[index] ??= { id, type: "function", function: { name: "", arguments: "" } });
      for (const key of ["name", "arguments"]) call.function[key] += part?.[key] ?? "";
    }
    turn.cut ||= reason === "length";
    turn.tokens = usage?.completion_tokens ?? turn.tokens;
    draw();
  }
}

export const environment = (run, script, signal) => post(runPath(run.id, "/playground/turn"), script, {}, signal);

// converse adds to answer.messages until the episode ends. Where a run has no environment, ask gives a call's result.
export async function converse(answer, options) {
  const open = {};
  try {
    return await takeTurns(answer, open, options);
  } finally {
    if (open.episode) environment(options.run, { row: options.row, episode: open.episode }).catch(() => {}); // or else it ends after a wait
  }
}

// takeTurns keeps in open.episode the name of the server's episode, while that waits for a reply.
async function takeTurns(answer, open, { run, request, row, score, signal, draw, ask }) {
  const doing = (activity) => draw((answer.activity = activity));
  for (;;) {
    const turn = { message: { role: "assistant", content: "" }, tokens: 0, cut: false }, messages = [...request.messages, ...answer.messages];
    doing("Waiting for the model");
    await complete({ ...request, messages }, turn, signal, () => {
      if (!answer.messages.includes(turn.message)) answer.messages.push(turn.message);
      doing("Writing");
    });
    // Training keeps thinking in the content, where every template and reward finds it.
    const { message } = turn;
    if (message.reasoning_content) Object.assign(message, { content: `<think>\n${message.reasoning_content.trim()}\n</think>\n\n${message.content}`, reasoning_content: undefined });
    answer.tokens += turn.tokens;
    const calls = turn.cut ? [] : (message.tool_calls ?? []);
    if (calls.length === 0 && !score) return { termination_reason: turn.cut ? "output_exceeded" : "finished" };
    if (run.method !== "grpo") {
      for (const call of calls) answer.messages.push({ role: "tool", tool_call_id: call.id, content: await ask(call) });
      continue;
    }
    doing(calls.length ? `Running ${calls.map((call) => call.function.name).join(", ")}` : "Scoring");
    const next = await environment(run, { row, replies: [turn], score, episode: open.episode }, signal);
    open.episode = next.episode;
    answer.messages.push(...(next.messages ?? []));
    if (next.ended) return next.ended;
  }
}

// history is an answer as a later request can hold it: without calls that got no result.
export const history = ({ messages }) => messages.map((m, i) => (m.tool_calls && messages[i + 1]?.role !== "tool" ? { ...m, tool_calls: undefined } : m));
