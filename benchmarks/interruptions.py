"""Interrupts real studies at 100 seeded moments, and checks that nothing is lost and nothing is left.

    python -m benchmarks.interruptions

Each study is one `tuner optimize` command, run again after each signal and at last left to finish.
"""

import argparse
import inspect
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests import conftest
from tests.support.cli import TUNER, servers_of, write_prompts
from tuner.core.history import Trial
from tuner.core.records import Outcome
from tuner.store.store import Store

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
# For each study, in this order: how many moments, and the longest delay in seconds after the stage has begun.
STAGES = {
    "start-up": (2, 3.0),
    "database creation": (2, 0.05),
    "first trial": (2, 4.0),
    "later trials": (4, 4.0),
    "database write": (4, 0.01),
    "confirmation": (4, 4.0),
    "proofs": (2, 1.5),
}
FIRST_WORDS = {
    "first trial": "Study ",
    "later trials": "Trial ",
    "database write": "Study ",
    "confirmation": "Confirming ",
    "proofs": "Soaking",
}
STOP_TIMEOUT_S = 60
KEEPER_TIMEOUT_S = 5


@dataclass(frozen=True)
class Moment:
    stage: str
    delay_s: float
    signal: signal.Signals


def moments(seed: int) -> list[Moment]:
    rng = Random(seed)
    return [
        Moment(stage, rng.uniform(0, longest_s), rng.choice(SIGNALS))
        for stage, (count, longest_s) in STAGES.items()
        for _ in range(count)
    ]


class Interrupted:
    """One command and its home. `model` is a path that only its servers have among their arguments."""

    def __init__(self, arguments: Sequence[object], home: Path, model: Path) -> None:
        self.trials: list[Trial] = []
        self._command = [*TUNER, *map(str, arguments)]
        self._home = home
        self._model = model
        self._output = home / "output.txt"

    def interrupt(self, moment: Moment) -> list[str] | None:
        """What went wrong, or None if the study ended before the moment came."""
        with self._start() as process:
            _wait(lambda: process.poll() is not None or self._has_begun(moment.stage), float("inf"))
            time.sleep(moment.delay_s)
            if process.poll() is not None:
                return self._faults(process, {0}) or None
            os.killpg(process.pid, moment.signal)  # the whole group, as a terminal does
            if not _wait(lambda: process.poll() is not None, STOP_TIMEOUT_S):
                process.kill()
                return [f"It was still running after {STOP_TIMEOUT_S} s:\n{self.said}"]
        # Before its first line a program has no handler, and after its last it has nothing left to stop.
        codes = {130, -moment.signal} if moment.stage == "start-up" else {130}
        codes |= {0, -moment.signal} if self._has_concluded() else set()
        return self._faults(process, {-signal.SIGKILL} if moment.signal == signal.SIGKILL else codes)

    def finish(self) -> list[str]:
        with self._start() as process:
            process.wait()
        return self._faults(process, {0}) + ([] if self._has_concluded() else ["The study has no conclusion."])

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome != Outcome.INTERRUPTED]

    @property
    def said(self) -> str:
        return self._output.read_text(encoding="utf-8", errors="replace")

    def _start(self) -> subprocess.Popen[bytes]:
        self._started_at = time.time()
        with self._output.open("wb") as output:
            return subprocess.Popen(
                self._command,
                env=os.environ | {"TUNER_HOME": str(self._home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _has_begun(self, stage: str) -> bool:
        return FIRST_WORDS.get(stage, "") in self.said and (not stage.startswith("database") or self._is_writing())

    def _is_writing(self) -> bool:
        """SQLite has its journal only within a transaction, or left from a run that was killed in one."""
        try:
            return (self._home / "tuner.db-journal").stat().st_mtime > self._started_at
        except FileNotFoundError:
            return False

    def _faults(self, process: subprocess.Popen[bytes], codes: set[int]) -> list[str]:
        faults = []
        if not _wait(lambda: not servers_of(self._model), KEEPER_TIMEOUT_S * (process.returncode == -signal.SIGKILL)):
            faults.append("A server is left.")
        if process.returncode not in codes or "Traceback" in self.said:
            faults.append(f"It ended with {process.returncode}:\n{self.said}")
        earlier, self.trials = self.trials, self._read(lambda store, study: store.trials(study))
        finished = self.finished
        reported = re.findall(r"^Trial (\d+): (?!.*interrupted)", self.said, re.MULTILINE)
        if self.trials[: len(earlier)] != earlier or len(finished) < max(map(int, reported), default=0):
            faults.append("A finished trial is lost.")
        if len({trial.config for trial in finished}) < len(finished):
            faults.append("A finished trial was run again.")
        crashes = [trial for trial in self.trials[len(earlier) :] if trial.outcome == Outcome.CRASH]
        return faults + [f"A config is blamed: {trial.message}" for trial in crashes]

    def _has_concluded(self) -> bool:
        return any(run.conclusion for run in self._read(Store.runs))

    def _read(self, rows: Callable[..., list]) -> list:
        """From a copy, so that the next run meets the files just as the last one left them."""
        with tempfile.TemporaryDirectory() as folder:
            for file in self._home.glob("tuner.db*"):
                shutil.copy(file, folder)
            with closing(Store(f"{folder}/tuner.db")) as store:
                with store.database.transaction() as connection:
                    assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
                return [row for study in store.studies() for row in rows(store, study)]


def _wait(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.005)
    return True


def one_study(seed: int, stages: Sequence[str], engine: Path, toy: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (model := folder / "model.gguf").symlink_to(toy)
        command = f"{engine} -m {model} -c 512 -np 1 -t 1 --fit off --spec-type draft-mtp --spec-draft-n-max 8"
        arguments = ["optimize", "--gpu", "cpu", "--command", command, "--trials", 6, "--budget", "2m"]
        arguments += ["--workload", write_prompts(folder / "prompts.jsonl", 6, 12), "--seed", seed]

        def new_study() -> Interrupted:
            return Interrupted(arguments, Path(tempfile.mkdtemp(dir=folder)), model)

        study = new_study()
        for moment in (one for one in moments(seed) if one.stage in stages):
            while (faults := study.interrupt(moment)) is None:
                counts["studies finished"] += 1
                study = new_study()
            counts.update([moment.stage, moment.signal.name, *["faults"] * len(faults)])
            where = f"Seed {seed}, {moment.signal.name} {moment.delay_s:.3f} s into {moment.stage}"
            print(f"{where}, {len(study.finished)} finished trials stored: {' '.join(faults) or 'ok'}", flush=True)
        faults = study.finish()
        print(f"Seed {seed}, left to finish: {' '.join(faults) or 'ok'}", flush=True)
        counts.update(["faults"] * len(faults) or ["studies finished"])
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=5, help="of 20 moments each, side by side")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    engine = conftest.paced(inspect.unwrap(conftest.engine_v1)())
    toy = inspect.unwrap(conftest.toys)(inspect.unwrap(conftest.small_gguf)()) / "toy-mtp.gguf"
    seeds = range(options.seed, options.seed + options.studies)
    with ThreadPoolExecutor(options.studies) as pool:
        counts = sum(pool.map(lambda seed: one_study(seed, options.stages, engine, toy), seeds), Counter())
    for what in (*STAGES, *(one.name for one in SIGNALS), "studies finished", "faults"):
        print(f"{what}: {counts[what]}")
    sys.exit(counts["faults"] > 0)


if __name__ == "__main__":
    main()
