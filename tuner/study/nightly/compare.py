"""One night's launches against earlier ones, or against the last good engine's.

Round N has the same prompts and seeds every night, so launches are compared round by round.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

from tuner.core.history import Launch, Sample
from tuner.core.records import ONE_USER
from tuner.core.statistics import Interval, mean_ratio, ratio_of_totals, widened
from tuner.prove.figures import decode_speedup, paired_ratios, prefill_speedup, shared_lengths, speedup
from tuner.prove.goal import Launches
from tuner.study.nightly.night import Comparison, TextCounts

CONFIDENCE = 0.995  # a night makes up to eight comparisons, and a watch runs for years
ASSUMED_NIGHTS = 2  # the weight of an assumed spread between nights, against the measured one
TOKENS_PER_ROUND = "tokens-per-round"

Ratio = Callable[[Launch, Launch], float | None]


def round_speedup(launch: Launch, reference: Launch, *, by_prompt: bool = True) -> float | None:
    """How many times sooner a round ends, among rounds of the same prompt and draft length. The text drops out."""
    ours, theirs = _round_times(launch, by_prompt), _round_times(reference, by_prompt)
    weights = {key: min(len(ours[key]), len(theirs[key])) for key in ours.keys() & theirs.keys()}
    ours_ms, theirs_ms = (
        sum(weight * statistics.median(times[key]) for key, weight in weights.items()) for times in (ours, theirs)
    )
    return theirs_ms / ours_ms if ours_ms and theirs_ms else None


def yield_ratio(launch: Launch, reference: Launch) -> float | None:
    """Of tokens per round, on the prompts that both answered."""
    shared = shared_lengths([launch, reference])
    ours, theirs = (
        tokens_per_round([one for one in each.counted if one.request_id in shared]) for each in (launch, reference)
    )
    return ours / theirs if ours and theirs else None


def count_rounds(samples: Sequence[Sample]) -> int:
    """A round yields one token more than it accepts."""
    return sum(max(one.reply.decoded_tokens - one.reply.accepted, 0) for one in samples)


def tokens_per_round(samples: Sequence[Sample]) -> float | None:
    rounds = count_rounds(samples)
    return sum(one.reply.decoded_tokens for one in samples) / rounds if rounds else None


def speedup_under_load(launch: Launch, reference: Launch) -> float | None:
    """The queue is in it. A lone user has none, so decode and prefill say it all."""
    return None if launch.load == ONE_USER else speedup(launch, reference)


METRICS: dict[str, Ratio] = {
    "requests": speedup_under_load,
    "decode": decode_speedup,
    "prefill": prefill_speedup,
    "round-speed": round_speedup,
    TOKENS_PER_ROUND: yield_ratio,
}


def interleaved(against: str, tonight: Launches, control: Launches) -> Comparison:
    """Whatever the night did to the machine, it did to both."""
    by_metric = {name: paired_ratios(tonight, control, ratio) for name, ratio in METRICS.items()}
    ratios = {name: mean_ratio(found, CONFIDENCE) for name, found in by_metric.items() if len(found) > 1}
    best = {name: max(by_metric[name]) for name in ratios}
    return Comparison(against=against, rounds=len(by_metric["decode"]), ratios=ratios, best_round=best)


def with_history(
    against: str,
    later: Sequence[Launches],
    earlier: Sequence[Launches],
    run_of_nights: Sequence[Launches],
    assumed_spread: float,
) -> Comparison:
    """A machine differs from night to night by more than its launches show, so `run_of_nights` tells by how much."""
    ratios, best, rounds = {}, {}, 0
    for name, ratio in METRICS.items():
        by_round: dict[int, list[float]] = defaultdict(list)
        for launch in (launch for night in later for launch in night):
            by_round[launch.round] += [found for night in earlier for found in paired_ratios([launch], night, ratio)]
        means = [statistics.geometric_mean(found) for found in by_round.values() if found]
        rounds = max(rounds, len(means))
        if len(means) > 1:
            assumed = 0 if name == TOKENS_PER_ROUND else assumed_spread  # the machine does not choose the tokens
            error = _spread(run_of_nights, ratio, assumed) * math.sqrt(1 / len(later) + 1 / len(earlier))
            ratios[name] = widened(mean_ratio(means, CONFIDENCE), error, CONFIDENCE)
            best[name] = max(means)
    return Comparison(against=against, rounds=rounds, ratios=ratios, best_round=best)


def on_pinned_text(
    comparison: Comparison, tonight: TextCounts | None, earlier: Sequence[TextCounts | None]
) -> Comparison:
    """With tokens per round from the text that tonight shares with earlier nights, where there is one."""
    alike = [one.rounds for one in earlier if one and tonight and one.text_run_id == tonight.text_run_id]
    pairs = [
        (statistics.fmean(then), now)
        for name, now in (tonight.rounds if tonight else {}).items()
        if (then := [rounds[name] for rounds in alike if name in rounds])
    ]
    if len(pairs) < 2:
        return comparison
    ratio = ratio_of_totals([then for then, _ in pairs], [now for _, now in pairs], CONFIDENCE)
    ratios, best = comparison.ratios | {TOKENS_PER_ROUND: ratio}, comparison.best_round | {TOKENS_PER_ROUND: ratio.high}
    return comparison.model_copy(update={"ratios": ratios, "best_round": best, "pinned_replies": len(pairs)})


def wander(night: Launches) -> float:
    """How far the time of a round differs between one night's launches. Nights will differ by no less."""
    logs = [math.log(found) for one in night if (found := round_speedup(one, night[0], by_prompt=False))]
    return statistics.stdev(logs) if len(logs) > 2 else 0.0


def log_half_width(interval: Interval) -> float:
    return math.log(interval.high / interval.value)


def _spread(run_of_nights: Sequence[Launches], ratio: Ratio, assumed: float) -> float:
    """From each night's step to the next, which a slow drift hardly widens, less what their launches explain."""
    variances = [assumed**2] * ASSUMED_NIGHTS
    for before, after in pairwise(run_of_nights):
        if len(logs := [math.log(found) for found in paired_ratios(after, before, ratio)]) > 1:
            variances.append((statistics.fmean(logs) ** 2 - statistics.variance(logs) / len(logs)) / 2)
    return math.sqrt(max(statistics.fmean(variances), 0))


def _round_times(launch: Launch, by_prompt: bool) -> dict[tuple[str, int], list[float]]:
    times = defaultdict(list)
    for sample in launch.counted:
        for one in sample.reply.rounds:
            times[sample.request_id if by_prompt else "", one.drafted].append(one.ms)
    return times
