"""How good a search was, by measurements that it never saw."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from benchmarks.search.splits import Speeds, Split, sound
from benchmarks.search.strategies import Trace
from tuner.core.history import Launch
from tuner.core.records import Outcome
from tuner.core.statistics import Interval, mean_ratio

SETTLED = 0.98  # of the best speed on the searched prompts


@dataclass(frozen=True)
class Case:
    """One seed's search, with the split that judges it."""

    split: Split
    trace: Trace

    @cached_property
    def _eligible(self) -> list[Launch]:
        return list(filter(self.trace.goal.holds, sound(self.split.whole)))

    def gain(self, seconds: float) -> float:
        """The pick's speed over no speculation."""
        pick = self.trace.pick(seconds)
        return self.split.scored.get(pick.config.key) or 1 if pick else 1

    @cached_property
    def reference_gain(self) -> float:
        """The best on one half of the held-out replies, measured on the other, so that its luck does not count."""
        reference = max(self._eligible, key=lambda launch: self.split.chosen[launch.config.key])
        return self.split.scored[reference.config.key] or 1

    def share(self, seconds: float) -> float:
        return self.gain(seconds) / self.reference_gain

    @property
    def settled_s(self) -> float:
        """When the pick came within 2% of the best that a whole sweep would measure on the searched prompts."""
        seen = self.split.seen
        best = max(seen[launch.config.key] for launch in self._eligible)
        picks = ((end_s, self.trace.pick(end_s)) for end_s in self.trace.ends_s)
        return next((end_s for end_s, pick in picks if pick and seen[pick.config.key] >= SETTLED * best), math.inf)

    def hypervolume(self, seconds: float) -> float:
        return self._area(_front(self.trace.ranked(seconds)))

    @property
    def sweep_hypervolume(self) -> float:
        ranked = sorted(sound(self.split.whole), key=lambda launch: -self.split.chosen[launch.config.key])
        return self._area(_front(ranked))

    @property
    def launches(self) -> list[Outcome]:
        return [trial.outcome for trial in self.trace.trials if trial.launch]

    @property
    def context_share(self) -> float:
        """The largest context that it ran, of the largest that the sweep ran; of the cache type where that is least."""
        ours, swept = _largest(self.trace.ranked(math.inf)), _largest(sound(self.split.whole))
        return min(ours.get(kv_type, 0) / tokens for kv_type, tokens in swept.items())

    def _area(self, front: Sequence[Launch]) -> float:
        return area(front, self.split.scored, min(launch.context_tokens for launch in sound(self.split.whole)))


def area(launches: Iterable[Launch], speeds: Speeds, least_context: int) -> float:
    """Under speed and context, from the unspeculated speed and the smallest context."""
    total, reached = 0.0, 1.0
    for launch in sorted(launches, key=lambda one: -one.context_tokens):
        speed = max(speeds.get(launch.config.key, 0), reached)
        total += (speed - reached) * (launch.context_tokens - least_context)
        reached = speed
    return total


def over_seeds(cases: Sequence[Case], ratios: Sequence[float]) -> Interval:
    """Seeds that searched the same prompts are not independent, so each searched block counts once."""
    by_block = len({case.split.block for case in cases}) > 1
    groups = defaultdict(list)
    for case, ratio in zip(cases, ratios, strict=True):
        groups[case.split.block if by_block else id(case.split)].append(ratio)
    return mean_ratio([statistics.geometric_mean(group) for group in groups.values()])


def _front(ranked: Sequence[Launch]) -> list[Launch]:
    """One config for each gain in context, so that launching more does not buy more draws of luck."""
    front: list[Launch] = []
    for launch in ranked:
        if not front or launch.context_tokens > front[-1].context_tokens:
            front.append(launch)
    return front


def _largest(launches: Iterable[Launch]) -> dict[object, int]:
    ordered = sorted(launches, key=lambda launch: launch.context_tokens)
    return {launch.config.knobs["kv_type"]: launch.context_tokens for launch in ordered}
