"""Launches into the figures that are quoted, and into comparisons on the same prompts.

Each is of one load: the launch's own, or with `Launch.under` another that it served.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tuner.core.history import Launch, Sample
from tuner.core.records import ONE_USER, Load
from tuner.core.slo import Slo
from tuner.core.statistics import Interval, mean_ratio, ratio_of_totals

MIN_TOKENS_FOR_OWN_RATE = 8  # a shorter reply is priced at its launch's rate

Lengths = Mapping[str, float]
Comparison = Callable[[Launch, Launch], float | None]


@dataclass(frozen=True)
class Percentiles:
    p50: float
    p90: float


@dataclass(frozen=True)
class Rereading:
    """History that the server had read before, and read again."""

    share: float  # of all prompt tokens
    seconds_per_request: float
    cause: str  # of most of it; empty where that cannot be told


@dataclass(frozen=True)
class Figures:
    seconds_per_request: Interval  # queueing included, at one reply length for all configs; this is minimised
    decode_tokens_per_s: Interval  # by the server's clock, without each reply's first token
    prefill_tokens_per_s: Interval  # by the server's clock, without cached tokens
    first_token_s: Interval  # the mean wait for the first token
    acceptance: float | None  # accepted over drafted tokens
    accepted_of_generated: float | None  # accepted over generated tokens
    energy_j_per_token: float | None  # of the whole card, for each generated token
    context_tokens: int  # what one request can use
    peak_memory_mib: float  # over what the card held before the launch; on a CPU, the server's resident memory
    launches: int  # how many were timed
    replies: int  # how many were timed
    load: Load  # the users or the rate that these figures are for
    output_tokens_per_s: Interval  # of all users together, by the client's clock
    user_tokens_per_s: Interval  # as one user sees a reply come, after its first token
    ttft_ms: Percentiles  # from a request's planned start to its first token
    tpot_ms: Percentiles  # the time for each further token
    goodput_requests_per_s: float | None  # requests that keep every --slo limit; null without limits
    rereading: Rereading | None  # history that was read again: its `share`, `seconds_per_request`, likely `cause`


def shared_lengths(launches: Sequence[Launch]) -> Lengths:
    """The prompts that all of these answered well, each with its mean reply length.

    Each config samples its own text. Pricing all at one length keeps a short answer from passing for a quick one.
    """
    lengths = [{one.request_id: one.reply.decoded_tokens for one in launch.counted} for launch in launches]
    return {
        key: statistics.fmean(one[key] for one in lengths) for key in lengths[0] if all(key in one for one in lengths)
    }


def request_seconds(launch: Launch, lengths: Lengths) -> list[float]:
    """The time to serve each of these prompts: the wait for the first token, then the reply at its shared length.

    Under a load, a request is charged the queue in proportion to its time in a slot. Its own wait is a matter of its
    place in the order, and of how long the replies ahead of it happened to be.
    """
    counted = launch.counted
    pooled = _seconds_per_token(counted)

    def seconds(one: Sample) -> float:
        token_s = _seconds_per_token([one]) if one.reply.decoded_tokens >= MIN_TOKENS_FOR_OWN_RATE else pooled
        first_s = one.reply.first_token_s if launch.load == ONE_USER else one.reply.prompt_ms / 1000
        return (first_s + lengths[one.request_id] * token_s) * one.stretch

    return [seconds(one) for one in counted if one.request_id in lengths]


def speedup(launch: Launch, reference: Launch) -> float | None:
    """How many times sooner `launch` served the prompts that both answered under the same load."""
    lengths = shared_lengths([launch, reference]) if launch.load == reference.load else {}
    return sum(request_seconds(reference, lengths)) / sum(request_seconds(launch, lengths)) if lengths else None


def decode_speedup(launch: Launch, reference: Launch) -> float | None:
    ours, theirs = (_seconds_per_token(samples) for samples in _shared(launch, reference))
    return theirs / ours if ours and theirs else None


def prefill_speedup(launch: Launch, reference: Launch) -> float | None:
    ours, theirs = (sum(one.reply.prompt_ms for one in samples) for samples in _shared(launch, reference))
    return theirs / ours if ours and theirs else None


def paired_ratios(
    launches: Sequence[Launch], references: Sequence[Launch], compare: Comparison = speedup
) -> list[float]:
    """One ratio for each round that both took part in. Requests of one launch are not independent; rounds are."""
    by_round = {reference.round: reference for reference in references}
    return list(filter(None, (compare(one, by_round[one.round]) for one in launches if one.round in by_round)))


def paired(launches: Sequence[Launch], references: Sequence[Launch], compare: Comparison = speedup) -> Interval | None:
    """None with fewer than two rounds, which say nothing of the noise."""
    ratios = paired_ratios(launches, references, compare)
    return mean_ratio(ratios) if len(ratios) > 1 else None


def figures(launches: Sequence[Launch], peers: Sequence[Launch] = (), slos: Sequence[Slo] = ()) -> Figures:
    """One config's figures, on the prompts that its peers of the same round answered well too.

    Intervals are over launches. A single launch has only its requests to go by.
    """
    units: list[list[tuple[Sample, float]]] = []
    load = launches[0].load
    clock_s: dict[int, float] = {}
    for launch in (one.under(load) for one in launches if load in one.loads or one.load == load):
        same_round = [peer.under(load) for peer in peers if peer.round == launch.round and load in peer.loads]
        clock_s |= _clock_shares(launch)
        lengths = shared_lengths([launch, *(peer for peer in same_round if peer.samples is not launch.samples)])
        lengths = lengths or shared_lengths([launch])
        samples = [one for one in launch.counted if one.request_id in lengths]
        units.append(list(zip(samples, request_seconds(launch, lengths), strict=True)))
    units = [unit for unit in units if unit] if len(units) > 1 else [[pair] for pair in units[0]]
    samples = [one for unit in units for one, _ in unit]
    replies = [one.reply for one in samples]

    def total(of: Callable[[Sample], float]) -> list[float]:
        return [sum(of(one) for one, _ in unit) for unit in units]

    counts = [float(len(unit)) for unit in units]
    drafted, accepted = sum(reply.drafted for reply in replies), sum(reply.accepted for reply in replies)
    generated = sum(reply.output_tokens for reply in replies)
    energy_j = sum(reply.energy_j or 0 for reply in replies)
    served_s = total(lambda one: clock_s[id(one)])
    good = sum(all(slo.seconds(one) <= slo.limit_s for slo in slos) for one in samples)
    return Figures(
        seconds_per_request=ratio_of_totals([sum(seconds for _, seconds in unit) for unit in units], counts),
        decode_tokens_per_s=ratio_of_totals(
            total(lambda one: one.reply.decoded_tokens), total(lambda one: one.reply.decode_ms / 1000)
        ),
        prefill_tokens_per_s=ratio_of_totals(
            total(lambda one: one.reply.prompt_tokens), total(lambda one: one.reply.prompt_ms / 1000)
        ),
        first_token_s=ratio_of_totals(total(lambda one: one.ttft_s), counts),
        acceptance=accepted / drafted if drafted else None,
        accepted_of_generated=accepted / generated if drafted else None,
        energy_j_per_token=energy_j / generated if energy_j else None,
        context_tokens=min(launch.context_tokens for launch in launches),
        peak_memory_mib=max(launch.peak_memory_mib for launch in launches),
        launches=len(launches),
        replies=len(replies),
        load=load,
        output_tokens_per_s=ratio_of_totals(total(lambda one: one.reply.output_tokens), served_s),
        user_tokens_per_s=ratio_of_totals(
            total(lambda one: one.reply.decoded_tokens), total(lambda one: one.reply.wall_s - one.reply.first_token_s)
        ),
        ttft_ms=_percentiles_ms([one.ttft_s for one in samples]),
        tpot_ms=_percentiles_ms([one.tpot_s for one in samples if one.tpot_s is not None]),
        goodput_requests_per_s=good / sum(served_s) if slos and sum(served_s) else None,
        rereading=rereading(samples),
    )


def broken_slos(launches: Sequence[Launch], slos: Sequence[Slo]) -> list[str]:
    """A sentence for each limit that these launches' requests, taken together, do not keep."""
    samples = [one for launch in launches for one in launch.counted]
    reached = {slo: _percentile([slo.seconds(one) for one in samples], slo.percentile) for slo in slos}
    return [
        f"It misses {slo} with {launches[0].load}: p{slo.percentile:g} was {1000 * seconds:,.0f} ms."
        for slo, seconds in reached.items()
        if seconds > slo.limit_s
    ]


def rereading(samples: Sequence[Sample]) -> Rereading | None:
    causes: Counter[str] = Counter()
    for one in samples:
        causes[one.reread_cause] += one.reread_tokens
    if not causes.total():
        return None
    prompt_tokens = sum(one.reply.prompt_tokens + one.reply.cached_tokens for one in samples)
    lost_ms = sum(one.reply.prompt_ms * one.reread_tokens / max(one.reply.prompt_tokens, 1) for one in samples)
    cause = next((cause for cause, _ in causes.most_common() if cause), "")
    return Rereading(causes.total() / prompt_tokens, lost_ms / 1000 / len(samples), cause)


def _clock_shares(launch: Launch) -> dict[int, float]:
    """By each sample's identity, its share of the time for which the launch served."""
    load, timed = launch.load, [one for one in launch.samples if one.timed and one.load == launch.load]
    if load == ONE_USER:
        return {id(one): one.latency_s for one in timed}
    if load.concurrency:  # Little's law: exactly that many requests were in the system throughout
        return {id(one): one.reply.service_s * one.stretch / load.concurrency for one in timed}
    ends_s = [one.planned_s + one.latency_s for one in timed]
    span_s = max(ends_s, default=0) - min((one.planned_s for one in timed), default=0)
    return {id(one): span_s / len(timed) for one in timed}


def _percentiles_ms(seconds: Sequence[float]) -> Percentiles:
    return Percentiles(1000 * _percentile(seconds, 50), 1000 * _percentile(seconds, 90))


def _percentile(values: Sequence[float], percent: float) -> float:
    """Interpolated between neighbours, as by numpy and vLLM."""
    ordered, place = sorted(values) or [0.0], max(len(values) - 1, 0) * percent / 100
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def _shared(*launches: Launch) -> list[list[Sample]]:
    lengths = shared_lengths(launches)
    return [[one for one in launch.counted if one.request_id in lengths] for launch in launches]


def _seconds_per_token(samples: Sequence[Sample]) -> float:
    tokens = sum(one.reply.decoded_tokens for one in samples)
    return sum(one.reply.decode_ms for one in samples) / 1000 / tokens if tokens else 0.0
