"""Runs `hone bench`, past any kernel that is broken."""

from dataclasses import dataclass
from pathlib import Path

from common import Row

from kit.faults import Faults
from kit.stage import Stage

TINY_SIZES = (
    "--rank=8 --rows=2 --tokens=64 --sequences=20 --context=16 --decode-steps=3 "
    "--prompts=2 --samples=2 --prompt-tokens=8 --new-tokens=4"
)
# Timing every launch of a whole step would take minutes.
SHORT_GRPO = "--work=grpo --steps=1 --new-tokens=512"
# Giving the machine's limits skips their measurement.
NO_LIMITS = ["--matmul-peak=1", "--bandwidth=1"]


def bench_command(stage: Stage, *flags: str) -> list[str]:
    # They come last, and so replace any sizes among the flags.
    sizes = TINY_SIZES.split() if stage.tiny else []
    return [stage.hone, "bench", "--json", "--device", stage.device, *flags, *sizes]


@dataclass
class Timed:
    report: Row  # empty if there is none
    note: str  # why not, or else what the figures rest on

    @property
    def result(self) -> Row:
        return dict(self.report["results"][0])


def bench(
    stage: Stage,
    faults: Faults,
    model: Path,
    limit: int,
    flags: list[str],
    env: dict[str, str] | None = None,
) -> Timed:
    command = bench_command(stage, "--model", str(model), *flags)
    if faults.stop_hone:
        command.append("--unchecked")
    outcome = stage.run(limit, *command, env=env)
    if not outcome.error:
        timed = Timed(outcome.json(), "")
        launched = {kernel["name"] for kernel in timed.result["kernels"] or []}
        timed.note = faults.mark(launched or faults.suspects)
        return timed
    cause = outcome.error
    if faults.suspects:  # one of them may have ended the process, or hung
        skipped = ",".join(sorted(faults.suspects))
        skip = ["--unchecked", "--skip", skipped]
        outcome = stage.run(limit, *command, *NO_LIMITS, *skip, env=env)
        note = f" **Too fast, since these were not launched: {skipped}.**"
    elif not outcome.late:  # an optional part may fail at this size alone
        plain = {"HONE_CUDA_WITHOUT": ",".join(faults.optional_parts)}
        outcome = stage.run(limit, *command, env=plain | {"HONE_CUBLAS": "0"})
        note = f" **Without graphs, cuBLAS and optional tiles. With them, {cause}**"
    return Timed({}, cause) if outcome.error else Timed(outcome.json(), note)
