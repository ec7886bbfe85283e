"""The search over several models, drafters and builds: a first launch of each, then the sampler where it may gain."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from tuner.core.history import Launch, Trial
from tuner.core.records import Config, ConfigKey, Knobs, Outcome, choice_of
from tuner.prove.goal import LOG_MIN_GAIN
from tuner.search.problem import Problem
from tuner.search.samplers import Sampler
from tuner.search.space import SearchSpace

PLAIN: Knobs = {"speculation": "none"}
BLAMELESS = (Outcome.OK, Outcome.BEATEN, Outcome.OUT_OF_MEMORY)


class OverChoices:
    """Each combination has a sampler of its own. They share the trials and the model, so none starts from nothing."""

    def __init__(self, make: Callable[[], Sampler]) -> None:
        self._samplers: dict[ConfigKey, Sampler] = defaultdict(make)

    def __call__(self, problem: Problem) -> tuple[Config | None, bool]:
        if not problem.space.others:
            return self._samplers[()](problem)
        if config := next(_first_launches(problem), None):
            return config, True
        spaces, answers = _worth_searching(problem), []
        if config := next(_unseen_drafters(problem, spaces), None):
            return config, True
        for space in spaces:
            answers.append(self._samplers[space.baseline.choice](_within(problem, space)))
            if answers[-1][1]:
                return answers[-1]
        return answers[0]


def carried(problem: Problem, knobs: Knobs, space: SearchSpace) -> Config:
    """The config with these files and this build that is most like these knobs, and on the card where it now fits."""
    active, needs_drafter = space.choices.active, "drafter" in dict(space.baseline.choice)
    if needs_drafter and knobs["speculation"] not in active:
        knobs = {**knobs, **next(iter(space.choices.calibrations), {"speculation": next(iter(active))})}
    point = space.nearest(knobs, knobs["speculation"]) if knobs["speculation"] in active else dict(PLAIN)
    point = problem.made_safe(point, space)
    placements = space.by_distance("placement", point["placement"]) if "placement" in point else ()
    configs = [space.config(point | {"placement": one}) for one in placements] or [space.config(point)]
    return max(configs, key=lambda one: (problem.should_run(one), one.knobs.get("placement") == "gpu"))


def without_needless_build(problem: Problem, config: Config) -> Config:
    """On the user's own build, unless the other gains enough to be worth a change."""
    knobs = {knob: value for knob, value in config.knobs.items() if knob != "build"}
    space = problem.space.others.get(choice_of(knobs), problem.space)
    is_there = space.baseline.choice == choice_of(knobs) and knobs["speculation"] in space.choices.active
    if "build" not in config.knobs or not is_there:
        return config
    own = space.baseline.render(knobs)
    trial = problem.trials.find(own)
    may_run = trial.outcome == Outcome.OK if trial else problem.should_run(own) and _has_drafted(problem, own)
    return own if may_run and _worth(problem, own) >= _worth(problem, config) else config


def on_other_models(problem: Problem, leader: Config) -> Iterator[tuple[Config, Launch]]:
    """The leading config with each other model that has run, and the launch that stands for it."""
    launches = {one.config.knobs["model"]: one for one in reversed(problem.ranked) if "model" in one.config.knobs}
    for model, launch in launches.items():
        knobs = {**leader.knobs, "model": model}
        space = problem.space.others.get(choice_of(knobs))
        is_bound = "build" in launch.config.knobs  # it did not run on the user's own
        config = carried(problem, knobs, space) if space and not is_bound else None
        trial = problem.trials.find(config) if config else None
        is_sound = config and problem.should_run(config) and (not trial or trial.outcome == Outcome.OK)
        yield config if config and is_sound else launch.config, launch


def left_out(problem: Problem, offered: list[ConfigKey]) -> list[str]:
    """A sentence on each choice that never ran, and on each combination that did not load."""
    notes = []
    for pair in dict.fromkeys(pair for choice in offered for pair in choice):
        if not any(pair in choice_of(trial.config.knobs) for trial in problem.trials.all):
            why = (
                "the search ended first. Raise --budget or --trials."
                if any(pair in choice for choice in problem.space.others)
                else "no type of speculation in the space runs it on these builds. Check the file and --space."
            )
            space = problem.space.others.get((pair,))
            if space and space.host.may_overrun(carried(problem, problem.own_knobs, space)):
                why = f"with your flags, the host's {space.host.total_mib:,.0f} MiB have no room for it."
            notes.append(f"Left out, {_words((pair,))}: {why}")
    for choice in offered:
        if failed := _failure(problem, choice):
            notes.append(_told(failed, choice, offered))
    for trial in problem.trials.all if offered else ():
        choice, drafter = choice_of(trial.config.knobs), trial.config.files.get("drafter")
        if drafter and trial.outcome == Outcome.WRONG_MODEL and not (choice and _failure(problem, choice)):
            notes.append(_told(trial, tuple(({"drafter": PurePath(drafter).stem} | dict(choice)).items()), offered))
    return list(dict.fromkeys(notes))


def _told(failed: Trial, choice: ConfigKey, offered: Sequence[ConfigKey]) -> str:
    has_builds = any("build" in dict(other) for other in offered)
    where = " on your own build" * (has_builds and "build" not in dict(choice))
    remedy = f"See {failed.launch.log_path}" if failed.launch else "Choose a smaller file."
    return f"Left out, {_words(choice)}{where} ({failed.outcome}): {failed.message.rstrip('.')}. {remedy}"


def _first_launches(problem: Problem) -> Iterator[Config]:
    """Of each choice that has not run. One that fails is tried without speculation, and then on the other builds."""
    spaces = sorted(problem.space.others.items(), key=lambda item: len(item[0]))
    for choice, space in spaces:
        news = [pair for pair in choice if not _has_run(problem, pair)]
        is_waiting = any(set(news) & set(choice_of(config.knobs)) for config in problem.trials.begun)
        is_alone = len(choice) == 1 or (len(choice) == 2 and choice[1][0] == "build" and news == [choice[0]])
        if news and is_alone and not is_waiting:
            configs = (carried(problem, {**problem.own_knobs, **change}, space) for change in ({}, PLAIN))
            safe = (one for one in configs if not problem.may_fail_later(one))
            yield from (one for one in safe if problem.trials.is_new(one) and space.can_launch(one))


def _unseen_drafters(problem: Problem, spaces: Sequence[SearchSpace]) -> Iterator[Config]:
    """Each gets a launch before one combination is searched in depth, which may take all the time that there is."""
    drafter_of, trials = problem.model.drafter_of, problem.trials
    seen = {None, *(drafter_of(config.knobs) for config in (*(trial.config for trial in trials.all), *trials.begun))}
    for space in spaces if len(spaces) > 1 else ():
        configs = (carried(problem, {**problem.own_knobs, **point}, space) for point in space.choices.calibrations)
        yield from (one for one in configs if drafter_of(one.knobs) not in seen and problem.should_run(one))


def _worth_searching(problem: Problem) -> list[SearchSpace]:
    """The most promising first. Another model is never the answer unasked, so it only gets the best of these."""
    others = [
        space
        for choice, space in problem.space.others.items()
        if all(pair[0] != "model" and _has_run(problem, pair) for pair in choice) and not _failure(problem, choice)
    ]
    best = problem.best()
    knobs = best.config.knobs if best else problem.own_knobs
    return sorted([problem.space, *others], key=lambda space: -_worth(problem, carried(problem, knobs, space)))


def _worth(problem: Problem, config: Config) -> float:
    return problem.predict(config).gain - LOG_MIN_GAIN * ("build" in config.knobs)


def _within(problem: Problem, space: SearchSpace) -> Problem:
    """What failed with other files or on another build says nothing here."""
    kept = [trial for trial in problem.trials.all if trial.outcome in BLAMELESS or space.baseline.covers(trial.config)]
    own = problem.trials.find(problem.trials.own)
    kept[:0] = [own] if own and own not in kept else []
    return replace(problem, space=replace(space, others=problem.space.others), trials=replace(problem.trials, all=kept))


def _has_run(problem: Problem, pair: object) -> bool:
    return any(pair in choice_of(launch.config.knobs) for _, launch in problem.trials.timed)


def _has_drafted(problem: Problem, config: Config) -> bool:
    """Whether its drafter, if it has one, has run on its build."""
    drafter_of = problem.model.drafter_of
    alike = (one.config for one in problem.trials.sound if one.config.build == config.build)
    return drafter_of(config.knobs) in (None, *(drafter_of(one.knobs) for one in alike))


def _failure(problem: Problem, choice: ConfigKey) -> Trial | None:
    """The last trial of a combination, if none of them served."""
    trials = [trial for trial in problem.trials.all if choice_of(trial.config.knobs) == choice]
    return trials[-1] if trials and all(one.outcome not in (Outcome.OK, Outcome.BEATEN) for one in trials) else None


def _words(choice: ConfigKey) -> str:
    return " with ".join(f"the {knob} {name}" for knob, name in choice)
