"""Whether a night is a regression, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.core.history import build_of
from tuner.core.records import Finding
from tuner.core.statistics import Interval, mean_ratio
from tuner.core.text import many
from tuner.prove.figures import paired_ratios
from tuner.prove.goal import Launches
from tuner.study.nightly.compare import CONFIDENCE, METRICS, interleaved, log_half_width, wander, with_history
from tuner.study.nightly.night import Comparison, Night, Status, Surroundings

LAST_GOOD_ENGINE, RECENT_NIGHTS, REFERENCE = "the last good engine", "recent nights", "the reference"
WINDOW_NIGHTS = 5
POOLED_NIGHTS = 3  # are held to the reference together, so that what one night cannot show adds up
SPREAD_NIGHTS = 14
GPU_SPREAD, CPU_SPREAD = 0.01, 0.05  # the least between nights, until some have been measured
# A loss is reported if it is beyond noise and at least this large.
LEAST_LOSS = {"decode": 0.05, "prefill": 0.05, "round-speed": 0.025, "tokens-per-round": 0.05}
SUSPICIOUS_LOSS = 0.05
GROSS_LOSS = 0.25  # a night that cannot rule this out vouches for nothing
PLAIN_TO_SEE = 2 / 3  # of the speed, in every round, is a loss even where rounds are too few for an interval
MIN_ROUNDS = 5
TIGHT = 0.02
GPU_MEMORY_GROWTH, CPU_MEMORY_GROWTH, MIN_GROWTH_MIB = 0.02, 0.1, 128


@dataclass(frozen=True)
class Past:
    """An earlier night, with its timed launches."""

    night: Night
    launches: Launches


@dataclass(frozen=True)
class Judgement:
    status: Status
    comparisons: tuple[Comparison, ...] = ()
    findings: tuple[Finding, ...] = ()
    explanation: str = ""


def since_reference(nights: Sequence[Night], watched: str) -> list[Night]:
    """The nights that tonight is compared with: the reference, and those after it that were not bad news."""
    alike = [night for night in nights if night.watched == watched]
    starts = [index for index, night in enumerate(alike) if night.status == Status.REFERENCE]
    later = alike[starts[-1] :] if starts else []
    return [night for night in later if night.is_good or (night.status == Status.NOISY and not night.disturbed)]


def worth_loading(history: Sequence[Night]) -> list[Night]:
    good = [night for night in history if night.is_good]
    wanted = {night.run_id for night in (*good[:WINDOW_NIGHTS], *good[-WINDOW_NIGHTS:], *history[-SPREAD_NIGHTS:])}
    return [night for night in history if night.run_id in wanted]


def is_settled(tonight: Launches, other: Launches) -> bool:
    """More rounds would add nothing. This goes by the width alone: stopping at a verdict would bias it."""
    if len(tonight) < MIN_ROUNDS:
        return False
    found = (paired_ratios(tonight, other, METRICS[name]) for name in ("decode", "round-speed"))
    return all(len(ratios) > 1 and log_half_width(mean_ratio(ratios, CONFIDENCE)) <= TIGHT for ratios in found)


def losses(comparison: Comparison) -> dict[str, Interval]:
    """Quicker rounds for fewer tokens, or the reverse, is no loss where decoding is faster for it."""
    ratios = comparison.ratios
    traded = ("round-speed", "tokens-per-round") if "decode" in ratios and ratios["decode"].low > 1 else ()
    return {
        name: ratio
        for name, ratio in ratios.items()
        if name not in traded and 1 / ratio.value >= 1 + LEAST_LOSS[name]
        if ratio.high < 1 or comparison.best_round[name] <= PLAIN_TO_SEE
    }


def judge(tonight: Night, launches: Launches, control: Launches, history: Sequence[Past], *, on_cpu: bool) -> Judgement:
    """`control` is the last good engine's launches tonight, if it had any. `history` starts with the reference."""
    good = [past for past in history if past.night.is_good]
    spread = max(CPU_SPREAD if on_cpu else GPU_SPREAD, wander(good[-1].launches))
    run_of_nights = [past.launches for past in history[-SPREAD_NIGHTS:]]

    def against(name: str, later: Sequence[Launches], earlier: Sequence[Past]) -> Comparison:
        return with_history(name, later, [past.launches for past in earlier], run_of_nights, spread)

    recent, anchor = good[-WINDOW_NIGHTS:], good[:WINDOW_NIGHTS]
    stored = [against(RECENT_NIGHTS, [launches], recent)]
    since = [past.launches for past in history if past.night.run_id > anchor[-1].night.run_id]
    if since:
        stored.append(against(REFERENCE, [*since[1 - POOLED_NIGHTS :], launches], anchor))
    direct = [interleaved(LAST_GOOD_ENGINE, launches, control)] if control else []
    before = good[-1].night.surroundings
    excuse = ""
    if not differences(tonight.surroundings, before.model_copy(update={"engine": tonight.engine})):
        if tonight.disturbed:
            excuse = "The GPU was throttled or shared while it was measured."
        elif control and any(map(losses, stored)) and _looks_worse(against("", [control], recent)):
            excuse = "The last good engine was slower than on its own nights too, so the machine is the cause."
    comparisons = (*direct, *stored)
    resources = _resource_findings(tonight, good[0].night, on_cpu)
    for comparison in direct if excuse else comparisons:
        if lost := losses(comparison):
            drift = comparison.against == REFERENCE
            findings = tuple(_finding(name, ratio, comparison.against, drift) for name, ratio in lost.items())
            why = _explain(comparison, tonight.surroundings, good[0].night.surroundings if drift else before)
            return Judgement(Status.REGRESSION, comparisons, findings + resources, why)
    plain = Judgement(Status.OK, comparisons, resources, _explain(comparisons[0], tonight.surroundings, before))
    if resources:
        return replace(plain, status=Status.REGRESSION)
    pace = comparisons[0].ratios.get("round-speed")
    if not excuse and (pace is None or pace.low < 1 - GROSS_LOSS):
        why = f"{many(comparisons[0].rounds, 'round')} with this much noise cannot rule out a large loss."
        return replace(plain, status=Status.NOISY, explanation=f"{why} {plain.explanation}")
    if excuse or _looks_worse(comparisons[0]):
        why = excuse or "It looks slower, but by no more than launches and nights differ."
        return replace(plain, status=Status.NOISY, explanation=f"{why} {plain.explanation}")
    return plain


def differences(now: Surroundings, before: Surroundings) -> list[str]:
    found = []
    if build_of(now.engine) != build_of(before.engine):
        found.append(f"the engine, from {before.engine} to {now.engine}")
    if now.driver != before.driver:
        found.append(f"the driver, from {before.driver} to {now.driver}")
    if now.power_limit_w != before.power_limit_w:
        found.append(f"the power limit, from {before.power_limit_w or 0:g} to {now.power_limit_w or 0:g} W")
    files = {"the model file": now.model != before.model, "the drafter's file": now.drafter != before.drafter}
    return found + [name for name, differs in files.items() if differs]


def what_differs(now: Surroundings, before: Surroundings) -> str:
    found = differences(now, before)
    return f"What differs: {'; '.join(found)}." if found else "Engine, driver, model and power limit are the same."


def change(ratio: Interval, *, inverse: bool = False) -> str:
    value, low, high = (
        (1 / ratio.value, 1 / ratio.high, 1 / ratio.low) if inverse else (ratio.value, ratio.low, ratio.high)
    )
    if high > 2 * value:
        return f"{value - 1:+.1%} (very uncertain)"
    return f"{value - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"


def _looks_worse(comparison: Comparison) -> bool:
    """Tokens per round, and so decode, move with the text; these two do not."""
    ratios = (comparison.ratios.get(name) for name in ("round-speed", "prefill"))
    return any(ratio and 1 / ratio.value > 1 + SUSPICIOUS_LOSS for ratio in ratios)


def _finding(metric: str, ratio: Interval, against: str, drift: bool) -> Finding:
    kind, what = {
        "decode": ("decode-speed", "Decode speed"),
        "prefill": ("prefill-speed", "Prefill speed"),
        "round-speed": ("seconds-per-round", "Seconds per round"),
        "tokens-per-round": ("acceptance", "Tokens per round"),
    }[metric]
    message = f"{what}: {change(ratio, inverse=metric == 'round-speed')} against {against}."
    return Finding(kind, f"{message} No single night showed it: this is slow drift." if drift else message)


def _resource_findings(tonight: Night, reference: Night, on_cpu: bool) -> tuple[Finding, ...]:
    findings = []
    now_mib, then_mib = tonight.peak_memory_mib or 0, reference.peak_memory_mib or 0
    allowed_mib = max(MIN_GROWTH_MIB, (CPU_MEMORY_GROWTH if on_cpu else GPU_MEMORY_GROWTH) * then_mib)
    if then_mib and now_mib > then_mib + allowed_mib:
        findings.append(Finding("memory", f"It takes {now_mib:,.0f} MiB, and took {then_mib:,.0f} at the reference."))
    now, then = tonight.context_tokens or 0, reference.context_tokens or 0
    if now < (1 - SUSPICIOUS_LOSS) * then:  # --fit gives a little more or less with what the desktop holds
        findings.append(Finding("context", f"It gives {now:,} tokens of context, and gave {then:,} at the reference."))
    return tuple(findings)


def _explain(comparison: Comparison, now: Surroundings, before: Surroundings) -> str:
    pace, tokens = (comparison.ratios.get(name) for name in ("round-speed", "tokens-per-round"))
    if not pace or not tokens:
        return what_differs(now, before)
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
        f"{what_differs(now, before)} Against {comparison.against}, "
        f"{' and '.join(names) + ' moved' if names else 'neither part of decoding moved beyond noise'}: "
        f"seconds per round {change(pace, inverse=True)}, tokens per round {change(tokens)}."
    )
