"""A space's knobs as Optuna's parameters. One with ordered values is its place among them, so neighbours show."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tuner.core.records import Knobs, Value
from tuner.describe.space import Space
from tuner.search.space import Point

optuna.logging.set_verbosity(optuna.logging.CRITICAL)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def suggest(trial: optuna.Trial, space: Space, knobs: Iterable[str]) -> Point:
    point: Point = {}
    for knob in knobs:
        values = space.values[knob]
        if is_ordered(values):
            point[knob] = values[trial.suggest_int(knob, 0, len(values) - 1)]
        else:
            point[knob] = cast(Value, trial.suggest_categorical(knob, values))
    return point


def finished(point: Knobs, space: Space, values: Sequence[float], **more: Any) -> optuna.trial.FrozenTrial:
    """A trial that Optuna did not ask for, to be added to one of its studies."""
    parameters: dict[str, Any] = {}
    distributions: dict[str, BaseDistribution] = {}
    for knob, value in point.items():
        choices = space.values[knob]
        if is_ordered(choices):
            parameters[knob], distributions[knob] = choices.index(value), IntDistribution(0, len(choices) - 1)
        else:
            parameters[knob], distributions[knob] = value, CategoricalDistribution(choices)
    return optuna.trial.create_trial(params=parameters, distributions=distributions, values=values, **more)


def is_ordered(values: Sequence[Value]) -> bool:
    return not any(isinstance(value, str | bool) for value in values)
