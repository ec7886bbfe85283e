"""What to launch next, under each sampler that --sampler can name."""

import random
import statistics
from collections.abc import Callable

import optuna
from optuna.samplers import BaseSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.study import StudyDirection

from tuner.core.errors import BadInput
from tuner.core.errors import suggest as suggest_name
from tuner.core.history import Trial
from tuner.core.records import Config, Outcome
from tuner.search.guided import Guided
from tuner.search.parameters import finished, suggest
from tuner.search.problem import Problem

Sampler = Callable[[Problem], tuple[Config | None, bool]]
"""A new config if it finds one, and whether the search should go on at all."""

OBJECTIVES = {
    "relative_time": StudyDirection.MINIMIZE,
    "context_tokens": StudyDirection.MAXIMIZE,
    "kv_bits": StudyDirection.MAXIMIZE,
}
FAILED = (10.0, 0.0, 0.0)
POPULATION = 8  # Optuna's 50 would make a whole study its first, random generation
MAX_ASKS = 5  # in a row that launch nothing, before an untried config is drawn for the sampler
EXHAUSTED = "every config of the space that may fit was tried"
CONVERGED = "further gain is unlikely, since no untried config is expected to beat the best by 2%"


def opening(problem: Problem) -> Config | None:
    """The user's command, and the same without speculation, are measured whatever the budget."""
    space, trials = problem.space, problem.trials
    own = trials.find(trials.own)
    if own is None:
        return trials.own
    as_granted = [space.config({})] if own.outcome == Outcome.NOT_IN_EFFECT else []  # new where the context shrank
    wanted = (*as_granted, space.without_speculation)
    return next((config for config in wanted if trials.is_new(config) and space.can_launch(config)), None)


def propose(problem: Problem, sampler: Sampler, rng: random.Random, *, insist: bool) -> Config | str:
    """The next config, or why there is none. With `insist`, it goes on where the sampler would stop."""
    config, goes_on = sampler(problem)
    if not goes_on and not insist:
        return CONVERGED
    drawn = map(problem.space.config, problem.space.shuffled(rng)) if config is None else ()
    return config or next(filter(problem.is_worth_a_launch, drawn), EXHAUSTED)


class AskAndTell:
    """One of Optuna's samplers, on the real launches."""

    def __init__(self, sampler: BaseSampler) -> None:
        self._study = optuna.create_study(sampler=sampler, directions=list(OBJECTIVES.values()))
        self._asked: dict[Config, optuna.Trial] = {}
        self._told = 0

    def __call__(self, problem: Problem) -> tuple[Config | None, bool]:
        choices = problem.space.choices
        for trial in problem.trials.all[self._told :]:
            if asked := self._asked.pop(trial.config, None):
                self._tell(asked, objectives(problem, trial))
            elif as_optuna := frozen(problem, trial):
                self._study.add_trial(as_optuna)
        self._told = len(problem.trials.all)
        for _ in range(MAX_ASKS):
            asked = self._study.ask()
            point = suggest(asked, choices, ["speculation"])
            config = problem.space.config(point | suggest(asked, choices, choices.active[point["speculation"]]))
            if problem.is_worth_a_launch(config):
                self._asked[config] = asked
                return config, True
            self._tell(asked, objectives(problem, problem.trials.find(config)))
        return None, True

    def _tell(self, asked: optuna.Trial, values: tuple[float, ...] | None) -> None:
        """Samplers ignore failed trials and walk into the same fault again, so a failure violates a constraint."""
        asked.set_constraint("runs", float(values is None))
        self._study.tell(asked, values or FAILED)


def objectives(problem: Problem, trial: Trial | None) -> tuple[float, ...] | None:
    if not trial or not trial.launch or trial.outcome not in (Outcome.OK, Outcome.BEATEN):
        return None
    speedup, bits = problem.trials.speedup(trial), problem.goal.bits(str(trial.config.knobs["kv_type"]))
    return 1 / speedup if speedup else FAILED[0], trial.launch.context_tokens, statistics.fmean(bits)


def frozen(problem: Problem, trial: Trial) -> optuna.trial.FrozenTrial | None:
    """At the nearest point of the space. None where the space lacks its type of speculation."""
    space, knobs, values = problem.space, trial.config.knobs, objectives(problem, trial)
    if knobs["speculation"] not in space.choices.active:
        return None
    point = space.nearest(knobs, knobs["speculation"])
    is_solved = "context" in point and space.config(point).knobs["context"] != knobs.get(
        "context", space.context_tokens
    )
    if is_solved and "largest" in space.choices.values["context"]:
        point["context"] = "largest"
    attributes = {"argv": trial.config.argv, "outcome": trial.outcome}
    constraints = {"runs": float(values is None)}
    return finished(point, space.choices, values or FAILED, user_attrs=attributes, constraints=constraints)


SAMPLERS: dict[str, Callable[[int], Sampler]] = {
    "guided": Guided,
    "tpe": lambda seed: AskAndTell(TPESampler(seed=seed, multivariate=True, group=True)),
    "nsga2": lambda seed: AskAndTell(NSGAIISampler(seed=seed, population_size=POPULATION)),
    "random": lambda seed: AskAndTell(RandomSampler(seed=seed)),
    "grid": lambda _: lambda _: (None, True),  # which leaves every point to the draw
}


def find_sampler(name: str) -> Callable[[int], Sampler]:
    if name not in SAMPLERS:
        raise BadInput(f"Unknown sampler '{name}'.", suggest_name(name, SAMPLERS))
    return SAMPLERS[name]
