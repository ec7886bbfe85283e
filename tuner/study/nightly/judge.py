"""Whether a night is a regression, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.records import Finding
from tuner.core.statistics import Interval, mean_ratio
from tuner.core.text import many
from tuner.prove.figures import paired_ratios
from tuner.prove.goal import Goal, Launches
from tuner.study.nightly.compare import (
    CONFIDENCE,
    METRICS,
    TOKENS_PER_ROUND,
    interleaved,
    log_half_width,
    on_pinned_text,
    wander,
    with_history,
)
from tuner.study.nightly.night import Comparison, Night, Status

RECENT_NIGHTS, REFERENCE = "recent nights", "the reference"
WINDOW_NIGHTS = 5
POOLED_NIGHTS = 3  # are held to the reference together, so that what one night cannot show adds up
SPREAD_NIGHTS = 14
GPU_SPREAD, CPU_SPREAD = 0.01, 0.05  # the least between nights, until some have been measured
# A loss is reported if it is beyond noise and at least this large.
LEAST_LOSS = {"requests": 0.05, "decode": 0.05, "prefill": 0.05, "round-speed": 0.025, "tokens-per-round": 0.025}
SUSPICIOUS_LOSS = 0.05
GROSS_LOSS = 0.25  # a night that cannot rule this out vouches for nothing
PLAIN_TO_SEE = 2 / 3  # of the speed, in every round, is a loss even where rounds are too few for an interval
MIN_ROUNDS = 5
TIGHT = 0.02
FIGURES = {  # each one's kind of finding, and its name
    "requests": ("request-speed", "Speed of serving a request"),
    "decode": ("decode-speed", "Decode speed"),
    "prefill": ("prefill-speed", "Prefill speed"),
    "round-speed": ("seconds-per-round", "Seconds per round"),
    "tokens-per-round": ("acceptance", "Tokens per round"),
}
GPU_MEMORY_GROWTH, CPU_MEMORY_GROWTH, MIN_GROWTH_MIB = 0.02, 0.1, 128


@dataclass(frozen=True)
class Past:
    """An earlier night, with its timed launches."""

    night: Night
    launches: Launches


def worth_loading(history: Sequence[Night]) -> list[Night]:
    good = [night for night in history if night.is_good]
    first = (*good[:WINDOW_NIGHTS], *[night for night in history if night.counts][:1])
    wanted = {night.run_id for night in (*first, *good[-WINDOW_NIGHTS:], *history[-SPREAD_NIGHTS:])}
    return [night for night in history if night.run_id in wanted]


def is_settled(tonight: Launches, other: Launches) -> bool:
    """More rounds would add nothing. This goes by the width alone: stopping at a verdict would bias it."""
    if len(tonight) < MIN_ROUNDS:
        return False
    found = (paired_ratios(tonight, other, METRICS[name]) for name in ("decode", "round-speed"))
    return all(len(ratios) > 1 and log_half_width(mean_ratio(ratios, CONFIDENCE)) <= TIGHT for ratios in found)


def losses(comparison: Comparison) -> dict[str, Interval]:
    """Quicker rounds for fewer tokens is no loss where decoding is faster for it, nor slower tokens for less queue."""
    ratios = comparison.ratios
    if "requests" in ratios and ratios["requests"].low > 1:
        return {}
    traded = ("round-speed", "tokens-per-round") if "decode" in ratios and ratios["decode"].low > 1 else ()
    return {
        name: ratio
        for name, ratio in ratios.items()
        if name not in traded and 1 / ratio.value >= 1 + LEAST_LOSS[name]
        if ratio.high < 1 or comparison.best_round[name] <= PLAIN_TO_SEE
    }


def to_run_again(tonight: Night, history: Sequence[Night]) -> tuple[str, Night] | None:
    """The night whose server is to run beside tonight's, and what to call that server."""
    good = [night for night in history if night.is_good]
    for name, night in zip(("the last good", "the accepted"), (*good[-1:], *good[:1]), strict=False):
        if not tonight.surroundings.has_server_of(night.surroundings):
            return f"{name} {'engine' if tonight.surroundings.has_config_of(night.surroundings) else 'config'}", night
    return None


def judge(tonight: Night, launches: Launches, control: Launches, history: Sequence[Past], *, on_cpu: bool) -> Night:
    """`control` is tonight's launches of the server `to_run_again`, if any. `history` starts with the reference."""
    good = [past for past in history if past.night.is_good]
    nights = [past.night for past in good]
    spread = max(CPU_SPREAD if on_cpu else GPU_SPREAD, wander(good[-1].launches))
    run_of_nights = [past.launches for past in history[-SPREAD_NIGHTS:]]

    def against(name: str, later: Sequence[Launches], earlier: Sequence[Past]) -> Comparison:
        return with_history(name, later, [past.launches for past in earlier], run_of_nights, spread)

    def like(night: Night) -> list[Past]:
        return [past for past in good if past.night.surroundings.has_server_of(night.surroundings)]

    def counted(comparison: Comparison, earlier: Sequence[Past]) -> Comparison:
        """Where those nights pinned no text, the first one that did stands for them."""
        counts = [past.night.counts for past in earlier if past.night.counts]
        first = [past.night.counts for past in history if past.night.counts][:1]
        return on_pinned_text(comparison, tonight.counts, counts or first)

    recent, anchor = good[-WINDOW_NIGHTS:], like(nights[0])[:WINDOW_NIGHTS]
    stored = [counted(against(RECENT_NIGHTS, [launches], recent), recent)]
    if since := [past.launches for past in history if past.night.run_id > anchor[-1].night.run_id]:
        stored.append(counted(against(REFERENCE, [*since[1 - POOLED_NIGHTS :], launches], anchor), anchor))
    name, rerun = to_run_again(tonight, nights) or ("the last good engine", nights[-1])
    direct = [on_pinned_text(interleaved(name, launches, control), tonight.counts, [rerun.counts])] if control else []
    excuse = ""
    if not tonight.surroundings.other_differences(nights[-1].surroundings):
        if tonight.disturbed:
            excuse = "The GPU was throttled or shared while it was measured."
        elif (
            control and any(map(losses, stored)) and _looks_worse(against("", [control], like(rerun)[-WINDOW_NIGHTS:]))
        ):
            excuse = f"{name.capitalize()} was slower than on its own nights too, so the machine is the cause."
    comparisons = (*direct, *stored)
    trusted = (*direct, *(_counts_alone(one) for one in stored if one.pinned_replies)) if excuse else comparisons
    decisive = next(filter(losses, trusted), None)
    findings = [_finding(metric, one, decisive.against) for metric, one in losses(decisive).items()] if decisive else []
    findings += resource_findings(tonight, nights[0], on_cpu=on_cpu)
    explanation = f"{what_differs(tonight, nights)} {_what_moved(decisive or comparisons[0])}".strip()
    night = tonight.having(comparisons=comparisons, gains=_gains(tonight, nights[0], trusted[:1]))
    if findings:
        return night.having(status=Status.REGRESSION, findings=tuple(findings), explanation=explanation)
    pace = comparisons[0].ratios.get("round-speed")
    if not excuse and (pace is None or pace.low < 1 - GROSS_LOSS):
        excuse = f"{many(comparisons[0].rounds, 'round')} with this much noise cannot rule out a large loss."
    elif not excuse and _looks_worse(comparisons[0]):
        excuse = "It looks slower, but by no more than launches and nights differ."
    return night.having(status=Status.NOISY if excuse else Status.OK, explanation=f"{excuse} {explanation}".strip())


def what_differs(tonight: Night, history: Sequence[Night]) -> str:
    """From the reference, and from the last good night where that is news."""
    good = [night for night in history if night.is_good]
    if not good:
        return "It has no good night yet."
    accepted, last = ("; ".join(tonight.surroundings.differences(one.surroundings)) for one in (good[0], good[-1]))
    said = f"What differs: {accepted}." if accepted else "Config, engine, driver, model and power limit are the same."
    return f"{said} Since the last good night: {last}." if last and last != accepted else said


def change(ratio: Interval, *, inverse: bool = False) -> str:
    value, low, high = (
        (1 / ratio.value, 1 / ratio.high, 1 / ratio.low) if inverse else (ratio.value, ratio.low, ratio.high)
    )
    if high > 2 * value:
        return f"{value - 1:+.1%} (very uncertain)"
    return f"{value - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"


def _counts_alone(comparison: Comparison) -> Comparison:
    """They hold whatever the machine did that night."""
    return comparison.model_copy(update={"ratios": {TOKENS_PER_ROUND: comparison.ratios[TOKENS_PER_ROUND]}})


def _looks_worse(comparison: Comparison) -> bool:
    """Tokens per round, and so decode, move with the text; these two do not."""
    ratios = (comparison.ratios.get(name) for name in ("round-speed", "prefill"))
    return any(ratio and 1 / ratio.value > 1 + SUSPICIOUS_LOSS for ratio in ratios)


def _finding(metric: str, ratio: Interval, against: str) -> Finding:
    drift = " No single night showed it: this is slow drift." * (against == REFERENCE)
    return Finding(FIGURES[metric][0], _changed(metric, ratio, against) + drift)


def _changed(metric: str, ratio: Interval, against: str) -> str:
    return f"{FIGURES[metric][1]}: {change(ratio, inverse=metric == 'round-speed')} against {against}."


def _gains(tonight: Night, reference: Night, comparisons: Sequence[Comparison]) -> tuple[str, ...]:
    """A part counts only where the whole is faster for it: the request under a load, and else decoding."""
    gains = []
    for comparison in comparisons:
        ratios = comparison.ratios
        for name, ratio in ratios.items():
            whole = ratios.get("requests") or ratios.get(name if name == "prefill" else "decode", ratio)
            if Goal.better(ratio) and min(ratio.value, whole.value) > 1 + LEAST_LOSS[name]:
                gains.append(_changed(name, ratio, comparison.against))
    now, then = tonight.context_tokens or 0, reference.context_tokens or 0
    if (1 - SUSPICIOUS_LOSS) * now > then > 0:
        gains.append(f"It gives {now:,} tokens of context, and gave {then:,} at the reference.")
    return tuple(gains)


def resource_findings(tonight: Night, reference: Night, *, on_cpu: bool) -> list[Finding]:
    findings = []
    now_mib, then_mib = tonight.peak_memory_mib or 0, reference.peak_memory_mib or 0
    allowed_mib = max(MIN_GROWTH_MIB, (CPU_MEMORY_GROWTH if on_cpu else GPU_MEMORY_GROWTH) * then_mib)
    if then_mib and now_mib > then_mib + allowed_mib:
        findings.append(Finding("memory", f"It takes {now_mib:,.0f} MiB, and took {then_mib:,.0f} at the reference."))
    now, then = tonight.context_tokens or 0, reference.context_tokens or 0
    if 0 < now < (1 - SUSPICIOUS_LOSS) * then:  # --fit gives a little more or less with what the desktop holds
        findings.append(Finding("context", f"It gives {now:,} tokens of context, and gave {then:,} at the reference."))
    return findings


def _what_moved(comparison: Comparison) -> str:
    pace, tokens = (comparison.ratios.get(name) for name in ("round-speed", "tokens-per-round"))
    if not pace or not tokens:
        return ""
    moved = {
        "seconds per round": (pace, LEAST_LOSS["round-speed"]),
        "tokens per round": (tokens, LEAST_LOSS["tokens-per-round"]),
    }
    names = [
        name
        for name, (one, least) in moved.items()
        if (not one.low <= 1 <= one.high and abs(one.value - 1) > least / 2) or one.value <= PLAIN_TO_SEE
    ]
    return (
        f"Against {comparison.against}, "
        f"{' and '.join(names) + ' moved' if names else 'neither part of decoding moved beyond noise'}: "
        f"seconds per round {change(pace, inverse=True)}, tokens per round {change(tokens)}."
    )
