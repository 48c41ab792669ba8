"""Take Banking77's GRPO step and SFT step on real weights, with CUDA and on the CPU.

Both run at bf16, and the CPU at f32 is the reference. The steps are small enough for the
emulator, which HONE_CUDA_DRIVER chooses. The exit status is 1 on a difference.
"""

import argparse
import array
import csv
import json
import math
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import Row, run_hone, table_head, table_row, write_rows
from hone_side import conversation

EXAMPLE = Path(__file__).parents[2] / "examples" / "banking77"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIDES = [("cpu", "f32"), ("cpu", "bf16"), ("cuda", "bf16")]
LOG_PROB_BOUND, LOSS_BOUND, NORM_BOUND, GRADIENT_BOUND = 0.05, 0.02, 0.05, 0.1
# B starts at zero, and one such step makes it -g / (1 + |g|), which is nearly -g.
ONE_STEP = ["max_steps=1", "warmup_ratio=0", "learning_rate=1", "adam_eps=1"]


@dataclass
class Step:
    scalars: Row
    gradient: list[float]
    samples: list[Row]


@dataclass
class Side:
    hone: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}"

    def step(self, method: str, data: Path, *train: str) -> Step:
        """Take one step with the example's config, and those keys of its `train`."""
        settings = [f"device={self.device}", f"precision={self.precision}"]
        settings += [f"data.train={data}", "data.eval="]
        settings += [f"train.{key}" for key in (*ONE_STEP, *train)]
        flags = [f"--set={setting}" for setting in settings]
        [run] = run_hone(self.hone, "train", EXAMPLE / f"{method}.toml", *flags)
        [scalars] = run_hone(self.hone, "runs", "scalars", run["id"])
        [rollouts] = run_hone(self.hone, "runs", "rollouts", run["id"])
        return Step(
            {name: points[0]["value"] for name, points in scalars.items()},
            read_b(Path(run["adapter"], "adapter_model.safetensors")),
            [
                run_hone(self.hone, "runs", "rollout", run["id"], r["id"])[0][
                    "messages"
                ]
                for r in rollouts
            ],
        )

    def log_probs(self, rows: str) -> list[float]:
        flags = ["--device", self.device, "--precision", self.precision]
        scored = run_hone(self.hone, "score", "--model", MODEL, *flags, rows)
        return [value for row in scored for value in row["logprobs"]]


def read_b(adapter: Path) -> list[float]:
    data = adapter.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    values = array.array("f")
    for name, tensor in sorted(json.loads(data[8:start]).items()):
        if "lora_B" in name:
            assert tensor["dtype"] == "F32"
            first, end = tensor["data_offsets"]
            values.frombytes(data[start + first : start + end])
    return values.tolist()


def grpo_on_equal_samples(sides: list[Side], data: Path) -> list[Step]:
    """Rounding changes some draws, so find the first seed at which it changes none."""
    for seed in range(1, 200):
        train = [f"seed={seed}", "global_batch_size=1", "group_size=4"]
        steps: list[Step] = []
        for side in sides:
            steps.append(side.step("grpo", data, *train))
            no_signal = steps[0].scalars["train/reward"] in (0, 1)
            if no_signal or steps[-1].samples != steps[0].samples:
                break
        else:
            print(f"GRPO's samples are equal at seed {seed}", file=sys.stderr)
            return steps
    raise SystemExit("the sides never sampled the same replies")


def compare_steps(method: str, sides: list[Side], steps: list[Step]) -> bool:
    reference, agreed = steps[0], True
    for side, step in zip(sides, steps, strict=True):
        loss, norm = step.scalars["train/loss"], step.scalars["train/grad_norm"]
        gap = math.dist(step.gradient, reference.gradient)
        gap /= math.hypot(*reference.gradient)
        agreed &= abs(loss - reference.scalars["train/loss"]) <= LOSS_BOUND
        agreed &= abs(norm / reference.scalars["train/grad_norm"] - 1) <= NORM_BOUND
        agreed &= gap <= GRADIENT_BOUND
        mismatch = f"{step.scalars['train/mismatch']:.1e}" if step.samples else ""
        cells = f"{loss:.4f}", f"{norm:.4f}", f"{gap:.1%}", mismatch
        print(table_row(method, side, *cells))
    return agreed


def compare_log_probs(sides: list[Side], rows: str) -> bool:
    scored, agreed = [side.log_probs(rows) for side in sides], True
    for side, log_probs in zip(sides, scored, strict=True):
        gaps = [abs(a - b) for a, b in zip(log_probs, scored[0], strict=True)]
        mean = statistics.mean(gaps)
        agreed &= mean <= LOG_PROB_BOUND
        print(table_row(side, len(gaps), f"{mean:.3f}", f"{max(gaps):.3f}"))
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hone", default="./hone")
    parser.add_argument("--data", type=Path, default=EXAMPLE / "data")
    args = parser.parse_args()
    sides, data = [Side(args.hone, *side) for side in SIDES], args.data.resolve()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["HONE_HOME"] = str(Path(folder, "home"))
        with (data / "test.csv").open(encoding="utf-8-sig", newline="") as file:
            held_out = list(csv.DictReader(file))[::700]
        chats = [conversation(row["text"], row["category"]) for row in held_out]
        print(table_head("Device", "Log-probabilities", "Mean gap", "Largest gap"))
        agreed = compare_log_probs(sides, write_rows(Path(folder, "rows.jsonl"), chats))

        names = "Loss", "Gradient norm", "Gap in the gradient", "Sampler's mismatch"
        print("\n" + table_head("Step", "Device", *names))
        small = "global_batch_size=4"
        steps = [side.step("sft", data / "train.csv", small) for side in sides]
        agreed &= compare_steps("SFT", sides, steps)
        steps = grpo_on_equal_samples(sides, data / "topics-train.csv")
        agreed &= compare_steps("GRPO", sides, steps)
    return int(not agreed)


if __name__ == "__main__":
    sys.exit(main())
