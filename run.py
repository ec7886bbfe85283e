"""Runs tuner, or its tests, from a checkout on a machine that has only Python.

    python3 run.py demo          any tuner command
    python3 run.py test          the tests; further arguments go to pytest
    python3 run.py test-engine   builds llama.cpp v1.0, without which the tests on it are skipped
    python3 run.py lint          ruff, mypy and the rule that imports point down
    python3 run.py reference     writes docs/reference.md from the code

The first call makes .venv and installs into it.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENV = ROOT / ".venv"
BIN = ENV / ("Scripts" if os.name == "nt" else "bin")


def install(extras: str) -> None:
    wanted = (ROOT / "pyproject.toml").read_bytes()
    stamp = ENV / f"installed{extras}"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print("Installing into .venv, once.", file=sys.stderr)
    venv.create(ENV, with_pip=True)
    subprocess.run(
        [BIN / "python", "-m", "pip", "install", "-q", "--no-compile", "-e", f"{ROOT}{extras}"],
        check=True,
        stdout=sys.stderr,
    )
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what an older Python meets first
        sys.exit("tuner needs Python 3.11 or newer.")
    if arguments[:1] == ["test"]:
        # Many tests wait for a server, so three at a time suit two cores. The long ones are collected first.
        extras, folder, commands = (
            "[dev]",
            ROOT,
            [["pytest", "-n", "3", "--dist", "loadgroup", "--no-loadscope-reorder", *arguments[1:]]],
        )
    elif arguments[:1] == ["test-engine"]:
        extras, folder, commands = "[dev]", ROOT, [["python", "-m", "tests.support.engine_v1"]]
    elif arguments[:1] == ["reference"]:
        extras, folder, commands = "[dev]", ROOT, [["python", "-m", "docs.reference"]]
    elif arguments[:1] == ["lint"]:
        extras, folder, commands = (
            "[dev]",
            ROOT,
            [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
        )
    else:
        extras, folder, commands = "", Path.cwd(), [["tuner", *arguments]]
    install(extras)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # every tuner that a test starts would compile it all again
    for program, *rest in commands:
        child = subprocess.Popen([BIN / program, *rest], cwd=folder)
        try:
            child.wait()
        except KeyboardInterrupt:  # it had the Ctrl-C too, and is stopping its server
            child.wait()
        if child.returncode:
            return child.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
