"""Compare hone's token ids and log-probabilities with those of transformers and PEFT.

The rows are in the form that `hone score` reads. The exit status is 1 on a difference.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
from common import Row, run_hone
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-3


def token_ids(tokenizer: Any, row: Row) -> list[int]:
    text = row.get("text") or tokenizer.apply_chat_template(
        row["messages"], tools=row.get("tools"), tokenize=False
    )
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def log_probs(model: Any, ids: list[int]) -> torch.Tensor:
    tokens = torch.tensor(ids)
    with torch.no_grad():
        logits: torch.Tensor = model(input_ids=tokens[None]).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--adapter", help="a PEFT folder")
    parser.add_argument("--hone", default="./hone")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    flags = ["--model", args.model, "--precision", "f32"]
    if args.adapter:
        model = PeftModel.from_pretrained(model, args.adapter)
        flags += ["--adapter", args.adapter]

    with args.rows.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file if line.strip()]
    scored = run_hone(args.hone, "score", *flags, str(args.rows))
    other_ids, gaps = 0, []
    for row, ours in zip(rows, scored, strict=True):
        other_ids += ours["ids"] != token_ids(tokenizer, row)
        gaps.append(log_probs(model, ours["ids"]) - torch.tensor(ours["logprobs"]))
    gap = torch.cat(gaps).abs()
    print(f"{len(rows)} rows, {other_ids} with other ids")
    print(f"{len(gap)} log-probabilities, largest gap {gap.max():.1e}")
    return int(other_ids > 0 or not gap.max() <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
