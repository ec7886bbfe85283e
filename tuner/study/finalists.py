"""Choosing, from what the search saw, the configs that are measured again."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.history import Launch
from tuner.core.records import Config, Outcome
from tuner.describe.knobs import chain
from tuner.prove.figures import rereading
from tuner.prove.goal import LOG_MIN_GAIN, WORTHWHILE_GAIN, Goal
from tuner.search.choices import on_other_models, without_needless_build
from tuner.search.problem import Problem

NEEDLESS = 0.007  # a change that is predicted to gain less is not worth a line in the user's command
UNEXPLAINED = 0.1  # where a launch was this much quicker than predicted, the model cannot say which change did it
BYSTANDERS_SHARE = 0.1  # of the prompt cache's gain, which the model credits to a knob that changed along with it
FOR_THE_GOAL = ("speculation", "context", "kv_type", "placement")


def finalists(problem: Problem, goal: Goal) -> dict[Config, Launch]:
    """Each with the search launch that stands for it, in the order in which they deserve the budget."""
    trials, baseline = problem.trials, problem.trials.baseline
    must_beat = baseline and baseline.outcome == Outcome.OK and goal.feasible([baseline])
    promising = [
        launch for launch in problem.ranked if goal.holds(launch) and (not must_beat or _may_win(problem, launch))
    ]
    promising.sort(key=lambda launch: not goal.feasible([launch]))
    plain = trials.find(problem.space.without_speculation)
    contenders = [(without_spare_context(problem, _plainest(problem, one)), one) for one in promising]
    contenders = [pair for pair in contenders if not must_beat or trials.find(pair[0]) is not trials.find(trials.own)]
    ordered = [
        *([(baseline.config, baseline)] if baseline else []),
        *contenders[:1],
        *([(plain.config, plain.launch)] if plain and plain.launch and plain.outcome == Outcome.OK else []),
        *on_other_models(problem, contenders[0][0] if contenders else trials.own),
        *_runner_up(contenders),
        *((_plainest(problem, one), one) for one in _trade_offs(problem, goal, promising[:1])),
    ]
    chosen: dict[object, tuple[Config, Launch]] = {}
    for config, launch in ordered:
        known = trials.find(config)
        chosen.setdefault((known.config if known else config).key, (config, launch))
    return dict(chosen.values())


def without_spare_context(problem: Problem, config: Config) -> Config:
    """More context than the user has or asked for is a trade-off, with less room to spare, and not the answer."""
    needed = max(problem.space.context_tokens, int(problem.own_knobs["context"]))
    if int(config.knobs.get("context", 0)) <= needed:
        return config
    smaller = problem.space.baseline.render({**config.knobs, "context": needed})
    return smaller if problem.space.can_launch(smaller) else config


def _plainest(problem: Problem, launch: Launch) -> Config:
    """Without the changes that the search made in passing, and without a type of speculation that adds nothing.

    How a type drafts stays as it was launched: the model knows that from too little text to overrule a measurement.
    """
    config, space = without_needless_build(problem, launch.config), problem.space
    saved = _reading_saved(launch, problem.trials.baseline)
    smooth = replace(problem, model=replace(problem.model, heeds_misses=False))  # without the launch's own luck
    if problem.predict(launch.config).gain - smooth.predict(launch.config).gain > UNEXPLAINED + saved:
        return config
    usual = {} if problem.goal.slos else space.of(config).config({"speculation": config.knobs["speculation"]}).knobs
    affects = {knob: space.baseline.engine.knob(knob).affects for knob in usual if knob not in FOR_THE_GOAL}
    undone = [(knob, usual[knob]) for knob in affects if "drafts" not in affects[knob]]
    types = chain(config.knobs["speculation"])
    undone += [("speculation", types[-1])] if len(types) > 1 and types[-1] in space.choices.active else []
    undone += [] if any(one.reply.drafted for one in launch.samples) else [("speculation", "none")]
    for knob, value in undone:
        if config.knobs.get(knob, value) != value:
            plainer = space.baseline.render({**config.knobs, knob: value})
            loss = smooth.predict(config).gain - smooth.predict(plainer).gain
            if "cache" in affects.get(knob, ()) and knob not in ("parallel", "kv_unified"):
                loss = saved and problem.predict(config).gain - problem.predict(plainer).gain
            elif affects.get(knob) and knob != "parallel":
                loss -= BYSTANDERS_SHARE * saved
            if loss < (LOG_MIN_GAIN if value == "none" else NEEDLESS) and problem.should_run(plainer):
                config = plainer
    return config


def _reading_saved(launch: Launch, baseline: Launch | None) -> float:
    """The logarithm of how many times fewer prompt tokens it read, by keeping more of the conversations' history."""
    ours, theirs = (1 - again.share if one and (again := rereading(one.counted)) else 1 for one in (launch, baseline))
    return max(math.log(ours / theirs), 0)


def _may_win(problem: Problem, launch: Launch) -> bool:
    """As measured, or by the model, whose doubt must leave no worthwhile gain open."""
    trial, (gain, doubt) = problem.trials.find(launch.config), problem.predict(launch.config)
    doubt = max(doubt, problem.predict(problem.trials.own).doubt)
    return bool(trial and (problem.trials.speedup(trial) or 0) > 1) or gain + 3 * doubt > math.log(WORTHWHILE_GAIN)


def _runner_up(contenders: list[tuple[Config, Launch]]) -> list[tuple[Config, Launch]]:
    """Of another kind of speculation where one is nearly as promising, since a kind's configs share their faults."""
    others = [pair for pair in contenders[1:] if pair[0] != contenders[0][0]]
    unlike = [pair for pair in others[:4] if pair[0].knobs["speculation"] != contenders[0][0].knobs["speculation"]]
    return (unlike or others)[:1]


def _trade_offs(problem: Problem, goal: Goal, best: list[Launch]) -> Iterator[Launch]:
    """The ends of the search's own front: the most context, the most speed and the least memory."""
    ranked = [*best, *(launch for launch in problem.ranked if launch not in best)]
    ranked = [launch for launch in ranked if launch in best or "model" not in launch.config.knobs]
    rows = [row[0] for row in goal.front([[launch] for launch in ranked], keep_first=bool(best))][len(best) :]
    for key in (lambda one: -one.context_tokens, ranked.index, lambda one: one.peak_memory_mib):
        if rows:
            rows.remove(chosen := min(rows, key=key))
            yield chosen
