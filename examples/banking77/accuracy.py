"""Measure greedy, unconstrained accuracy on a Banking77 test file."""

import argparse
import csv
import json
import subprocess
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any


def messages(config: dict[str, Any], row: dict[str, str]) -> list[dict[str, str]]:
    """Return the prompt that the config trains on."""
    env = config.get("env", {})
    user = {"role": "user", "content": env.get("template", "{text}").format(**row)}
    system = [{"role": "system", "content": env["system"]}] if "system" in env else []
    return [*system, user]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="sft.toml or grpo.toml")
    parser.add_argument("--adapter", help="a run or a folder; default: the base model")
    parser.add_argument("--hone", default="./hone")
    args = parser.parse_args()

    config = tomllib.loads(args.config.read_text(encoding="utf-8"))
    path = args.config.parent / config["data"]["eval"]
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    answers = [row[config["data"]["answer"]] for row in rows]

    command = [args.hone, "generate", "--json", "--model", config["model"]]
    command += ["--temperature", "0", "--max-new-tokens", "32", "-"]
    if args.adapter:
        command += ["--adapter", args.adapter]
    prompts = "".join(
        json.dumps({"messages": messages(config, r)}) + "\n" for r in rows
    )
    output = subprocess.run(
        command, input=prompts.encode(), stdout=subprocess.PIPE, check=True
    )
    replies = [json.loads(line)["text"] for line in output.stdout.splitlines()]

    pairs = list(zip(answers, replies, strict=True))
    counts = {
        "exact match": sum(answer == reply for answer, reply in pairs),
        "lenient (the answer anywhere, in any case)": sum(
            answer.lower() in reply.lower() for answer, reply in pairs
        ),
        "best constant answer": max(Counter(answers).values()),
    }
    for name, count in counts.items():
        print(f"{name}: {count} of {len(rows)} = {count / len(rows):.1%}")


if __name__ == "__main__":
    main()
