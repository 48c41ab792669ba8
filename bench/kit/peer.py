"""The stage `peer`: the same SFT and decode in transformers with PEFT."""

import os
import shutil
import sys

from kit import faults, machine
from kit.stage import KIT, SCRIPTS, Stage

# SFT may spend minutes on Triton's first tuning, so it must not keep decode waiting.
WORKS = [
    ("Decode", "decode", 160),
    ("SFT", "sft", 360),
    ("Decode of one", "decode-one", 90),
]
TINY_SIZES = "--rows=2 --tokens=32 --sequences=4 --context=16 --decode-steps=3"
FLATTERS = (
    " **The peer ran DeltaNet in plain PyTorch, without flash-linear-attention, "
    "so this ratio flatters hone.**"
)


def run(stage: Stage) -> None:
    found, model = faults.triage(stage), machine.model(stage)
    flags = ["--hone", stage.hone, "--model", str(model), "--device", stage.peer_device]
    flags += ["--rounds=1", "--steps=3", *(TINY_SIZES.split() if stage.tiny else [])]
    if stage.device != stage.peer_device:
        stage.write("- PyTorch cannot use the emulator, so both sides run on the CPU.")
    if found.stop_hone:
        flags.append("--peer-only")
        stage.write("- hone has failed a check, so only the peer is timed.")
    if "no " in machine.version("causal-conv1d"):
        stage.write("- The peer lacks causal-conv1d, which flatters hone a little.")

    attempts = [with_wheels(stage), {}] if any(KIT.glob("wheels/*.whl")) else [{}]
    for title, work, limit in WORKS:
        stage.section(title)
        for env in attempts:
            script = SCRIPTS / "compare.py"
            outcome = stage.run(limit, sys.executable, script, work, *flags, env=env)
            table = outcome.stdout.strip().splitlines()
            if (
                len(table) > 2 or outcome.late
            ):  # it has a row, or no time for another try
                break
            if env:
                stage.write(f"- With flash-linear-attention, {outcome.error}")
        if len(table) <= 2:
            stage.conclude(False, f"{title} has no figure, since {outcome.error}")
            continue
        names, _, cells = (line.strip("| ").split(" | ") for line in table[:3])
        row = dict(zip(names, cells, strict=True))
        text = f"{title}, in seconds: hone: {row['hone']}; {row['Peer']}."
        if not found.stop_hone:
            text += f" The ratio is {row['Ratio']}.{found.mark(found.suspects)}"
        if outcome.error:
            text += f" The two sides disagree: {row['Gaps']}."
        if "flash-linear-attention no" in table[2]:
            text += FLATTERS
        stage.conclude(not outcome.error, text)
        stage.write("\n" + "\n".join(table))


def with_wheels(stage: Stage) -> dict[str, str]:
    """They hold only Python, so unpacking installs them."""
    site = stage.scratch / "site"
    for wheel in KIT.glob("wheels/*.whl"):
        shutil.unpack_archive(wheel, site, "zip")
    return {"PYTHONPATH": f"{site}{os.pathsep}{stage.env['PYTHONPATH']}"}
