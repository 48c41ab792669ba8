"""What the comparisons share. It needs only the standard library."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Row = dict[str, Any]

RANK, ALPHA, RATE = 32, 64, 1e-5


@dataclass
class Timing:
    """One side's turn."""

    seconds: list[float]
    peak_bytes: int = 0  # 0 if unknown
    settings: Row = field(default_factory=dict)
    # Of the steps in which both sides do the same work.
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)


def run(*command: str | Path, quiet: bool = False) -> tuple[str, int]:
    """Return a command's output and, on Linux, its peak resident bytes."""
    errors = subprocess.STDOUT if quiet else None
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=errors,
        text=True,
        errors="replace",
    ) as child:
        assert child.stdout
        text = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        name = " ".join(map(str, command[:2]))
        raise SystemExit(f"{text[-2000:]}{name} ended with status {child.returncode}")
    return text, usage.ru_maxrss * 1024


def json_values(text: str) -> list[Any]:
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def run_hone(binary: str, *args: str | Path) -> list[Any]:
    """Run a command with --json, and return each value that it printed."""
    return json_values(run(binary, *args, "--json")[0])


def write_rows(path: Path, rows: list[Row]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def table_row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table_head(*names: str) -> str:
    return table_row(*names) + "\n" + table_row(*["---"] * len(names))
