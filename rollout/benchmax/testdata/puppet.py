"""An environment that does what a test tells it to, for the driver's tests."""

import asyncio
import os
import pathlib
import time

from benchmax import envs
from benchmax.auth import ModelRequestContext
from benchmax.rewards import Judge
from openai import AsyncOpenAI, AuthenticationError, OpenAIError

HELLO = {"role": "user", "content": "Hello."}
TOOL = {"type": "function", "function": {"name": "run", "parameters": {}}}
SCOPE = {"asyncio": asyncio, "os": os, "time": time, "envs": envs}


async def evaluate(code, **names):
    result = eval(code, globals() | SCOPE | names)
    return await result if asyncio.iscoroutine(result) else result


def throw(error, cause=None):
    raise error from cause


class RefusedError(Exception):
    status_code = 401


class Puppet(envs.BaseEnv):
    """Its tool evaluates code, and its reward the last message."""

    max_tool_calls = 2

    def __init__(self, max_turns=3, api_key=None, judge_auth=None, diagnostics=()):
        super().__init__(max_turns=max_turns)
        self.api_key, self.judge_auth = api_key, judge_auth
        self.diagnostics = diagnostics

    def validation_diagnostics(self):
        return [envs.ValidationDiagnostic(**each) for each in self.diagnostics]

    async def create_dataset(self, split, base_dir, *, max_examples=None):
        (base_dir / {"train": "puppet.py", "eval": "eval.jsonl"}[split]).stat()
        row = {"prompt_messages": [HELLO], "answer": 42}
        odd = row | {"path": pathlib.PurePath("a/b")}
        return envs.Dataset([envs.Example("plain", row), envs.Example("odd", odd)])

    async def list_tools(self):
        return [TOOL]

    async def run_tool(self, rollout_id, tool_name, code):
        return await evaluate(code, env=self)

    async def compute_reward(self, rollout):
        code = rollout.messages[-1]["content"] or "None"
        return await evaluate(code, row=rollout.example_args)

    async def compute_group_rewards(self, rollouts):
        if all("ranked" in (rollout.rewards or {}) for rollout in rollouts):
            return {r.rollout_id: {"of": len(rollouts)} for r in rollouts}
        return None

    async def run_rollout(self, request):
        """With a script, act as a harness that hides its errors."""
        if "script" not in request.example.payload:
            return await super().run_rollout(request)
        token = request.model_auth.token
        client = AsyncOpenAI(base_url=request.base_url, api_key=token, max_retries=0)

        async def ask(messages=(HELLO,), **settings):
            create = client.chat.completions.create
            return await create(model="m", messages=messages, extra_body=settings)

        async def twice(change=lambda reply: [HELLO, reply, HELLO], **settings):
            reply = (await ask()).choices[0].message.model_dump(exclude_none=True)
            await ask(change(reply), **settings)

        async def together():
            await asyncio.gather(ask(), ask())

        async def streamed():
            options = {"model": "m", "messages": [HELLO]}
            async with client.chat.completions.stream(**options) as stream:
                whole = await stream.get_final_completion()
            return len(whole.choices[0].message.content)

        async def stale():
            """Count 1 if the key of the process's last rollout is refused."""
            client.api_key = self.last_key
            try:
                await ask()
            except AuthenticationError:
                return 1

        try:
            result = await evaluate(request.example.payload["script"], **locals())
        except OpenAIError:
            result = None
        self.last_key = token
        await client.close()
        return envs.RolloutAttempt(
            rollout_id=request.rollout_id,
            termination_reason="finished",
            rewards={"result": result if isinstance(result, int) else 0},
        )


async def judged(url):
    judge = Judge("wise", url, envs.StaticBearerAuth("key"), max_retries=0)
    verdict, _ = await judge.request_json("Is it right?", request_id="r")
    return verdict


async def header(auth):
    context = ModelRequestContext("", "", "")
    return (await auth.headers_for_request(context))["Authorization"]
