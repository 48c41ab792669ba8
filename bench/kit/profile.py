"""The stage `profile`: Nsight Compute on the kernels that take most of a GRPO step."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

from common import table_head, table_row

from kit import faults, machine, timing
from kit.stage import Stage

KERNELS = 10
CUBLAS = ".*(nvjet|gemm|cutlass).*"  # the names of its kernels
DURATION = "gpu__time_duration.sum"
SHARES = {
    "Compute": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "Tensor cores": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "Memory": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "Occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}
STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
SECTIONS = ["SpeedOfLight", "Occupancy", "WarpStateStats", "LaunchStats"]

# ncu repeats each launch many times, so it gets short steps that have the same kernels
# as GRPO. Each is a title, flags and whether cuBLAS may be used.
WORKS = [
    ("decode of 128", "--work=decode --sequences=128", True),
    ("SFT", "--work=sft", True),
    ("decode of 16", "--work=decode --sequences=16", True),
    ("decode of 64", "--work=decode --sequences=64", True),
    ("SFT without cuBLAS", "--work=sft", False),
]

Launch = dict[str, str]


def run(stage: Stage) -> None:
    found, model = faults.triage(stage), machine.model(stage)
    stage.section("The kernels that take the most time")
    for work in (timing.SHORT_GRPO, "--work=sft", "--work=decode"):
        timed = timing.bench(stage, found, model, 90, work.split() + timing.NO_LIMITS)
        if timed.report:
            break
        stage.conclude(False, f"`{work}` gave no ranking, since {timed.note}")
    else:
        return
    stage.write(f"- The work is {timed.result['work']}, {timed.result['description']}.")
    seconds: Counter[str] = Counter()
    for kernel in timed.result["kernels"]:
        seconds[kernel["name"]] += kernel["seconds"]
    top = dict(seconds.most_common(KERNELS))
    share = sum(top.values()) / seconds.total()
    text = f"{len(top)} kernels take {share:.0%} of the kernels' time.{timed.note}"
    stage.conclude(not timed.note, text)
    stage.write("\n" + table_head("Kernel", "Share"))
    for name, time in top.items():
        stage.write(table_row(name, f"{time / seconds.total():.1%}"))

    stage.section("Nsight Compute")
    ncu = machine.find_tool(stage, "ncu")
    missing = list(top)
    flags = ["--shape", str(first_layers(stage, model)), "--steps=1", "--unchecked"]
    if skipped := timed.report.get("skipped"):
        flags += ["--skip", ",".join(skipped)]
    (stage.out / "profile.csv").unlink(missing_ok=True)
    for title, work, cublas in WORKS:
        if not ncu or not missing:
            break
        stage.section(f"In {title}")
        command = timing.bench_command(stage, *flags, *timing.NO_LIMITS, *work.split())
        launches = measure(stage, ncu, command, missing, cublas)
        missing = tabulate(stage, found, launches, missing)

    stage.section("Coverage")
    text = f"ncu measured {len(top) - len(missing)} of the {len(top)} kernels."
    stage.conclude(
        not missing, text if ncu else "Nothing was measured: ncu is missing."
    )


def first_layers(stage: Stage, model: Path) -> Path:
    """Write the shape of the model cut short after its first layer of attention."""
    config = json.loads((model / "config.json").read_bytes())["text_config"]
    config["num_hidden_layers"] = config["full_attention_interval"]
    path = stage.scratch / "first-layers.json"
    path.write_text(json.dumps(config))
    return path


def pattern(kernel: str) -> str:
    return CUBLAS if kernel == "cuBLAS" else kernel


def measure(
    stage: Stage, ncu: str, command: list[str], kernels: list[str], cublas: bool
) -> list[Launch]:
    """Profile those kernels' launches in the step that `hone bench` profiles."""
    report = stage.scratch / "step.ncu-rep"
    report.unlink(missing_ok=True)
    flags = [f"--section={section}" for section in SECTIONS]
    flags += [f"--metrics={','.join(SHARES.values())}", f"--export={report}"]
    flags += [f"--kernel-name=regex:^({'|'.join(map(pattern, kernels))})$"]
    flags += ["--profile-from-start=off", "--target-processes=application-only"]
    flags += ["--filter-mode=per-launch-config", "--launch-count=4"]  # of each grid
    # The GPU's settings stay as they are.
    flags += ["--clock-control=none", "--pipeline-boost-state=dynamic"]
    env = {} if cublas else {"HONE_CUBLAS": "0"}
    outcome = stage.run(120, ncu, *flags, *command, env=env)
    if outcome.error:
        said = " ".join(re.findall(r"==ERROR== (.*)", outcome.stdout)[:2])
        stage.conclude(False, f"ncu did not finish, since {outcome.error} {said}")
    if not report.exists():  # none of the kernels is in this work
        return []
    flags = [
        "--page=raw",
        "--csv",
        "--print-units=base",
        "--print-kernel-base=function",
    ]
    table = stage.run(20, ncu, f"--import={report}", *flags, logged=False).stdout
    with (stage.out / "profile.csv").open("a", encoding="utf-8") as file:
        file.write(table)
    return read_launches(table)


def read_launches(table: str) -> list[Launch]:
    rows = csv.DictReader(line for line in table.splitlines() if line.startswith('"'))
    return [row for row in rows if row["ID"]]  # the first has the units


def mean(launches: list[Launch], metric: str) -> float:
    """Weigh each launch by its time. A value that ncu lacks makes it NaN."""

    def number(launch: Launch, name: str) -> float:
        text = launch.get(name, "").replace(",", "")
        return float(text) if text[:1].isdigit() else float("nan")

    total = sum(number(launch, DURATION) for launch in launches)
    return sum(number(x, metric) * number(x, DURATION) for x in launches) / total


def chief_stall(launches: list[Launch]) -> str:
    reasons = (STALL.fullmatch(metric) for metric in launches[0])
    cycles = {match[1]: mean(launches, match[0]) for match in reasons if match}
    cycles.pop("selected", None)  # that warp is issuing
    if not cycles:
        return "not measured"
    chief = max(cycles, key=cycles.__getitem__)
    return f"{chief}, {cycles[chief]:.1f} cycles an instruction"


def tabulate(
    stage: Stage, found: faults.Faults, launches: list[Launch], kernels: list[str]
) -> list[str]:
    """Record the kernels that have launches, and return the others."""
    rows, missing = [], []
    for kernel in kernels:
        own = [x for x in launches if re.fullmatch(pattern(kernel), x["Kernel Name"])]
        if not own:
            missing.append(kernel)
            continue
        shares = [f"{mean(own, metric):.0f}%" for metric in SHARES.values()]
        name = kernel + found.mark({kernel})
        rows.append(table_row(name, len(own), *shares, chief_stall(own)))
    head = table_head("Kernel", "Launches", *SHARES, "Chief stall")
    stage.write("\n".join([head, *rows]) if rows else "\nNo kernel was measured here.")
    return missing
