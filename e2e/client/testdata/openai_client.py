"""Plays one exchange with a tool through OpenAI's own client."""

import json
import sys

import openai

url, token, model, tool = sys.argv[1:]
client = openai.OpenAI(base_url=url, api_key=token, max_retries=0)
assert f"{model}@last" in [m.id for m in client.models.list()]

messages = [{"role": "user", "content": "Say 3."}]
settings = {
    "model": model,
    "tools": [json.loads(tool)],
    "temperature": 0,
    "max_tokens": 200,
}
whole = client.chat.completions.create(messages=messages, **settings)
chunks = list(
    client.chat.completions.create(
        messages=messages,
        stream=True,
        stream_options={"include_usage": True},
        **settings,
    )
)
deltas = [chunk.choices[0].delta for chunk in chunks[:-1]]
reply = whole.choices[0].message
assert reply.content == "".join(d.content or "" for d in deltas) == "Wait.", whole
assert (
    reply.reasoning_content
    == "".join(getattr(d, "reasoning_content", "") for d in deltas)
    == "hm"
), whole
for (call,) in reply.tool_calls, [call for d in deltas for call in d.tool_calls or []]:
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Oslo"},
    ), call
assert (
    whole.choices[0].finish_reason
    == chunks[-2].choices[0].finish_reason
    == "tool_calls"
)
assert chunks[-1].usage == whole.usage

messages += [
    reply,
    {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "rain"},
]
last = client.chat.completions.create(messages=messages, **settings).choices[0]
assert (last.message.content, last.finish_reason) == ("It rains.", "stop"), last

for caller, change, kind, code in [
    (client, {"logprobs": True}, openai.BadRequestError, "unsupported_parameter"),
    (
        client,
        {"model": "gpt-4", "stream": True},
        openai.NotFoundError,
        "model_not_found",
    ),
    (client.with_options(api_key="another"), {}, openai.AuthenticationError, None),
]:
    try:
        caller.chat.completions.create(messages=messages, **settings | change)
    except kind as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"no {kind.__name__}")
