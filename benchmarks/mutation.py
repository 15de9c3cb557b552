"""Counts the mutants of the planner's core that the unit tests kill, and prints each survivor.

mutmut wants the package under `src`, so it works on a copy in build/mutation. It changes only the bodies of functions,
so each number in a module's constants is doubled here as one more mutant.
"""

import ast
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MODULES = (
    "cuts",
    "as_sent",
    "reuse_stats",
    "groups",
    "extent",
    "recall",
    "reconcile",
    "diagnosis",
    "points",
    "planner",
    "allowance",
)
TARGET = 0.85

ROOT = Path(__file__).parents[1]
COPY = ROOT / "build/mutation"
PLANNING = "src/cachegate/planning"
CONFIG = f"""
[tool.pytest.ini_options]
pythonpath = [".", "src"]
addopts = "--import-mode=importlib"

[tool.mutmut]
source_paths = ["src"]
only_mutate = {[f"{PLANNING}/{module}.py" for module in MODULES]}
use_git_change_detection = false
"""


class Mutant(NamedTuple):
    module: str
    killed: bool
    description: str


def _run(*command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    # A doubled constant can leave a file's size and time as they were, and stale bytecode would hide it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run([sys.executable, "-m", *command], cwd=COPY, env=env, capture_output=True, text=True)
    if check and result.returncode:
        sys.exit(result.stdout + result.stderr)
    return result


def _copy_project() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT / "layers", COPY / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(
        ROOT / "tests/planning/unit", COPY / "tests/planning/unit", ignore=shutil.ignore_patterns("test_names.py")
    )
    (COPY / "pyproject.toml").write_text(CONFIG)


def _function_mutants() -> Iterator[Mutant]:
    _run("mutmut", "run", "--max-children=1")
    for line in _run("mutmut", "results", "--all=true").stdout.splitlines():
        name, _, status = line.strip().partition(": ")
        killed = status in ("killed", "timeout")
        yield Mutant(name.split(".")[2], killed, "" if killed else _run("mutmut", "show", name).stdout)


def _constant_mutants(module: str) -> Iterator[Mutant]:
    path = COPY / PLANNING / f"{module}.py"
    source = path.read_text()
    tree = ast.parse(source)
    for statement in (each for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign)):
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and isinstance(original := node.value, int | float):
                node.value = 2 * original or 1
                path.write_text(ast.unparse(tree))
                killed = _run("pytest", "-x", "tests", check=False).returncode != 0
                yield Mutant(module, killed, f"# {module}: {ast.unparse(statement)}: survived\n")
                node.value = original
    path.write_text(source)


def main() -> None:
    _copy_project()
    _run("pytest", "tests")
    mutants = [*_function_mutants(), *(mutant for module in MODULES for mutant in _constant_mutants(module))]
    print(*(mutant.description for mutant in mutants if not mutant.killed), sep="\n")
    print("| Module | Mutants | Killed | Share |\n|---|---|---|---|")
    for name in (*MODULES, "All"):
        killed = [mutant.killed for mutant in mutants if name in (mutant.module, "All")]
        print(f"| {name} | {len(killed)} | {sum(killed)} | {sum(killed) / len(killed):.1%} |")
    if sum(mutant.killed for mutant in mutants) < TARGET * len(mutants):
        sys.exit(f"Fewer than {TARGET:.0%} of the mutants were killed.")


if __name__ == "__main__":
    main()
