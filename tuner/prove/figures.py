"""Launches into the figures that are quoted, and into comparisons on the same prompts."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tuner.core.history import Launch, Sample
from tuner.core.statistics import Interval, mean_ratio, ratio_of_totals

MIN_TOKENS_FOR_OWN_RATE = 8  # a shorter reply is priced at its launch's rate

Lengths = Mapping[str, float]
Comparison = Callable[[Launch, Launch], float | None]


@dataclass(frozen=True)
class Figures:
    seconds_per_request: Interval
    decode_tokens_per_s: Interval
    prefill_tokens_per_s: Interval
    first_token_s: Interval
    acceptance: float | None  # accepted of proposed
    accepted_of_generated: float | None
    energy_j_per_token: float | None
    context_tokens: int
    peak_memory_mib: float
    launches: int
    replies: int


def shared_lengths(launches: Sequence[Launch]) -> Lengths:
    """The prompts that all of these answered well, each with its mean reply length.

    Each config samples its own text. Pricing all at one length keeps a short answer from passing for a quick one.
    """
    lengths = [{one.request_id: one.reply.decoded_tokens for one in launch.counted} for launch in launches]
    return {
        key: statistics.fmean(one[key] for one in lengths) for key in lengths[0] if all(key in one for one in lengths)
    }


def request_seconds(launch: Launch, lengths: Lengths) -> list[float]:
    """The time to serve each of these prompts: the wait for the first token, then the reply at its shared length."""
    counted = launch.counted
    pooled = _seconds_per_token(counted)
    return [
        one.reply.first_token_s
        + lengths[one.request_id]
        * (_seconds_per_token([one]) if one.reply.decoded_tokens >= MIN_TOKENS_FOR_OWN_RATE else pooled)
        for one in counted
        if one.request_id in lengths
    ]


def speedup(launch: Launch, reference: Launch) -> float | None:
    """How many times sooner `launch` served the prompts that both answered."""
    lengths = shared_lengths([launch, reference])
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


def figures(launches: Sequence[Launch], peers: Sequence[Launch] = ()) -> Figures:
    """One config's figures, on the prompts that its peers of the same round answered well too.

    Intervals are over launches. A single launch has only its requests to go by.
    """
    units: list[list[tuple[Sample, float]]] = []
    for launch in launches:
        same_round = [peer for peer in peers if peer.round == launch.round]
        lengths = shared_lengths([launch, *(peer for peer in same_round if peer is not launch)])
        lengths = lengths or shared_lengths([launch])
        samples = [one for one in launch.counted if one.request_id in lengths]
        units.append(list(zip(samples, request_seconds(launch, lengths), strict=True)))
    units = [unit for unit in units if unit] if len(units) > 1 else [[pair] for pair in units[0]]
    replies = [one.reply for unit in units for one, _ in unit]

    def total(of: Callable[[Sample], float]) -> list[float]:
        return [sum(of(one) for one, _ in unit) for unit in units]

    counts = [float(len(unit)) for unit in units]
    drafted, accepted = sum(reply.drafted for reply in replies), sum(reply.accepted for reply in replies)
    generated = sum(reply.output_tokens for reply in replies)
    energy_j = sum(reply.energy_j or 0 for reply in replies)
    return Figures(
        seconds_per_request=ratio_of_totals([sum(seconds for _, seconds in unit) for unit in units], counts),
        decode_tokens_per_s=ratio_of_totals(
            total(lambda one: one.reply.decoded_tokens), total(lambda one: one.reply.decode_ms / 1000)
        ),
        prefill_tokens_per_s=ratio_of_totals(
            total(lambda one: one.reply.prompt_tokens), total(lambda one: one.reply.prompt_ms / 1000)
        ),
        first_token_s=ratio_of_totals(total(lambda one: one.reply.first_token_s), counts),
        acceptance=accepted / drafted if drafted else None,
        accepted_of_generated=accepted / generated if drafted else None,
        energy_j_per_token=energy_j / generated if energy_j else None,
        context_tokens=min(launch.context_tokens for launch in launches),
        peak_memory_mib=max(launch.peak_memory_mib for launch in launches),
        launches=len(launches),
        replies=len(replies),
    )


def _shared(*launches: Launch) -> list[list[Sample]]:
    lengths = shared_lengths(launches)
    return [[one for one in launch.counted if one.request_id in lengths] for launch in launches]


def _seconds_per_token(samples: Sequence[Sample]) -> float:
    tokens = sum(one.reply.decoded_tokens for one in samples)
    return sum(one.reply.decode_ms for one in samples) / 1000 / tokens if tokens else 0.0
