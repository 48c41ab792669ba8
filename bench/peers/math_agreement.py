"""Compare hone's math reward with Math-Verify, on real answers, respellings and wrong replies.

    pip install math-verify==0.9.0
    python bench/peers/math_agreement.py ./hone answers.jsonl

Each line of the file has an "answer". It may have a "solution", which is taken for
a right reply, and a "response", a list of a model's replies. `hone eval` does the
scoring, and gets each reply from a server on this machine that only repeats it.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import environ
from pathlib import Path

import sympy
from math_verify import parse, verify

FRACTION = r"\\[dt]?frac\{(\d+)\}\{(\d+)\}"
PAIR = r"^(?:\\left)?([(\[])([^,]+),([^,]+?)(?:\\right)?([)\]])$"


@dataclass(frozen=True)
class Case:
    group: str
    answer: str
    reply: str


def boxed(formula: str) -> str:
    return f"So the result is $\\boxed{{{formula}}}$."


def printed(answer: str) -> Iterator[str]:
    """Yield SymPy's spellings of an expression that has no unit or base to lose."""
    values = parse(boxed(answer))
    if re.search(r"text|mbox|[_%:A-Z]|circ|\d,\d", answer) or not values:
        return
    if isinstance(values[0], sympy.Expr):
        value = values[0].doit()
        with suppress(ValueError):  # Python prints no integer of over 4,300 digits
            yield sympy.latex(sympy.expand(value))
            yield sympy.latex(sympy.factor(value))


def respellings(answer: str) -> Iterator[str]:
    yield re.sub(r"\\left|\\right|\\[!$%] *", "", answer)
    yield re.sub(r"^([\d.]+)\^\{?\\circ\}?$", r"\1", answer)
    yield re.sub(r" *([-+=]) *", r" \1 ", answer)
    yield re.sub(r"\\[dt]?frac", r"\\dfrac", answer)
    yield re.sub(r"\\sqrt *(\d)", r"\\sqrt{\1}", answer)
    yield re.sub(r"(?<=\d) *\\(?:text|mbox)\{ [a-z ]+\}(\^\d)?$", "", answer)
    yield re.sub(
        r"(?<![\d.}])(\d+) *\\sqrt\{(\d+)\}",
        lambda m: f"\\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}",
        answer,
    )
    yield from printed(answer)
    if m := re.fullmatch("(-?)" + FRACTION, answer):
        sign, top, bottom = m[1], int(m[2]), int(m[3])
        yield f"{sign}{top}/{bottom}"
        yield f"\\frac{{{sign}{2 * top}}}{{{2 * bottom}}}"
        if 10**6 % bottom == 0:
            yield f"{sign}{top / bottom:.6f}".rstrip("0").rstrip(".")
    if re.fullmatch(r"-?\d*\.\d+", answer):
        yield str(Fraction(answer))
    if re.fullmatch(r"-?\d+", answer):
        yield f"{int(answer):,}.0"
        yield f"x = {answer}"
    if not re.search(r"[(\[=]|,\\!|\{,\}|,\d{3}|text|\\[,{]", answer):
        yield ", ".join(reversed(answer.split(",")))


def mistakes(answer: str, others: list[str], rng: random.Random) -> Iterator[str]:
    if (other := rng.choice(others)) != answer:
        yield other
        yield f"{answer} \\text{{ or }} {other}"
    if numerals := list(re.finditer(r"\d+", answer)):
        for n in (numerals[0], numerals[-1]):
            yield f"{answer[: n.start()]}{int(n[0]) + 1}{answer[n.end() :]}"
        if re.search(r"sqrt|frac|\^[\d{]\d|_", answer):
            yield numerals[-1][0]
    if re.fullmatch(r"-?[1-9]\d*|-?" + FRACTION, answer):
        yield answer[1:] if answer[0] == "-" else "-" + answer
        yield answer + rng.choice(["x", "i", r"\pi"])
    yield answer.replace("+", "-", 1)
    yield answer.replace(r"\sqrt{", "{", 1)
    yield re.sub(FRACTION, r"\\frac{\2}{\1}", answer, count=1)
    if m := re.match(PAIR, answer):
        yield f"{'[' if m[1] == '(' else '('}{m[2]},{m[3]}{m[4]}"
        if m[2].strip() != m[3].strip():
            yield f"{m[1]}{m[3]},{m[2]}{m[4]}"


def cases_of(path: Path, only_given: bool) -> list[Case]:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows = [row for row in rows if row["answer"].strip()]
    cases = []
    for row in rows:
        if "solution" in row:
            cases.append(Case("solutions", row["answer"], row["solution"]))
        for reply in row.get("response", []):
            cases.append(Case("model replies", row["answer"], reply))
    answers = sorted({row["answer"].strip() for row in rows})
    rng = random.Random(0)
    for answer in [] if only_given else answers:
        cases.append(Case("the answer itself", answer, boxed(answer)))
        cases.append(Case("unboxed", answer, f"The final answer is ${answer}$."))
        for group, formulas in (
            ("respellings", respellings(answer)),
            ("wrong replies", mistakes(answer, answers, rng)),
        ):
            changed = sorted(set(formulas) - {answer})
            cases += [Case(group, answer, boxed(formula)) for formula in changed]
    return cases


def serve(replies: list[str]) -> ThreadingHTTPServer:
    """Start a chat server that answers the prompt N with the Nth reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = replies[int(request["messages"][-1]["content"])]
            message = {"role": "assistant", "content": reply}
            choice = {"message": message, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def hone_verdicts(hone: Path, cases: list[Case]) -> list[bool]:
    server = serve([case.reply for case in cases])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = ({"prompt": str(i), "answer": c.answer} for i, c in enumerate(cases))
        (folder / "rows.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        (folder / "eval.toml").write_text(f"""
            model = "Qwen/Qwen3.5-0.8B" # never fetched
            data.eval = "rows.jsonl"
            reward = [{{ kind = "math" }}]
            [[eval.model]]
            name = "replay"
            model = "replay"
            base_url = "http://127.0.0.1:{server.server_port}/v1"
            concurrency = 4
        """)
        report = subprocess.run(
            [hone.resolve(), "eval", "eval.toml", "--only", "replay", "--json"],
            cwd=folder,
            env=environ | {"HONE_HOME": str(folder / "home")},
            stdout=subprocess.PIPE,
            check=True,
        )
    server.shutdown()
    prompts = json.loads(report.stdout)["prompts"]
    paid = {int(p["row"]["prompt"]): p["reward"]["replay"] == 1 for p in prompts}
    return [paid[i] for i in range(len(cases))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("hone", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only-given", action="store_true", help="make up no replies")
    args = parser.parse_args()
    cases = cases_of(args.data, args.only_given)
    groups: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    parsed = cache(parse)
    peer = [verify(parsed(boxed(c.answer)), parsed(c.reply)) for c in cases]
    hone = hone_verdicts(args.hone, cases)
    for case, ours, theirs in zip(cases, hone, peer, strict=True):
        groups[case.group].append((ours, theirs))
        if ours != theirs or ours and case.group == "wrong replies":
            verdicts = f"hone {ours:d}, Math-Verify {theirs:d}"
            print(f"{case.group}: {verdicts}: {case.answer!r} {case.reply[-150:]!r}")
    groups["all"] = [pair for pairs in groups.values() for pair in pairs]
    print("| Replies | Count | Agreement | hone pays | Math-Verify pays |")
    for group, pairs in groups.items():
        agreed = sum(ours == theirs for ours, theirs in pairs) / len(pairs)
        paid = " | ".join(f"{sum(side):,}" for side in zip(*pairs, strict=True))
        print(f"| {group} | {len(pairs):,} | {agreed:.2%} | {paid} |")


if __name__ == "__main__":
    main()
