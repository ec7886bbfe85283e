"""The default sampler. Optuna searches the performance model, where a trial costs milliseconds.

One rule decides: launch the config with the greatest expected improvement, or else one that extends the front.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import optuna

from tuner.core.records import Config, Knobs, Outcome, Value
from tuner.describe.knobs import chain
from tuner.describe.space_file import BALANCED, LARGEST, OWN
from tuner.prove.goal import LOG_MIN_GAIN, Goal
from tuner.search.parameters import finished, suggest
from tuner.search.problem import Problem
from tuner.search.space import Point

# Gains are logarithms of speed-ups.
FRONT_WORTH = 0.06  # a new row of the front comes before any gain that is expected to be smaller
LAST_HOPE = 0.004  # before a search ends with nothing to confirm, a gain that is expected to be this small is tried
FRONT_SLACK = 0.2  # a launch stands for a trade-off that is not this much quicker
UNSHARED = 0.7  # of the doubt about two configs that draft differently
FAILURE_DISCOUNT = 0.3  # of a type's promise, for each of its launches that failed
CALIBRATION_COST = math.log(2)  # the deepest draft that is tried is at most this much slower than the best
FIRST_TRIALS, LATER_TRIALS, KEPT_POINTS = 24, 6, 4  # in one study of the model; later ones go on from the kept points
CHANGE_COST = 0.003  # for each knob that differs from the user's, so that a tie goes to the plainer config
FRONT_SHARE = 1 / 4  # of the trials, while gains are still expected
NEW_CONTEXT = 1.3  # the largest context moves by less with the depth of the draft
MAX_CACHE_TYPES = 3
MIN_COPIED_SHARE = 0.03
# For a config to fit, the last one first.
GIVING_WAY = ("kv_type", "expert_cache", "placement", "split", "context", "shares", "ubatch")


@dataclass(frozen=True)
class Candidate:
    point: Point
    config: Config
    gain: float
    doubt: float
    fits: bool


class Guided:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._kept: dict[Value | None, list[Point]] = {}
        self._top = 0.0  # the best config's gain: a type that is far behind it is searched no further

    def __call__(self, problem: Problem) -> tuple[Config | None, bool]:
        """The most promising config, and whether it promises enough to go on for."""
        goal = problem.goal.within_reach(_cache_types(problem), lambda one: _largest_context(problem, one))
        best = problem.best(goal)
        self._top = problem.predict(best.config).gain if best else 0
        pools = self._pools(problem, goal, best.config.knobs if best else problem.own_knobs)
        new = [one for pool in pools.values() for one in pool if one.fits and problem.trials.is_new(one.config)]
        if best is None and new:  # until something holds, the plainest config that should
            return min(new, key=lambda one: (len(chain(one.point["speculation"])), one.doubt - one.gain)).config, True
        has_rival = best is not None and best.config != problem.trials.own
        surest = max(new, key=lambda one: one.gain - one.doubt, default=None)
        if surest and not has_rival and surest.gain - surest.doubt > 0:  # a search that is cut short then has a gain
            return surest.config, True
        improvement = _improvement(problem, best.config if best else problem.trials.own)
        leader = max(new, key=improvement, default=None)
        is_fronts_turn = has_rival and len(_traded(problem, goal)) < FRONT_SHARE * (len(problem.trials.all) - 1)
        worth = FRONT_WORTH if is_fronts_turn else LOG_MIN_GAIN
        if (leader is None or improvement(leader) < worth) and (row := _trade_off(problem, goal, pools)):
            return row, True
        if leader is None:
            return None, False
        least = LOG_MIN_GAIN if has_rival else LAST_HOPE
        return _calibrating(problem, goal, leader), improvement(leader) >= least

    def _pools(self, problem: Problem, goal: Goal, home: Knobs) -> dict[Value, list[Candidate]]:
        """One small study for the knobs that all types share, and then one for each type's own."""
        space, of_types = problem.space, problem.space.baseline.engine.speculation_knobs
        active = space.choices.active
        home = {**home, "context": space.context_tokens}
        start = space.nearest(home, home["speculation"] if home["speculation"] in active else next(iter(active)))
        shared = [knob for knob in start if knob not in (*of_types, "speculation", "context")]
        frames = self._maximise(problem, goal, None, [start], shared)
        frame = {knob: frames[0].point[knob] for knob in shared}
        pools: dict[Value, list[Candidate]] = {}
        for name in sorted(active, key=lambda name: len(chain(name))):
            parts = {knob: it for part in chain(name) if part in pools for knob, it in pools[part][0].point.items()}
            launched = [one.config.knobs for one in problem.ranked if one.config.knobs["speculation"] == name]
            shared_now = {"context": home["context"]} | frame
            starts = [space.nearest({**knobs, **shared_now}, name) for knobs in (parts, *launched[:2])]
            starts += [space.nearest({**point, **shared_now}, name) for point in self._kept.get(name, ())]
            pools[name] = self._maximise(problem, goal, name, starts, [one for one in active[name] if one in of_types])
        pools = {name: [one for one in pool if not _is_idle_chain(problem, one)] for name, pool in pools.items()}
        pools[start["speculation"]] += frames
        return pools

    def _maximise(
        self, problem: Problem, goal: Goal, name: Value | None, starts: Sequence[Point], knobs: Sequence[str]
    ) -> list[Candidate]:
        """Every point that the search of these knobs came by, the most promising first."""
        choices = problem.space.choices
        seen: dict[frozenset[tuple[str, Value]], Candidate] = {}

        def promise(chosen: Knobs) -> float:
            point = {**starts[0], **chosen}
            if (key := frozenset(point.items())) not in seen:
                seen[key] = _candidate(problem, goal, point)
            return _promise(seen[key])

        count = LATER_TRIALS if name in self._kept else FIRST_TRIALS
        if math.prod(len(choices.values[knob]) for knob in knobs) <= FIRST_TRIALS:
            for values in itertools.product(*(choices.values[knob] for knob in knobs)):
                promise(dict(zip(knobs, values, strict=True)))
        else:
            seed = self._seed + len(problem.trials.all)
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=KEPT_POINTS)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for point in (*starts, *(self._kept.get(None, ()) if name is None else ())):
                chosen = {knob: point[knob] for knob in knobs if knob in point}
                study.add_trial(finished(chosen, choices, [promise(chosen)]))
            if name not in self._kept or max(map(_promise, seen.values())) > self._top - FRONT_SLACK:
                study.optimize(lambda trial: promise(suggest(trial, choices, knobs)), n_trials=count)
            usual = problem.space.config({"speculation": starts[0]["speculation"]}).knobs
            # So few trials leave changes that gain nothing, and pass by values that do. A shared knob needs no replay
            # of the text, so all its values are tried.
            for knob in knobs:
                top = max(seen.values(), key=_promise).point
                for value in problem.space.by_distance(knob, usual.get(knob))[: None if name is None else 1]:
                    promise({**{it: top[it] for it in knobs}, knob: value})
        pool = sorted(seen.values(), key=_promise, reverse=True)
        self._kept[name] = [one.point for one in pool[:KEPT_POINTS]]
        return pool


def _is_idle_chain(problem: Problem, one: Candidate) -> bool:
    """Its n-gram type finds nothing in the text, so it would be launched for its greater doubt alone."""
    return len(chain(one.point["speculation"])) > 1 and problem.model.copied_share(one.config.knobs) < MIN_COPIED_SHARE


def _promise(candidate: Candidate) -> float:
    return candidate.gain - 10 * (not candidate.fits)


def _candidate(problem: Problem, goal: Goal, point: Point, giving_way: Sequence[str] = GIVING_WAY) -> Candidate:
    """At the nearest point that meets the goal and should fit, if there is one."""
    space, point = problem.space, problem.made_safe(point, problem.space)

    def choices(knob: str) -> list[Value]:
        values = space.by_distance(knob, point[knob])
        if knob == "kv_type":
            return [value for value in values if goal.precise_enough(str(value))]
        if knob == "context" and OWN in values and goal.context_tokens >= space.context_tokens:
            return [value for value in values if value != LARGEST]  # it meets the goal only where `own` fits
        return values

    knobs = [knob for knob in giving_way if knob in point]
    for values in itertools.product(*map(choices, knobs)):
        moved = point | dict(zip(knobs, values, strict=True))
        config, trial = space.config(moved), problem.trials.find(space.config(moved))
        context = (trial and trial.launch and trial.launch.context_tokens) or int(config.knobs["context"])
        if goal.allows(config.knobs, context) and problem.should_run(config):
            return Candidate(moved, config, *_gain(problem, config), fits=True)
    return Candidate(point, space.config(point), *problem.predict(space.config(point)), fits=False)


def _gain(problem: Problem, config: Config) -> tuple[float, float]:
    (gain, doubt), usual = problem.predict(config), problem.space.config({"speculation": config.knobs["speculation"]})
    return gain - CHANGE_COST * sum(value != usual.knobs.get(knob) for knob, value in config.knobs.items()), doubt


def _improvement(problem: Problem, best: Config) -> Callable[[Candidate], float]:
    """The gain over the best that a launch is expected to find. Doubt that both share is no reason to launch."""
    to_beat, shared = _gain(problem, best)
    failed = [
        set(chain(trial.config.knobs["speculation"]))
        for trial in problem.trials.all
        if trial.outcome not in (Outcome.OK, Outcome.OUT_OF_MEMORY) and trial.config != problem.trials.own
        if trial.outcome != Outcome.BEATEN or not (trial.launch and trial.launch.counted)
    ]

    def improvement(one: Candidate) -> float:
        lead, doubt = one.gain - to_beat, math.sqrt(max(one.doubt**2 - shared**2, 1e-4))
        if problem.model.speculation(one.config.knobs) != problem.model.speculation(best.knobs):
            doubt = max(doubt, UNSHARED * min(one.doubt, shared))
        expected = lead * NormalDist().cdf(lead / doubt) + doubt * NormalDist().pdf(lead / doubt)
        types = set(chain(one.point["speculation"]))
        return expected * FAILURE_DISCOUNT ** sum(other <= types if other else not types for other in failed)

    return improvement


def _calibrating(problem: Problem, goal: Goal, leader: Candidate) -> Config:
    """The leader, or its n-gram type at a length of draft that the engine's file lists and no launch has shown.

    Its counts are known from the text, and a short and a long draft fix the cost of its rounds.
    """
    space, point, knobs = problem.space, leader.point, leader.config.knobs
    if problem.model.drafter_of(knobs):
        return leader.config
    launched = (one.config.knobs for _, one in problem.trials.timed)
    seen, wanted = [one for one in launched if not problem.model.drafter_of(one)], []
    for asked in (one for one in space.choices.calibrations if one["speculation"] == point["speculation"]):
        for knob in (knob for knob in asked if knob in point and space.baseline.engine.knob(knob).longest_draft):
            steps = (_candidate(problem, goal, point | {knob: it}) for it in space.by_distance(knob, asked[knob]))
            end = next((one for one in steps if one.fits and one.gain > leader.gain - CALIBRATION_COST), leader)
            length = float(end.config.knobs[knob])
            if not any(_is_near(length, one.get(knob, 0)) for one in seen):
                wanted.append(leader if _is_near(length, knobs[knob]) else end)
    return max((one for one in wanted if problem.trials.is_new(one.config)), key=_promise, default=leader).config


def _is_near(length: float, other: Value) -> bool:
    return length / 2 <= float(other) <= 2 * length


def _trade_off(problem: Problem, goal: Goal, pools: dict[Value, list[Candidate]]) -> Config | None:
    """For each cache type, the config with the most context times speed that no trial stands for yet."""
    by_type: dict[object, Candidate] = {}
    for one in sorted(itertools.chain(*pools.values()), key=lambda one: one.gain - one.doubt):
        by_type[one.point["speculation"]] = one
    own, *others = dict.fromkeys([goal.kv_type, *_cache_types(problem)])
    for kv_type in (own, *(others if len(others) < MAX_CACHE_TYPES else (others[0], others[-1]))):
        rows = [row for one in by_type.values() for row in _at_each_context(problem, goal, one.point, kv_type)]
        rows = [row for row in rows if problem.trials.is_new(row.config) and not _is_covered(problem, row)]
        if rows:
            return max(rows, key=lambda row: row.gain + math.log(int(row.config.knobs["context"]))).config
    return None


def _traded(problem: Problem, goal: Goal) -> list[Config]:
    """The trials that were for the front."""
    configs = (*(trial.config for trial in problem.trials.all), *problem.trials.begun)
    return [
        it
        for it in configs
        if it.knobs["kv_type"] != goal.kv_type or int(it.knobs.get("context", 0)) > goal.context_tokens
    ]


def _at_each_context(problem: Problem, goal: Goal, point: Point, kv_type: str) -> Iterator[Candidate]:
    point = point | {"kv_type": kv_type} if "kv_type" in point else point
    contexts = problem.space.choices.values["context"] if "context" in point else ()
    roomiest = {"shares": BALANCED} if BALANCED in problem.space.choices.values.get("shares", ()) else {}
    for moved in [point | {"context": it} | (roomiest if it == LARGEST else {}) for it in contexts] or [point]:
        row = _candidate(
            problem, replace(goal, context_tokens=1, kv_type=kv_type), moved, ["placement", "split", "shares", "ubatch"]
        )
        if row.fits and row.config.knobs["kv_type"] == kv_type:
            yield row


def _is_covered(problem: Problem, row: Candidate) -> bool:
    """By a trial with that cache type and about that context, which has the same drafter or is nearly as quick."""
    knobs, trials, drafter_of = row.config.knobs, problem.trials, problem.model.drafter_of
    tried = [trial.config for trial in trials.all if trial.outcome != Outcome.OUT_OF_MEMORY]
    return any(
        drafter_of(config.knobs) == drafter_of(knobs) or problem.predict(config).gain > row.gain - FRONT_SLACK
        for config in (*tried, *trials.begun)
        if config.knobs["kv_type"] == knobs["kv_type"]
        if NEW_CONTEXT * int(config.knobs.get("context", problem.own_knobs["context"])) > int(knobs["context"])
    )


def _cache_types(problem: Problem) -> list[str]:
    """The most precise first."""
    return sorted(map(str, problem.space.choices.values.get("kv_type", ())), key=problem.goal.bits, reverse=True)


def _largest_context(problem: Problem, goal: Goal) -> int:
    """That a launch has had with this cache type, or that the plainest speculation should reach."""
    space = problem.space
    reached = goal.largest_context(problem.trials.sound)
    if reached >= goal.context_tokens:
        return reached
    point = space.nearest(problem.own_knobs, min(space.choices.active, key=lambda name: len(chain(name))))
    rows = _at_each_context(problem, goal, point | {"context": OWN} if "context" in point else point, goal.kv_type)
    hoped = [int(row.config.knobs["context"]) for row in rows if not problem.trials.find(row.config)]
    return max([reached, *hoped])
