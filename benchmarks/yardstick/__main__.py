"""Judges studies by a sweep that they never saw: python -m benchmarks.yardstick STUDY_FILE DATABASE...

The study file has the studies' command, workload and load, and the space to sweep. `--rounds` adds rounds
of that space and of every study's pick, and `--count` adds pinned text. The report uses all that is stored.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from random import Random

from benchmarks.search.__main__ import print_table
from benchmarks.yardstick.resample import Arms, Shape, deal
from benchmarks.yardstick.sweep import YARDSTICK, Sweep
from tuner import api
from tuner.core.history import Launch, Purpose
from tuner.core.statistics import Interval
from tuner.prove.figures import paired
from tuner.setup.progress import label
from tuner.setup.sizing import Sizing
from tuner.study.harness import harnessed


def shown(gain: Interval | None) -> str:
    return f"{gain.value:.3f}× ({gain.low:.3f}–{gain.high:.3f})" if gain else ""


def sweep_rows(arms: Arms, results: Sequence[api.Result]) -> Iterator[list[str]]:
    """The best is the quickest of all, so its luck counts against every pick."""
    own, *_ = arms
    gains = {config: paired(launches, arms[own]) for config, launches in arms.items()}
    best = max(arms, key=lambda config: gains[config].value)
    for config in sorted(arms, key=lambda config: -gains[config].value):
        picks = [one for one in results if one.chosen().config.key == config.key]
        quotes = (f"{one.study.name} {shown(one.chosen().speedup)}" for one in picks)
        replies = sum(len(launch.counted) for launch in arms[config])
        of_best = paired(arms[config], arms[best])
        yield [label(config.knobs, own.knobs), str(replies), shown(gains[config]), shown(of_best), "; ".join(quotes)]


def rate_rows(sweep: Sweep, arms: Arms, shapes: Sequence[Shape], studies: int) -> Iterator[list[str]]:
    counted, rng = sweep.launches(Purpose.COUNT), Random(0)
    speculation = sweep.problem().model.speculation
    drafters = {speculation(launch.config.knobs) for launch in counted}
    drafting = [config for config in arms if speculation(config.knobs) in drafters]
    plain = next(config for config in arms if config.knobs["speculation"] == "none")
    for shape in shapes:
        for name in ("Two drafts", "No speculation and a draft"):
            pairs = (
                rng.sample(drafting, 2) if name == "Two drafts" else [plain, rng.choice(drafting)]
                for _ in range(studies)
            )
            dealt = [deal(sweep, {one: arms[one] for one in pair}, counted, shape, rng) for pair in pairs]
            widths, *rates = zip(*map(astuple, dealt), strict=True)
            figures = (statistics.median(widths), *map(statistics.fmean, rates))
            yield [name, f"{shape.rounds} × {shape.requests}", str(shape.counted), *(f"{it:.1%}" for it in figures)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study_file")
    parser.add_argument("databases", nargs="+", help="of the studies; one each, so that none learns from another")
    parser.add_argument("--rounds", type=int, default=0)
    parser.add_argument("--also", action="append", default=[], type=json.loads, help="knobs that another tuner picked")
    parser.add_argument("--tasks", type=int, default=6, help="in a round")
    parser.add_argument("--count", type=int, default=0, metavar="TASKS")
    parser.add_argument("--shape", action="append", default=[], metavar="ROUNDS,REQUESTS,COUNTED", help="to resample")
    parser.add_argument("--studies", type=int, default=500, help="that are resampled for a row")
    given = parser.parse_args(arguments)
    server = api.subject(given.study_file)
    results = [one for file in given.databases for one in api.results(file) if one.recommended]
    with harnessed(server, YARDSTICK, lambda it: print(it.message, flush=True), lambda _: False) as harness:
        sweep = Sweep(harness, Sizing(**results[0].study.sizing))
        swept = list({one.key: one for one in (harness.config, *sweep.space())}.values())
        picks = map(harness.setup.baseline.render, (*(one.chosen().config.knobs for one in results), *given.also))
        configs = {one.key: one for one in (*swept, *picks)} | {harness.config.key: harness.config}
        sweep.time(list(configs.values()), given.rounds, given.tasks)
        if given.count:
            sweep.count(swept, given.count)
        by_key: dict[object, list[Launch]] = defaultdict(list, {harness.config.key: []})
        for launch in sweep.launches(Purpose.CONFIRM):
            by_key[launch.config.key].append(launch)
        arms = {launches[0].config: launches for launches in by_key.values()}
        columns = ("Config", "Replies", "Over the baseline", "Over the best", "Picked by, with its quote")
        print_table(columns, sweep_rows(arms, results))
        shapes = [Shape(*map(int, one.split(","))) for one in given.shape]
        columns = ("Pair", "Timed", "Counted", "Half-width", "Holds the truth", "False claims", "5% found")
        print_table(columns, rate_rows(sweep, arms, shapes, given.studies))


if __name__ == "__main__":
    main()
