"""Time an SFT step on the CPU in hone, and in transformers with PEFT.

Both start from one adapter and take the same steps on the same token ids, in turns,
on all cores. The rows share no prefix, and about half of their tokens carry loss.
The exit status is 1 if the losses disagree.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from common import Row, conversation, run_hone, write_rows
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

RATE = 1e-5
WORDS = ["the", "of", "and", "to", "in", "is", "it", "on", "for", "as", "at", "be"]
Steps = list[tuple[float, float]]  # seconds and loss


def make_row(tokenizer: Any, seed: int, tokens: int) -> Row:
    """Return a conversation of that many tokens, so that the peer pads nothing."""
    draw = random.Random(seed)

    def text(length: int) -> str:
        words = [draw.choice(WORDS)]
        while len(tokenizer.tokenize(" ".join(words))) < length:
            words.append(draw.choice(WORDS))
        return " ".join(words)

    for _ in range(1000):
        row = conversation(text(draw.randrange(1, tokens // 2)), text(tokens // 2 - 1))
        row["messages"].insert(0, {"role": "system", "content": f"{seed}."})
        rendered = tokenizer.apply_chat_template(row["messages"], tokenize=False)
        if len(tokenizer.tokenize(rendered)) == tokens:
            return row
    raise SystemExit(f"found no row of {tokens} tokens; try another --tokens")


def load(args: argparse.Namespace) -> Any:
    return AutoModelForCausalLM.from_pretrained(args.model, dtype=args.peer_dtype)


def peer_steps(args: argparse.Namespace, adapter: Path, rows: list[Row]) -> Steps:
    model = PeftModel.from_pretrained(load(args), adapter, is_trainable=True)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, weight_decay=0, fused=True)
    ids = torch.tensor([row["ids"] for row in rows])
    mask = torch.tensor([row["mask"] for row in rows]).bool()
    # Like hone, the peer computes logits only where some row has loss.
    keep = mask.any(0).nonzero()[:, 0]
    labels = ids[:, 1:].masked_fill(~mask, -100)[:, keep]
    steps = []
    for _ in range(args.steps):
        started = time.perf_counter()
        logits = model(input_ids=ids, use_cache=False, logits_to_keep=keep).logits
        loss: Any = torch.nn.functional.cross_entropy(
            logits.float().flatten(0, 1), labels.flatten()
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        steps.append((time.perf_counter() - started, loss.item()))
    return steps


def hone_steps(args: argparse.Namespace, config: Path) -> Steps:
    run = run_hone(args.hone, "train", str(config))[0]
    scalars = run_hone(args.hone, "runs", "scalars", run["id"])[0]
    points = zip(scalars["perf/step_seconds"], scalars["train/loss"], strict=True)
    return [(seconds["value"], loss["value"]) for seconds, loss in points]


def compare(args: argparse.Namespace, folder: Path) -> int:
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    rows = [make_row(tokenizer, seed, args.tokens) for seed in range(args.rows)]
    data = write_rows(folder / "train.jsonl", rows)
    scored = run_hone(args.hone, "score", "--model", args.model, data)
    lora = LoraConfig(r=32, lora_alpha=64, target_modules="all-linear")
    get_peft_model(load(args), lora).save_pretrained(str(folder / "start"))
    config = folder / "config.toml"
    config.write_text(
        f'method = "sft"\nmodel = {json.dumps(args.model)}\nadapter = "start"\n'
        'device = "cpu"\n[data]\ntrain = "train.jsonl"\n'
        f"[train]\nmax_steps = {args.steps}\nglobal_batch_size = {args.rows}\n"
        f"learning_rate = {RATE}\nshuffle = false\n"
    )

    ours: list[float] = []
    theirs: list[float] = []
    gap = torch.zeros(())
    for _ in range(args.rounds):
        hone = hone_steps(args, config)
        peer = peer_steps(args, folder / "start", scored)
        # The first step of each touches its memory for the first time.
        ours += [seconds for seconds, _ in hone[1:]]
        theirs += [seconds for seconds, _ in peer[1:]]
        gap = gap.maximum((torch.tensor(hone) - torch.tensor(peer))[:, 1].abs().max())

    isa, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    print(f"{args.rows} rows of {args.tokens} tokens; torch: {isa}, {threads} threads")
    for name, times in (("hone", ours), ("transformers", theirs)):
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"{name}: median {statistics.median(times):.2f} s a step ({spread})")
    ratio = statistics.median(theirs) / statistics.median(ours)
    print(f"hone's speed is {ratio:.2f}x the peer's; losses differ by {gap:.1e}")
    return int(not gap <= 0.02)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--hone", default="./hone")
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--steps", type=int, default=3, help="in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--peer-dtype",
        default="float32",
        help="bfloat16 is the faster one only on processors with bf16 instructions",
    )
    args = parser.parse_args()
    if Path(args.model).is_dir():
        args.model = str(Path(args.model).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HONE_HOME"] = str(Path(folder) / "home")
        return compare(args, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
