"""The search that users run, on a replay, under each sampler."""

import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from benchmarks.search.splits import Split, sound
from tuner.core.history import Launch, Trial
from tuner.prove.goal import Goal
from tuner.search.problem import Problem
from tuner.search.trials import Trials
from tuner.setup.replay import replayed
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.optimize import optimize

FIFTH = 0.2
SAMPLERS = ("guided", "tpe", "random")


@dataclass(frozen=True)
class Trace:
    setup: Setup
    split: Split
    trials: list[Trial]

    @cached_property
    def ends_s(self) -> list[float]:
        return list(accumulate(trial.seconds for trial in self.trials))

    @cached_property
    def goal(self) -> Goal:
        return self._problem(1).goal

    def ranked(self, seconds: float) -> list[Launch]:
        """Before its first trial has ended, a search is left with that trial's config: the user's own."""
        count = max(sum(end_s <= seconds for end_s in self.ends_s), 1)
        if count not in self._ranked:
            if self.setup.settings.sampler == "guided":
                self._ranked[count] = self._problem(count).ranked
            else:  # by measurement alone, as a tuner without models must
                launches = Trials(self.setup.baseline.config, self.trials[:count]).sound
                self._ranked[count] = sorted(launches, key=lambda launch: -self.split.seen[launch.config.key])
        return self._ranked[count]

    def pick(self, seconds: float) -> Launch | None:
        return next(filter(self.goal.holds, self.ranked(seconds)), None)

    @cached_property
    def _ranked(self) -> dict[int, list[Launch]]:
        return {}

    def _problem(self, count: int) -> Problem:
        first = self.trials[0]
        trials = Trials(self.setup.baseline.config, self.trials[:count], {first.run_id: first.launch})
        return self.setup.problem(self.setup.fit(self.split.whole.header.limit_mib), trials)


class _SearchedError(Exception):
    pass


def run(sampler: str, split: Split, seed: int) -> Trace:
    setup, testbed = replayed(split.recording, Settings(sampler=sampler, seed=seed, budget="24h"))
    with tempfile.TemporaryDirectory() as folder, closing(Store(str(Path(folder) / "tuner.db"))) as store:

        def trace(*, traces: bool) -> Trace:
            return Trace(setup, split, store.trials(store.study(setup.name), traces=traces))

        def watch(progress) -> None:
            """A baseline would go on to the end of the space, but no score changes after its last pick."""
            is_late = sampler != "guided" and progress.trials and testbed.now() >= FIFTH * split.sweep_s
            if progress.stage == "confirm" or (is_late and _has_its_last_pick(trace(traces=False))):
                raise _SearchedError

        with suppress(_SearchedError):
            optimize(setup, testbed, store, watch)
        return trace(traces=True)


def _has_its_last_pick(trace: Trace) -> bool:
    pick, seen = trace.pick(trace.ends_s[-1]), trace.split.seen
    eligible = filter(trace.goal.holds, sound(trace.split.whole))
    return bool(pick) and seen[pick.config.key] >= max(seen[one.config.key] for one in eligible)
