"""The product's search loop on a replay, under each sampler and with each of the guided one's mechanisms off."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import optuna

from benchmarks.search.splits import Split, sound
from tuner.core.history import Launch, Study, Trial
from tuner.measure.runner import Runner
from tuner.predict.fit import Fit
from tuner.search.forecast import Forecast
from tuner.search.guide import Guide
from tuner.search.guided import GuidedSampler
from tuner.search.loop import EXHAUSTED, Search
from tuner.search.state import SearchState, knob_key
from tuner.search.trials import Trials
from tuner.setup.replay import replayed
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup

FIFTH = 0.2


@dataclass(frozen=True)
class Step:
    """Where a search stood when a trial had ended."""

    seconds: float
    trial: Trial
    pick: Launch | None
    ranked: list[Launch]


@dataclass
class Trace:
    state: SearchState
    steps: list[Step] = field(default_factory=list)
    drew_at_random: bool = False

    def at(self, seconds: float) -> Step:
        """Before its first trial has ended, a search is left with that trial's config: the user's own."""
        return [self.steps[0], *(step for step in self.steps if step.seconds <= seconds)][-1]


class MeasuredState(SearchState):
    """Ranks by measurement alone, as a tuner without models must."""

    def __init__(self, *arguments):
        self._speedups = {}
        super().__init__(*arguments)

    def speedup(self, launch):
        if id(launch) not in self._speedups:
            self._speedups[id(launch)] = super().speedup(launch)
        return self._speedups[id(launch)]

    def ranked(self):
        return sorted(self.sound, key=lambda launch: -(self.speedup(launch) or 0))


class UnshrunkState(MeasuredState):
    @property
    def forecast(self) -> Forecast | None:
        if forecast := SearchState.forecast.__get__(self):
            forecast.judged = forecast.measured
        return forecast


def blind_fit(setup, limit_mib):
    """Knows only what has run out of memory, as the baselines' check would without the memory model."""
    fit = setup.fit(limit_mib)
    fit._is_known = lambda config: False
    return fit


def _without(rule: str) -> type[Guide]:
    return type("Ablated", (Guide,), {rule: lambda *_: ()})


class FixedUbatchGuide(Guide):
    def __init__(self, state):
        super().__init__(state)
        self._candidates.with_quick_ubatch = lambda point: point


@dataclass(frozen=True)
class Strategy:
    sampler: str = "guided"
    state: type[SearchState] = SearchState
    guide: type[Guide] = Guide
    fit: Callable[[Setup, float], Fit] = Setup.fit


STRATEGIES = {"guided": Strategy(), "tpe": Strategy("tpe", MeasuredState), "random": Strategy("random", MeasuredState)}
ABLATIONS = {
    "shrinkage towards the model": Strategy(state=UnshrunkState),
    "the predicted best": Strategy(guide=_without("predicted_best")),
    "the deep draft": Strategy(guide=_without("deep_draft")),
    "a drafter's second depth": Strategy(guide=_without("second_depth")),
    "the short and long n-gram draft": Strategy(guide=_without("calibrating_ngram")),
    "ubatch in the same launch": Strategy(guide=FixedUbatchGuide),
    "the trade-offs": Strategy(guide=_without("trade_off")),
    "the fall-back on TPE": Strategy(guide=_without("unmodelled")),
    "the memory model": Strategy(fit=blind_fit),
}


class _UnstoredTrials(Trials):
    def _record(self, trial):
        pass


def run(strategy: Strategy, split: Split, seed: int, logs: Path) -> Trace:
    setup, testbed = replayed(split.recording, Settings(sampler=strategy.sampler, seed=seed))
    state = strategy.state(setup, strategy.fit(setup, testbed.limit_mib))
    trace = Trace(state, drew_at_random=strategy.sampler != "guided")

    class Watched(GuidedSampler):
        def sample_independent(self, *arguments):
            trace.drew_at_random = True
            return super().sample_independent(*arguments)

    class Benchmarked(Search):
        def _new_sampler(self, seed):
            return Watched(state, seed, strategy.guide) if strategy.sampler == "guided" else super()._new_sampler(seed)

        def _limit(self):
            is_over = strategy.sampler != "guided" and _has_its_last_pick(trace, split)
            is_swept = not any(map(self._is_worth_a_launch, setup.replay.configs))
            return EXHAUSTED if is_over or is_swept else super()._limit()

    def on_trial(trial: Trial) -> None:
        trace.steps.append(Step(testbed.now(), trial, state.best(), state.ranked()))

    runner = Runner(testbed, logs, lambda _: None, setup.workload.warmup[0])
    trials = _UnstoredTrials(state, runner, None, Study(0, setup.name, {}, None, 0), 0, on_trial)
    search = Benchmarked(trials, testbed.now, math.inf, None)
    search.begin()
    search.propose_in(optuna.storages.InMemoryStorage())
    return trace


def _has_its_last_pick(trace: Trace, split: Split) -> bool:
    """A baseline would go on to the end of the space, but nothing that is scored can change after this."""
    last = trace.steps[-1]
    if not last.pick or last.seconds < FIFTH * split.sweep_s:
        return False
    eligible = filter(trace.state.requirements.met_by, sound(split.whole))
    return split.seen[knob_key(last.pick.config)] >= max(split.seen[knob_key(one.config)] for one in eligible)
