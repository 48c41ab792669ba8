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
# Giving the machine's limits skips their measurement.
NO_LIMITS = ["--matmul-peak=1", "--bandwidth=1"]


def bench_command(stage: Stage, *flags: str) -> list[str]:
    sizes = TINY_SIZES.split() if stage.tiny else []
    return [stage.hone, "bench", "--json", "--device", stage.device, *sizes, *flags]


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
    if faults:
        command.append("--unchecked")
    outcome = stage.run(limit, *command, env=env)
    if not outcome.error:
        timed = Timed(outcome.json(), "")
        timed.note = faults.mark({k["name"] for k in timed.result["kernels"]})
        return timed
    if faults.suspects:  # one of them may have ended the process
        skipped = ",".join(sorted(faults.suspects))
        outcome = stage.run(limit, *command, *NO_LIMITS, "--skip", skipped, env=env)
        if not outcome.error:
            note = f" **Too fast, since these were not launched: {skipped}.**"
            return Timed(outcome.json(), note)
    return Timed({}, outcome.error)
