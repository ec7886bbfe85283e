"""Choosing, from what the search saw, the configs that are measured again."""

import math
from collections.abc import Iterator

from tuner.core.history import Launch
from tuner.core.records import Config, Outcome
from tuner.prove.compare import Cost
from tuner.prove.goal import MIN_GAIN, Goal
from tuner.prove.requirements import Requirements
from tuner.search.state import SearchState, knob_key


def finalists(state: SearchState, requirements: Requirements) -> dict[Config, Launch]:
    """Each with the search launch that stands for it, in the order in which they deserve the budget."""
    baseline = state.baseline_launch
    to_beat = baseline if baseline and baseline.outcome == Outcome.OK and requirements.met_by(baseline) else None
    promising = (
        (without_spare_context(state, _without_idle_speculation(state, launch)), launch)
        for launch in state.ranked()
        if requirements.met_by(launch) and _may_beat(state, launch, to_beat)
    )
    contenders = [pair for pair in promising if not to_beat or state.find(pair[0]) is not state.baseline]
    plain, best = state.find(state.no_speculation), [launch for _, launch in contenders[:1]]
    ordered = [
        *([(baseline.config, baseline)] if baseline else []),
        *contenders[:1],
        *((launch.config, launch) for launch in state.sound if plain and launch is plain.launch),
        *_runner_up(contenders),
        *((_without_idle_speculation(state, launch), launch) for launch in _trade_offs(state, best)),
    ]
    chosen: dict[object, tuple[Config, Launch]] = {}
    for config, launch in ordered:
        known = state.find(config)
        chosen.setdefault(knob_key(known.config if known else config), (config, launch))
    return dict(chosen.values())


def cost(launch: Launch, tasks: int) -> Cost:
    """From a search launch of this many tasks. Whatever came before its first task belongs to the start."""
    first_timed = next(place for place, sample in enumerate(launch.samples) if sample.timed)
    served_s = sum(sample.reply.wall_s for sample in launch.samples[first_timed:])
    calibration_s = sum(sample.reply.wall_s for sample in launch.samples if sample.kind == "calibration")
    return Cost(launch.total_s - served_s - calibration_s, (served_s - launch.further_s) / tasks)


def without_spare_context(state: SearchState, config: Config) -> Config:
    """More context than the user has or asked for is a trade-off, with less room to spare, and not the answer."""
    needed = max(state.wanted_context, state.own_context)
    if int(config.knobs.get("context", 0)) <= needed:
        return config
    smaller = state.setup.baseline.render({**config.knobs, "context": needed})
    return smaller if state.can_launch(smaller) else config


def _without_idle_speculation(state: SearchState, launch: Launch) -> Config:
    """A drafter that found nothing to draft, and would not on the other launches' text, only takes memory."""
    config, forecast = launch.config, state.forecast
    if not forecast or config.knobs["speculation"] == "none" or any(one.reply.drafted for one in launch.samples):
        return config
    plain = state.setup.baseline.render({**config.knobs, "speculation": "none"})
    gain, without = forecast.gain(config.knobs), forecast.gain(plain.knobs)
    is_idle = gain and without and gain.value < without.value + math.log(MIN_GAIN)
    return plain if is_idle and state.can_launch(plain) else config


def _may_beat(state: SearchState, launch: Launch, baseline: Launch | None) -> bool:
    """As measured, or on all the text: the few prompts that trials share may give a drafter nothing to copy."""
    if (state.speedup(launch) or 0) > (1 if baseline else 0):
        return True
    forecast = state.forecast
    return bool(baseline and forecast and forecast.judged(launch) > forecast.judged(baseline) + math.log(MIN_GAIN))


def _runner_up(contenders: list[tuple[Config, Launch]]) -> list[tuple[Config, Launch]]:
    """Of another kind of speculation where one is nearly as promising, since a kind's configs share their faults."""
    others = [pair for pair in contenders[1:] if pair[0] != contenders[0][0]]
    unlike = [pair for pair in others[:4] if pair[0].knobs["speculation"] != contenders[0][0].knobs["speculation"]]
    return (unlike or others)[:1]


def _trade_offs(state: SearchState, best: list[Launch]) -> Iterator[Launch]:
    """The ends of the search's own front: the most context, the least memory, and then the quickest."""
    ranked = [*best, *(launch for launch in state.ranked() if not best or launch is not best[0])]
    rows = [arm[0] for arm in Goal().front([[launch] for launch in ranked], keep_first=bool(best))]
    rows = rows[len(best) :]
    for key in (
        lambda one: -one.context_tokens,
        lambda one: -(state.speedup(one) or 0),
        lambda one: one.peak_memory_mib,
    ):
        if rows:
            chosen = min(rows, key=key)
            rows.remove(chosen)
            yield chosen
