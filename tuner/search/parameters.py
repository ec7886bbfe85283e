"""A space's knobs as Optuna's parameters."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tuner.core.records import Knobs, Value
from tuner.describe.space import Space


def suggest(trial: optuna.Trial, space: Space) -> dict[str, Value]:
    """A knob with ordered values is an integer, its place among them, so that a sampler sees which are neighbours."""

    def choose(knob: str, values: Sequence[Value]) -> Value:
        if is_ordered(values):
            return values[trial.suggest_int(knob, 0, len(values) - 1)]
        return cast(Value, trial.suggest_categorical(knob, values))

    return _point(space, choose)


def distribution(values: Sequence[Value]) -> BaseDistribution:
    """As `suggest` asks for it."""
    return IntDistribution(0, len(values) - 1) if is_ordered(values) else CategoricalDistribution(values)


def draw(space: Space, rng: random.Random) -> dict[str, Value]:
    return _point(space, lambda _, values: rng.choice(values))


def every(space: Space) -> Iterator[dict[str, Value]]:
    for speculation, knobs in space.active.items():
        for values in itertools.product(*(space.values[knob] for knob in knobs)):
            yield {"speculation": speculation} | dict(zip(knobs, values, strict=True))


def parameters(candidate: Knobs, space: Space) -> dict[str, Value]:
    """What `suggest` must be given to return this candidate."""
    return {
        knob: space.values[knob].index(value) if is_ordered(space.values[knob]) else value
        for knob, value in candidate.items()
    }


def is_ordered(values: Sequence[Value]) -> bool:
    return not any(isinstance(value, str | bool) for value in values)


def _point(space: Space, choose: Callable[[str, Sequence[Value]], Value]) -> dict[str, Value]:
    speculation = choose("speculation", space.values["speculation"])
    return {"speculation": speculation} | {knob: choose(knob, space.values[knob]) for knob in space.active[speculation]}
