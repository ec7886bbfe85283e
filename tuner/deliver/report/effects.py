"""What the search's trials say of each knob. These figures are the search's own, and are never quoted as results."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.records import Knobs, Outcome, Value
from tuner.describe.dialect import shared_knobs
from tuner.prove.figures import speedup
from tuner.study.result import Result

RIDGE = 0.05  # a twentieth of a trial: enough to split an effect evenly among knobs that only ever moved together
MAX_TRIALS = 2000  # more would change no figure that is shown, and each costs a comparison of its prompts
DRAFT_LENGTHS = ("draft_max", "ngram_draft_max")


@dataclass(frozen=True)
class TrialSpeed:
    knobs: Knobs
    speedup: float  # over the reference, on the prompts that both answered


@dataclass(frozen=True)
class SearchSpeeds:
    reference: str  # in words
    tried: tuple[TrialSpeed, ...]
    stride: int  # one trial in this many is among them


@dataclass(frozen=True)
class Effect:
    knob: str
    speculation: str  # the type that the knob belongs to, if any
    best: Value
    worst: Value
    ratio: float
    trials: int


def searched(result: Result) -> SearchSpeeds:
    """The trials on the study's latest build, those that were stopped early as too slow included.

    Machines drift, so a trial is compared only with a reference that was timed in the same run.
    """
    trials = [
        (trial.run_id, launch)
        for trial in result.trials
        if (launch := trial.launch) and launch.engine == result.run.engine
        if trial.outcome in (Outcome.OK, Outcome.BEATEN)
    ]
    own_argv = result.run.info.baseline_argv
    has_own = any(launch.config.id == own_argv for _, launch in trials)
    argv = own_argv if has_own or not trials else trials[0][1].config.id
    references = {run_id: launch for run_id, launch in trials if launch.config.id == argv} | dict(result.baselines)
    pairs = [(launch, references[run_id]) for run_id, launch in trials if run_id in references]
    stride = max(math.ceil(len(pairs) / MAX_TRIALS), 1)
    gains = ((launch, speedup(launch, reference)) for launch, reference in pairs[::stride])
    tried = tuple(TrialSpeed(launch.config.knobs, gain) for launch, gain in gains if gain)
    return SearchSpeeds("your config" if has_own else "the first config that ran", tried, stride)


def by_draft_length(tried: Sequence[TrialSpeed]) -> dict[str, dict[int, list[float]]]:
    """For each type of speculation, the speed-ups at each draft length. A chain goes by its model drafter's length."""
    curves: dict[str, dict[int, list[float]]] = {}
    for one in tried:
        if length := next((int(one.knobs[knob]) for knob in DRAFT_LENGTHS if knob in one.knobs), None):
            curves.setdefault(str(one.knobs["speculation"]), {}).setdefault(length, []).append(one.speedup)
    return {name: dict(sorted(curve.items())) for name, curve in curves.items()}


def effects(tried: Sequence[TrialSpeed]) -> list[Effect]:
    """One additive model of log speed, with a term for each value of each knob; the largest effect first.

    Context is left out: it is solved from the other knobs, so it would take their credit. So is an effect that the
    fastest trial contradicts. Types of speculation go by their fastest trials, since poor drafts say little of a type.
    """
    of_types = {name for name, knob in shared_knobs().items() if knob.calibrate}
    groups: dict[tuple[str, str], dict[Value, list[int]]] = {}
    for index, one in enumerate(tried):
        for knob, value in one.knobs.items():
            scope = str(one.knobs["speculation"]) if knob in of_types else ""
            groups.setdefault((knob, scope), {}).setdefault(value, []).append(index)
    groups = {key: values for key, values in groups.items() if len(values) > 1 and key[0] != "context"}
    if not groups:
        return []
    columns = []
    for values in groups.values():
        in_scope = np.concatenate(list(values.values()))
        for rows in values.values():
            # Centred within its scope, a type's own knob cannot stand in for the type.
            column = np.zeros(len(tried))
            column[rows] = 1
            column[in_scope] -= len(rows) / len(in_scope)
            columns.append(column)
    design = np.array(columns)
    logs = [math.log(one.speedup) for one in tried]
    centred = np.array(logs) - statistics.fmean(logs)
    terms = iter(np.linalg.solve(design @ design.T + RIDGE * np.eye(len(columns)), design @ centred).tolist())
    found = []
    for (knob, scope), values in groups.items():
        term = {value: next(terms) for value in values}
        fastest = {value: max(logs[index] for index in rows) for value, rows in values.items()}
        score = fastest if knob == "speculation" else term
        worst, *_, best = sorted(score, key=score.__getitem__)
        if worst != max(fastest, key=fastest.__getitem__):
            ratio = math.exp(score[best] - score[worst])
            found.append(Effect(knob, scope, best, worst, ratio, sum(map(len, values.values()))))
    return sorted(found, key=lambda effect: -effect.ratio)
