"""Time sampling on the CPU in `hone bench` and in its peers, in turns, on all cores.

decode: one token for each of 32 sequences, against transformers with no adapter.
grpo: 2 prompts of 256 tokens with 8 samples of 32, against TRL's GRPOTrainer.

The two sides draw different samples, so their losses are not compared.
"""

import argparse
import itertools
import random
import statistics
import tempfile
import time
from typing import Any

import torch
from common import run_hone
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

# These are the defaults of `hone bench` on a CPU.
SEQUENCES, CONTEXT, DECODE_STEPS = 32, 64, 15
PROMPTS, PROMPT_TOKENS, SAMPLES, NEW_TOKENS = 2, 256, 8, 32


def load(args: argparse.Namespace) -> Any:
    return AutoModelForCausalLM.from_pretrained(args.model, dtype=args.peer_dtype)


def peer_decode(args: argparse.Namespace) -> list[float]:
    model = load(args)
    tokens = torch.randint(300, (SEQUENCES, CONTEXT - DECODE_STEPS // 2))
    cache, marks = None, []
    with torch.inference_mode():
        for _ in range(DECODE_STEPS + 2):
            out = model(input_ids=tokens, past_key_values=cache, logits_to_keep=1)
            cache = out.past_key_values
            tokens = torch.multinomial(out.logits[:, -1].float().softmax(-1), 1)
            marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks[1:])]


def make_prompt(tokenizer: Any) -> str:
    words: list[str] = []
    while (length := len(tokenizer(" ".join(words))["input_ids"])) != PROMPT_TOKENS:
        if length > PROMPT_TOKENS:
            del words[-2:]
        words.append(random.choice(["the", "of", "and", "to", "in", "is", "a"]))
    return " ".join(words)


def peer_grpo(args: argparse.Namespace) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    prompts = [make_prompt(tokenizer) for _ in range(PROMPTS * args.steps)]

    def reward(completions: list[str], **_: Any) -> list[float]:
        return [random.random() for _ in completions]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            max_steps=args.steps,
            per_device_train_batch_size=args.peer_batch,
            gradient_accumulation_steps=PROMPTS * SAMPLES // args.peer_batch,
            num_generations=SAMPLES,
            max_completion_length=NEW_TOKENS,
            generation_kwargs={"min_new_tokens": NEW_TOKENS},
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            model=load(args),
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=tokenizer,
            peft_config=LoraConfig(r=32, lora_alpha=64, target_modules="all-linear"),
        )
        started = time.perf_counter()
        trainer.train()
        return [(time.perf_counter() - started) / args.steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["decode", "grpo"])
    parser.add_argument("--model", required=True, help="a folder")
    parser.add_argument("--hone", default="./hone")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=2, help="of GRPO, in each round")
    parser.add_argument("--peer-dtype", default="float32")
    parser.add_argument("--peer-batch", type=int, default=4, help="TRL's micro-batch")
    args = parser.parse_args()
    random.seed(1)
    torch.manual_seed(1)

    flags = ["--device", "cpu", "--model", args.model, "--work", args.work]
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(args.rounds):
        report = run_hone(args.hone, "bench", *flags, "--steps", str(args.steps))[0]
        ours += report["results"][0]["step_seconds"]
        theirs += peer_decode(args) if args.work == "decode" else peer_grpo(args)
    for name, times in (("hone", ours), ("peer", theirs)):
        spread = f"{min(times):.3f} to {max(times):.3f}"
        print(f"{name}: median {statistics.median(times):.3f} s a step ({spread})")
    ratio = statistics.median(theirs) / statistics.median(ours)
    print(f"hone's speed is {ratio:.2f}x the peer's")


if __name__ == "__main__":
    main()
