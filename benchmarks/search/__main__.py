"""The search's targets on a recording: python -m benchmarks.search RECORDING [--plot FILE.svg]"""

import argparse
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.search.accuracy import ngram_errors, worst_memory_errors
from benchmarks.search.plot import gap_plot
from benchmarks.search.scores import Case, over_seeds
from benchmarks.search.splits import Split, splits
from benchmarks.search.strategies import FIFTH, SAMPLERS, run
from tuner.core.errors import BadInput, TunerError
from tuner.core.records import Outcome
from tuner.setup.recording import Recording, read_recording

COLUMNS = (
    *("Gap at 1/5 of TPE's time", "Gap at 1/5 of the sweep", "Gap at the end", "Stopped after"),
    *("Hypervolume at 1/5", "Out of memory", "Context"),
)


def cases_of(sampler: str, all_splits: Sequence[Split], seeds: int) -> list[Case]:
    count = len(all_splits)
    chosen = (all_splits[seed * count // seeds if seeds < count else seed % count] for seed in range(seeds))
    return [Case(split, run(sampler, split, seed)) for seed, split in enumerate(chosen)]


def gap(cases: Sequence[Case], seconds: float) -> str:
    share = over_seeds(cases, [case.share(seconds) for case in cases])
    return f"{1 - share.value:.1%} ({1 - share.high:.1%} to {1 - share.low:.1%})"


def hypervolume_share(cases: Sequence[Case]) -> float | None:
    swept = sum(case.sweep_hypervolume for case in cases)
    return sum(case.hypervolume(FIFTH * case.split.sweep_s) for case in cases) / swept if swept else None


def oom_share(cases: Sequence[Case]) -> float:
    outcomes = [outcome for case in cases for outcome in case.launches]
    return outcomes.count(Outcome.OUT_OF_MEMORY) / len(outcomes)


def row(name: str, cases: Sequence[Case], budget_s: float, sweep_s: float) -> list[str]:
    volume = hypervolume_share(cases)
    return [
        name,
        *(gap(cases, seconds) for seconds in (budget_s, FIFTH * sweep_s, math.inf)),
        f"{statistics.fmean(case.trace.ends_s[-1] for case in cases):.0f} s",
        "none to have" if volume is None else f"{volume:.0%}",
        f"{oom_share(cases):.1%}",
        f"{min(case.context_share for case in cases):.0%}",
    ]


def targets(recording: Recording, found: dict[str, list[Case]], budget_s: float, seeds: int) -> Iterator[list[str]]:
    def line(measure: str, target: str, result: str, is_met: bool | None) -> list[str]:
        if is_met is None:
            return [measure, target, "not measurable on this recording", ""]
        return [measure, target, result, "met" if is_met else "**missed**"]

    guided = found["guided"]
    share = over_seeds(guided, [case.share(budget_s) for case in guided]).value
    yield line(f"The pick after {budget_s:.0f} s", "gap within 3%", gap(guided, budget_s), share >= 0.97)
    ours, theirs = hypervolume_share(guided), hypervolume_share(found["random"])
    shown = "" if ours is None else f"{ours:.0%}; random {theirs:.0%}"
    yield line("Hypervolume at 1/5 of the sweep's cost", "90%", shown, None if ours is None else ours >= 0.9)
    errors = ngram_errors(recording, seeds)
    median = statistics.median(errors or [math.inf])
    shown = f"median {median:.1%}, worst {max(errors, default=math.inf):.1%}"
    yield line("N-gram speed on its own text", "median within 2%", shown, median <= 0.02 if errors else None)
    worst = worst_memory_errors(recording, guided[0].trace.setup, seeds)
    shown = f"worst {max(worst, default=0):.1%} over {len(worst)} choices of three"
    yield line("Peak memory after three launches", "worst within 3%", shown, max(worst) <= 0.03 if worst else None)
    lost, context = oom_share(guided), min(case.context_share for case in guided)
    shown = f"{lost:.1%}, with {context:.0%} of the largest context recorded"
    has_ooms = any(launch.outcome == Outcome.OUT_OF_MEMORY for launch in recording.launches)
    yield line("Launches lost to OOM", "5%, with 90%", shown, (lost <= 0.05 and context >= 0.9) if has_ooms else None)


def print_table(columns: Sequence[str], rows: Iterator[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


def report(options: argparse.Namespace) -> None:
    recording = read_recording(options.recording.expanduser())
    kept = [one for one in recording.launches if one.context_tokens <= options.max_context]
    recording = replace(recording, launches=tuple(kept))
    all_splits = splits(recording, rotate=not options.as_recorded)
    if not all_splits:
        raise BadInput("The recording holds out too few tasks.", "Record with --held-out at twice --tasks or more.")
    seeds, card = options.seeds, recording.header.card.name
    found = {name: cases_of(name, all_splits, seeds) for name in SAMPLERS}
    settled_s = statistics.median(case.settled_s for case in found["tpe"])
    sweep_s, budget_s = statistics.fmean(split.sweep_s for split in all_splits), FIFTH * settled_s
    reference = statistics.geometric_mean(case.reference_gain for case in found["guided"])
    print(f"{len(recording.launches)} launches on {card}; {seeds} seeds over {len(all_splits)} splits of the prompts.")
    print(f"The sweep costs {sweep_s:.0f} s and TPE settles in {settled_s:.0f} s.")
    print(f"The reference is {reference:.2f}× no speculation. A negative gap is a pick that scored above it.")
    print_table(("Measure", "Target", "Result", ""), targets(recording, found, budget_s, seeds))
    print_table(("Sampler", *COLUMNS), (row(name, cases, budget_s, sweep_s) for name, cases in found.items()))
    if options.plot:
        times = [sweep_s * step / 200 for step in range(201)]
        curves = {
            name: [(at, 100 - 100 * statistics.geometric_mean(case.share(at) for case in cases)) for at in times]
            for name, cases in found.items()
        }
        title = f"Gap to the reference on held-out replies: {card}, mean of {seeds} seeds"
        options.plot.write_text(gap_plot(title, curves, budget_s), encoding="utf-8")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--seeds", type=int, default=30, choices=range(1, 1001), metavar="N")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    parser.add_argument("--max-context", type=int, default=math.inf, help="leave out launches that loaded with more")
    parser.add_argument("--as-recorded", action="store_true", help="search only the tasks that each launch began with")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, TUNER_HOME=home):  # for the logs
        try:
            report(options)
        except TunerError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
