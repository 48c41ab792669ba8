"""Serves one reward function, as JSON lines over private descriptors.

The arguments are the function's file and name. The first reply reports the
import, and each later one answers a request. A reply is {"value": number} or
{"error": text}.
"""

from __future__ import annotations

import importlib.util
import inspect
import io
import json
import math
import os
import signal
import sys
import traceback
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

REQUESTS, REPLIES, LIFELINE = 3, 4, 5


class UnusableError(Exception):
    """The function or its result cannot be used; the text says why."""


def die_with_parent() -> None:
    """Kill our process group once the lifeline closes.

    A process keeps watch, since a thread could be kept waiting for the GIL.
    """
    if os.fork() == 0:
        os.closerange(0, LIFELINE)
        os.read(LIFELINE, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(LIFELINE)


def load(path: str, name: str) -> Callable[..., object]:
    sys.path.insert(0, os.path.dirname(path))
    module_name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(module_name, path)
    if spec is None or spec.loader is None:
        raise UnusableError("it is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(module_name, module)  # dataclasses and pickle look there
    spec.loader.exec_module(module)
    function: object = getattr(module, name, None)
    if not callable(function):
        names = [key for key, v in vars(module).items() if inspect.isfunction(v)]
        raise UnusableError(f"there is no such function; the file has {names}")
    try:
        inspect.signature(function).bind([], {})
    except TypeError as error:
        raise UnusableError(f"it must take (messages, example): {error}") from None
    return function


@cache
def event_loop() -> Any:
    """One loop serves all calls, so that async clients can be reused."""
    import asyncio  # slow to import, and seldom needed

    return asyncio.new_event_loop()


def to_number(result: Any) -> float:
    if isinstance(result, Awaitable):
        result = event_loop().run_until_complete(result)
    if isinstance(result, bool):
        raise UnusableError(f"returned {result}, not a number; wrap it in float()")
    if not hasattr(result, "__float__"):
        raise UnusableError(f"returned {result!r:.200}, not a number")
    if not math.isfinite(result):
        raise UnusableError(f"returned {float(result)}, not a finite number")
    return float(result)


def describe(error: BaseException) -> str:
    if isinstance(error, UnusableError):
        return str(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<")  # ours and importlib's
    ]
    cause = "".join(traceback.format_exception_only(type(error), error)).strip()
    return f"raised {cause[:2000]}\n" + "".join(traceback.format_list(frames[-8:]))


def send(**reply: object) -> None:
    data = (json.dumps(reply) + "\n").encode()
    while data:
        data = data[os.write(REPLIES, data) :]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()
    for descriptor in (REQUESTS, REPLIES):
        os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    path, name = sys.argv[1:]
    sys.argv = [path]
    try:
        function = load(path, name)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - reported to the parent
        send(error=describe(error))
        return
    send()
    with open(REQUESTS, "rb") as requests:
        for line in requests:
            request = json.loads(line)
            try:
                value = to_number(function(request["messages"], request["example"]))
            except (Exception, SystemExit) as error:  # noqa: BLE001 - as above
                send(error=describe(error))
            else:
                send(value=value)


if __name__ == "__main__":
    main()
