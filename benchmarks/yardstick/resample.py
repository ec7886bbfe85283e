"""Short confirmations dealt from a sweep, and judged by the replies that they were not dealt."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from benchmarks.yardstick.sweep import Sweep
from tuner.core.history import Launch
from tuner.core.records import Config, Task
from tuner.core.statistics import Interval
from tuner.prove.counting import RoundCounter
from tuner.prove.estimate import Estimates
from tuner.prove.figures import paired_ratios
from tuner.prove.goal import WORTHWHILE_GAIN, Goal

Arms = Mapping[Config, Sequence[Launch]]


@dataclass(frozen=True)
class Shape:
    rounds: int
    requests: int  # in a round
    counted: int  # tasks
    further_rounds: int = 2  # while the verdict is open


@dataclass(frozen=True)
class Dealt:
    half_width: float
    holds_the_truth: bool
    claims_an_equal: bool
    finds_a_gain: bool


def deal(sweep: Sweep, arms: Arms, counted: Sequence[Launch], shape: Shape, rng: Random) -> Dealt:
    """Of two arms, the first being the user's. The other's times are rescaled for it to be equal, or 5% quicker."""
    own, other = arms
    shared = sorted({one.round for one in arms[own]} & {one.round for one in arms[other]})
    drawn = {round: rng.random() for round in rng.sample(shared, shape.rounds + shape.further_rounds)}
    parts = {config: [_split(one, drawn.get(one.round), shape) for one in arms[config]] for config in arms}
    truth = statistics.geometric_mean(paired_ratios(*([rest for _, rest in parts[it]] for it in (other, own))))
    by_round = {config: {part.round: part for part, _ in parts[config]} for config in arms}
    timed = {config: [by_round[config][round] for round in drawn] for config in arms}
    counts = []
    if shape.counted:
        model = sweep.problem([timed[config][place] for place in range(3) for config in arms]).model
        tasks = _some(sweep, counted, shape.counted, rng)
        counts = RoundCounter(sweep.harness.runner, model, tasks, sweep.prompts.workload.mix).counts(timed, counted)
        assert counts
    looks = [
        Estimates({config.id: launches[:rounds] for config, launches in timed.items()}, counts)
        for rounds in range(shape.rounds, len(drawn) + 1)
    ]
    quoted = looks[0].gain(other.id, own.id)
    strict = [Goal().gains(look, [other], own)[other] for look in looks]
    return Dealt(
        quoted.high / quoted.value - 1,
        quoted.low <= truth <= quoted.high,
        *(_is_claimed(strict, gain / truth) for gain in (1, WORTHWHILE_GAIN)),
    )


def _split(launch: Launch, where: float | None, shape: Shape) -> tuple[Launch, Launch]:
    """The requests that a study is dealt, and the rest. `where` draws the same ones for each config."""
    names = sorted(one.request_id for one in launch.samples if one.timed)
    dealt = Random(where).sample(names, shape.requests) if where else []
    part, rest = ([one for one in launch.samples if (one.request_id in dealt) == side] for side in (True, False))
    return replace(launch, samples=tuple(part)), replace(launch, samples=tuple(rest))


def _some(sweep: Sweep, counted: Sequence[Launch], count: int, rng: Random) -> list[Task]:
    """Whole sets of the workload's kinds."""
    mix, written = sweep.prompts.workload.mix, {one.request_id for one in counted[0].samples}
    tasks = [task for task in sweep.counted_tasks if task[0].id in written]
    return [task for at in rng.sample(range(len(tasks) // mix), count // mix) for task in tasks[at * mix :][:mix]]


def _is_claimed(looks: Sequence[Interval], factor: float) -> bool:
    for look in looks:
        gain = Interval(factor * look.value, factor * look.low, factor * look.high)
        if Goal.better(gain) or not Goal.may_be_better(gain):
            break
    return Goal.better(gain)
