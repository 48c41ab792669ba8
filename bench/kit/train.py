"""The stage `train`: the main job through `hone train`, and its numbers beside PEFT's.

SFT teaches the random model to reply with a few words at random, and GRPO then pays
for one of them. A random model alone would almost never sample what is paid for.
"""

import json
import random
import re
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from common import Row, write_rows
from hone_side import conversation

from kit import faults, machine
from kit.stage import SCRIPTS, Outcome, Stage, Watcher

WORDS = [f"-aa{a}{b}" for a in "abcdefgh" for b in "abcdefghijklmnopqrstuvwxyz"]
LABELS = WORDS[:4]
REWARD = """def score(messages, example):
    return min(messages[-1]["content"].count({label!r}) / {words}, 1)
"""
SFT_STEPS, GRPO_STEPS, FIRST_SAVE = 20, 12, 3
# The bounds of docs/results.md and of `hone check`.
F32_BOUND, DRIFTS, MISMATCH_BOUND = 1e-3, 3, 0.05
UNPLANNED_GIB = 2  # for the driver's context, its graphs and cuBLAS
LEAST_RISE = 0.1  # several times the noise in a mean of three steps


@dataclass
class Sizes:
    preamble: int  # words that all prompts share
    reply: int
    compared: int  # words in each half of a row that PEFT repeats
    rows: int
    rank: int
    rate: float


FULL = Sizes(preamble=150, reply=12, compared=160, rows=16, rank=32, rate=1e-4)
TINY = Sizes(preamble=20, reply=4, compared=40, rows=8, rank=8, rate=5e-3)


class Job:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.model = stage, machine.model(stage)
        self.sizes, self.random = TINY if stage.tiny else FULL, random.Random(1)
        self.preamble = self.text(WORDS, self.sizes.preamble)

    def text(self, words: list[str], count: int) -> str:
        return "".join(self.random.choices(words, k=count))

    def prompt(self) -> str:
        return self.preamble + self.text(WORDS, 4)

    def config(self, name: str, method: str, rows: list[Row], rest: str) -> Path:
        write_rows(self.stage.scratch / f"{name}.jsonl", rows)
        path = self.stage.scratch / f"{name}.toml"
        path.write_text(
            f'name = "{name}"\nmethod = "{method}"\ndevice = "{self.stage.device}"\n'
            f'model = {json.dumps(str(self.model))}\ndata.train = "{name}.jsonl"\n{rest}'
        )
        return path

    def hone(self, *args: str | Path, watch: Watcher | None = None) -> Outcome:
        return self.stage.run(100, self.stage.hone, *args, "--json", watch=watch)

    def train(self, title: str, config: Path) -> tuple[Row, dict[str, list[float]]]:
        """Return the run and its scalars, or nothing, and record its memory."""
        stage, gauge = self.stage, Gauge()
        outcome = self.hone("train", config, watch=None if stage.rehearsal else gauge)
        if outcome.error:
            stage.conclude(False, f"{title} did not complete, since {outcome.error}")
            return {}, {}
        for line in outcome.stderr.splitlines():
            if line.startswith(("matmul:", "warning:")):
                stage.write(f"- {line}")
        [(size, unit)] = re.findall(r"(?m)^memory: (\S+) (\S+) planned", outcome.stderr)
        planned = float(size) / {"MiB": 1024, "GiB": 1}[unit]
        used = (outcome.resident_bytes if stage.rehearsal else gauge.rise) / 2**30
        stage.conclude(
            0 < used <= planned + UNPLANNED_GIB,
            f"{title} planned {planned:.2f} GiB, and may take {UNPLANNED_GIB} more. "
            f"{'Its process held' if stage.rehearsal else 'nvidia-smi saw'} {used:.2f}.",
        )
        run = outcome.json()
        scalars = self.hone("runs", "scalars", run["id"]).json()
        return run, {
            name: [float("nan") if p["value"] is None else p["value"] for p in points]
            for name, points in scalars.items()
        }


class Gauge:
    """Watches how far the GPU's used memory rises."""

    def __init__(self) -> None:
        self.rise, self.start, self.read = 0, -1, 0.0

    def __call__(self, _: str) -> bool:
        if time.monotonic() > self.read + 0.3:
            used, self.read = machine.used_gpu_bytes(), time.monotonic()
            self.start = used if self.start < 0 else self.start
            self.rise = max(self.rise, used - self.start)
        return False


def run(stage: Stage) -> None:
    faults.triage(stage)
    job = Job(stage)
    adapter = sft(job)
    config, unbroken = grpo(job, adapter)
    beside_peft(job)
    kill_and_resume(job, config, unbroken)


def curve(values: list[float]) -> str:
    return ", ".join(f"{value:.3g}" for value in values)


def sft(job: Job) -> str | None:
    """Return the adapter."""
    stage, sizes = job.stage, job.sizes
    stage.section("SFT")
    rows = [
        conversation(job.prompt(), job.text(LABELS, sizes.reply))
        for _ in range(SFT_STEPS * sizes.rows)
    ]
    settings = (
        f"[train]\nglobal_batch_size = {sizes.rows}\nlora_rank = {sizes.rank}\n"
        f'learning_rate = {sizes.rate}\nlr_decay_style = "linear"\n'
    )
    done, scalars = job.train("SFT", job.config("sft", "sft", rows, settings))
    if not done:
        return None
    loss = scalars["train/loss"]
    text = f"SFT's loss went from {loss[0]:.3f} to {loss[-1]:.3f}, and must halve."
    stage.conclude(loss[-1] < loss[0] / 2, text)
    stage.write(f"- By step: {curve(loss)}.")
    return str(done["adapter"])


def grpo(job: Job, adapter: str | None) -> tuple[Path, str | None]:
    """Return the config, and the adapter that it gave."""
    stage, sizes = job.stage, job.sizes
    stage.section("GRPO")
    reward = REWARD.format(label=LABELS[0], words=sizes.reply)
    (stage.scratch / "reward.py").write_text(reward)
    prompts = sizes.rows // 4
    rows = [{"prompt": job.prompt()} for _ in range(GRPO_STEPS * prompts)]
    settings = (f"adapter = {json.dumps(adapter)}\n" if adapter else "") + (
        f"env.python = {json.dumps(sys.executable)}\n"
        f"[train]\nglobal_batch_size = {prompts}\nlearning_rate = {sizes.rate / 4}\n"
        f"max_new_tokens = {sizes.reply + 1}\nsave_interval = {FIRST_SAVE}\n"
        '[[reward]]\nkind = "python"\nfunction = "reward.py:score"\n'
    )
    config = job.config("grpo", "grpo", rows, settings)
    done, scalars = job.train("GRPO", config)
    if not done:
        return config, None
    rewards = scalars["train/reward"]
    first, last = statistics.mean(rewards[:3]), statistics.mean(rewards[-3:])
    stage.conclude(
        last >= first + LEAST_RISE,
        f"GRPO's reward went from {first:.3f} to {last:.3f}, in means of three steps, "
        f"and must rise by {LEAST_RISE}.",
    )
    stage.write(f"- By step: {curve(rewards)}.")
    gaps = scalars["train/mismatch"]
    stage.conclude(
        all(gap <= MISMATCH_BOUND for gap in gaps),
        f"Sampler and trainer differ by {max(gaps):.1e} in the mean of the worst step, "
        f"of {MISMATCH_BOUND} allowed, and {max(scalars['train/mismatch_max']):.1e} "
        "at the worst token.",
    )
    return config, str(done["adapter"])


def kill_and_resume(job: Job, config: Path, unbroken: str | None) -> None:
    stage = job.stage
    stage.section("A kill and a resume")
    if not unbroken:
        stage.conclude(False, "No resume was tried, since GRPO did not complete.")
        return
    late = re.compile(rf"^step +{FIRST_SAVE + 1}/", re.MULTILINE)
    job.hone("train", config, "--set=name=killed", watch=lambda s: bool(late.search(s)))
    outcome = job.hone("resume", "killed")
    done = outcome.json()
    if outcome.error or not 0 < done.get("resumed_from", 0) < GRPO_STEPS:
        why = outcome.error or "it was not killed between two checkpoints"
        stage.conclude(False, f"The run was not resumed, since {why}")
        return
    one, other = (
        Path(folder, "adapter_model.safetensors").read_bytes()
        for folder in (unbroken, done["adapter"])
    )
    stage.conclude(
        one == other,
        f"Killed, and resumed from step {done['resumed_from']} of {GRPO_STEPS}, GRPO "
        f"gave {'the same' if one == other else 'other'} bits as the unbroken run.",
    )


def beside_peft(job: Job) -> None:
    stage, words = job.stage, job.sizes.compared
    stage.section("Beside transformers with PEFT")
    folder = stage.scratch / "peft"
    folder.mkdir()
    rows = [
        conversation(job.preamble + job.text(WORDS, words), job.text(WORDS, words))
        for _ in range(2)
    ]
    data = write_rows(folder / "rows.jsonl", rows)
    script = [sys.executable, str(SCRIPTS / "peer_gradients.py"), str(folder)]
    made = stage.run(150, *script, "reference", job.model, stage.peer_device)
    if made.error:
        stage.conclude(False, f"PEFT gave no reference, since {made.error}")
        return
    drift = made.json()
    stage.write(
        f"- The reference is in float32, on {drift['tokens']} tokens. In bfloat16, "
        f"transformers itself is off by {describe(drift)}."
    )
    # One such step moves each value by g / (1 + |g|), which gives its gradient g.
    step = (
        f"adapter = {json.dumps(str(folder / 'start'))}\n[train]\nglobal_batch_size = 2\n"
        "learning_rate = 1\nadam_eps = 1\ngrad_clip = 1e9\n"
    )
    for precision in ("bf16", "f32"):
        flags = ["--model", str(job.model), "--adapter", str(folder / "start")]
        flags += ["--device", stage.device, "--precision", precision]
        scored = job.hone("score", *flags, data)
        (folder / "scores.jsonl").write_text(scored.stdout)
        rest = f'precision = "{precision}"\n{step}'
        outcome = scored if scored.error else None
        outcome = outcome or job.hone("train", job.config(precision, "sft", rows, rest))
        if not outcome.error:
            outcome = stage.run(60, *script, "compare", outcome.json()["adapter"])
        if outcome.error:
            text = f"hone at {precision} was not compared, since {outcome.error}"
            stage.conclude(False, text)
            continue
        gaps, exact = outcome.json(), precision == "f32"
        stage.conclude(
            all(
                gaps[key] <= (F32_BOUND if exact else DRIFTS * drift[key])
                for key in ("log_prob", "gradient")
            ),
            f"At {precision}, hone is off by {describe(gaps)}. The bound is "
            + (f"{F32_BOUND}." if exact else f"{DRIFTS} times transformers' own."),
        )
    shutil.rmtree(folder)


def describe(gaps: Row) -> str:
    return (
        f"{gaps['log_prob']:.1e} in a log-probability, and {gaps['gradient']:.1e} in the "
        f"gradient ({gaps['worst_gradient']:.1e} in its worst matrix)"
    )
