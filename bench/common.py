"""What the comparisons with transformers share."""

import json
import subprocess
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def run_hone(binary: str, *args: str) -> list[Any]:
    """Run a command with --json, and return each value that it printed."""
    command = [binary, *args, "--json"]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def write_rows(path: Path, rows: list[Row]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def conversation(question: str, answer: str) -> Row:
    return {
        "messages": [
            {"role": "user", "content": question},
            {"role": "assistant", "content": answer},
        ]
    }
