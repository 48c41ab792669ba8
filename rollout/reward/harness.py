"""Runs a row's tests on solution.py, and reports each one on a line of standard output."""

from __future__ import annotations

import ast
import importlib
import json
import os
import sys
import types
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DECLARATIONS = (
    *FUNCTIONS,
    ast.ClassDef,
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.AnnAssign,
    ast.Pass,
)


def is_test(node: ast.stmt) -> bool:
    return (
        isinstance(node, FUNCTIONS)
        and node.name.startswith("test")
        and len(node.args.args) == len(node.args.defaults)
    )


def calls(tree: ast.Module, entry_point: str) -> list[str]:
    """Returns the expressions that run what a test file only defines."""
    found = []
    for node in tree.body:
        if isinstance(node, FUNCTIONS) and is_test(node):
            found.append(f"{node.name}()")
        elif isinstance(node, FUNCTIONS) and node.name == "check" and entry_point:
            found.append(f"check({entry_point})")
        elif isinstance(node, ast.ClassDef):
            methods = [
                m.name
                for m in node.body
                if isinstance(m, FUNCTIONS) and m.name.startswith("test")
            ]
            found += [f"__method__({node.name}, {name!r})" for name in methods]
    return found


def acts(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Call)
    return not isinstance(node, DECLARATIONS)


def run_method(cls: Any, name: str) -> object:
    import unittest

    if not issubclass(cls, unittest.TestCase):
        return getattr(cls(), name)()
    result = unittest.TestResult()
    unittest.TestSuite([cls(name)]).run(result)
    if (
        not result.wasSuccessful() or result.skipped
    ):  # the code under test can raise SkipTest too
        causes = result.failures + result.errors + result.skipped
        raise AssertionError(
            f"{name}: {causes[0][1].strip().splitlines()[-1] if causes else 'unexpected success'}"
        )
    return None


def honest(value: Any, depth: int = 4) -> Any:
    """Returns value, unless it holds an object of the code's that would pass any comparison."""
    if isinstance(value, (list, tuple, dict)) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            honest(item, depth - 1)
    if type(value).__module__ == "solution":
        try:
            forged = (value == object()) is True
        except Exception:  # noqa: BLE001
            forged = False
        assert not forged, "the code returned an object that equals anything"
    return value


def guard(tree: ast.Module) -> ast.Module:
    """Passes all that the tests compare through honest."""

    def checked(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Starred):
            return node
        call = ast.Call(ast.Name("__honest__", ast.Load()), [node], [])
        return ast.copy_location(call, node)

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Compare):
            node.left = checked(node.left)
            node.comparators = [checked(each) for each in node.comparators]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith(
            "assert"
        ):
            node.args = [checked(each) for each in node.args]
    return ast.fix_missing_locations(tree)


def run(source: str, entry_point: str, solution: types.ModuleType) -> None:
    if "unittest" in source:
        vars(importlib.import_module("unittest"))["main"] = lambda *args, **kwargs: (
            None
        )  # it would exit
    names = {**vars(solution), "__name__": "__main__"}
    names.update(__method__=run_method, __honest__=honest)
    tree = guard(ast.parse(source))
    exec(compile(tree, "<test>", "exec", dont_inherit=True), names)  # noqa: S102
    for call in calls(tree, entry_point):
        result = eval(call, names)
        if isinstance(result, types.CoroutineType):
            importlib.import_module("asyncio").run(result)


def main() -> None:
    job = json.load(sys.stdin)
    out = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")

    def report(event: str, detail: str = "") -> None:
        print(
            "\n" + job["token"],
            event,
            " ".join(detail.split())[:300],
            file=out,
            flush=True,
        )

    for number, source in enumerate(job["tests"], 1):
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError) as error:
            return report("broken", f"test {number} of the row is not Python: {error}")
        if not calls(tree, job["entry_point"]) and not any(map(acts, tree.body)):
            remedy = "assert something, name its functions test_..., or give check(candidate) an entry_point column"
            return report("broken", f"test {number} of the row runs nothing; {remedy}")

    report("started")
    os.dup2(
        os.open(os.devnull, os.O_WRONLY), 1
    )  # the code's prints must not crowd out the reports
    try:
        solution = importlib.import_module("solution")
    except BaseException as error:  # noqa: BLE001
        return report("failed", f"the code raised {type(error).__name__}: {error}")
    failed = False
    for number, source in enumerate(job["tests"], 1):
        try:
            run(source, job["entry_point"], solution)
        except BaseException as error:  # noqa: BLE001
            if not failed:
                report(
                    "failed", f"test {number} raised {type(error).__name__}: {error}"
                )
            failed = True
            if job["all"]:
                return None
        else:
            report("passed")
    return None


main()
os._exit(0)  # without waiting for threads that the code left running
