"""The stage `check`: all of `hone check`, and its quick cases under the sanitizer."""

from kit import faults, machine
from kit.stage import Stage

REPORT_LINES = 60


def run(stage: Stage) -> None:
    flags = ["--quick"] if stage.tiny else []
    stream = stage.out / "check.jsonl"
    checks = faults.run_checks(stage, 260, stream, "--timeout=60s", *flags)
    faults.describe_device(stage, checks)
    stage.section("hone check")
    faults.report(stage, f"`{' '.join(['hone check', *flags])}`", checks)
    sanitize(stage, "memcheck", 90)
    sanitize(stage, "racecheck", 150)


def sanitize(stage: Stage, tool: str, limit: int) -> None:
    stage.section(tool)
    sanitizer = machine.find_tool(stage, "compute-sanitizer")
    if not sanitizer:
        stage.conclude(False, f"{tool} was not run: compute-sanitizer is missing.")
        return
    # The sanitizer ends with a status of its own if it finds anything, or cannot work.
    under = (
        f"{sanitizer} --tool {tool} --error-exitcode 9 --print-limit 20 "
        f"--target-processes application-only --launch-timeout 60 --log-file {tool}.%p"
    )
    stream, flags = stage.scratch / f"quick-{tool}.jsonl", ["--quick", "--timeout=90s"]
    checks = faults.run_checks(
        stage, limit, stream, *flags, "--under", under, cublas=False
    )
    faults.report(stage, f"The quick cases under {tool}", checks)
    files = sorted(stage.scratch.glob(f"{tool}.*"))
    text = "".join(file.read_text(errors="replace") for file in files)
    stage.log(text[: 1 << 20])
    lines = text.splitlines() or ["It wrote no report."]
    stage.write("\n" + "\n".join("    " + line for line in lines[:REPORT_LINES]))
