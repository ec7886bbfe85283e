"""Whether a run of requests kept its speed and its memory."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, groupby, pairwise

import numpy as np

from tuner.core.history import Sample
from tuner.core.records import Finding, Reply

MIN_REQUESTS = 9
MIN_REQUESTS_ALIKE = 3
SHALLOW_TOKENS = 512  # below this, depth hardly moves a round's time
DEPTH_STEP = 1.3
FAST_SHARE = 0.1  # of the requests set the usual speed, so a server may be slow in all the others
# Real cycles run 2 to 4 times slower. Requests of a steady launch on a GPU stay well within this.
SLOW = 1.6
MIN_SLOW_REQUESTS = 3
SCATTERED_SHARE = 0.15  # of the requests, where the slow ones do not come in a row
MIN_SPELLS_IN_ONE_SOAK = 3
DECAY = 1.25
MIN_GROWTH_MIB = 32  # from each third of the run to the next


@dataclass
class Soak:
    """Requests that were served one at a time."""

    samples: list[Sample] = field(default_factory=list)
    cpu_waits_s: list[float] = field(default_factory=list)  # by which other programs may have delayed each

    @property
    def busy_s(self) -> float:
        return sum(one.reply.prompt_ms + one.reply.decode_ms for one in self.samples) / 1000


@dataclass(frozen=True)
class Slowness:
    """A request's seconds per round over those of its launch's fastest requests."""

    request_id: str
    seen: float
    own: float  # the least of it that other programs do not explain


def slowness(soak: Soak) -> list[Slowness]:
    """Of each request that has its like.

    Tokens per second move with the text, so rounds are compared, and only with rounds that did the same work.
    """
    times: dict[tuple[str, int, int, bool], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index, sample in enumerate(soak.samples):
        if sample.flaw or sample.reply.disturbance:
            continue
        band = int(math.log(max(_depth(sample.reply) / SHALLOW_TOKENS, 1), DEPTH_STEP))
        for one in sample.reply.rounds:
            if one.ms > 0:  # on a recurrent hybrid, a draft that is partly rejected costs a second pass
                times[sample.kind, band, one.drafted, one.accepted < one.drafted][index].append(one.ms)
    rounds: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for by_request in times.values():
        if len(by_request) >= MIN_REQUESTS_ALIKE:
            usual_ms = float(np.quantile([np.median(ms) for ms in by_request.values()], FAST_SHARE))
            for index, ms in by_request.items():
                rounds[index] += [(each, usual_ms) for each in ms]
    found = []
    for index in sorted(rounds):
        taken_ms, expected_ms = np.transpose(rounds[index])
        seen = float(np.median(taken_ms / expected_ms))
        unhindered = float((taken_ms.sum() - 1000 * soak.cpu_waits_s[index]) / expected_ms.sum())
        found.append(Slowness(soak.samples[index].request_id, seen, min(seen, max(unhindered, 1))))
    return found


def unsteady_speed(values: Sequence[float]) -> Finding | None:
    """What one soak shows, by each request's slowness."""
    if len(values) < MIN_REQUESTS:
        return None
    spells = _slow_spells(values)
    slow = [value for spell in spells for value in spell]
    in_a_row = sum(len(spell) for spell in spells if len(spell) > 1) >= MIN_SLOW_REQUESTS
    often = in_a_row or len(slow) >= max(MIN_SLOW_REQUESTS, SCATTERED_SHARE * len(values))
    if often and min(values[values.index(slow[0]) :]) < DECAY:
        return Finding(
            "cycles",
            f"Speed comes and goes: in {len(slow)} of {len(values)} requests, "
            f"a round of decoding took {np.median(slow):.1f}× as long as in the others.",
        )
    first, _, last = np.array_split(values, 3)
    ratio = np.median(last) / np.median(first)
    if ratio >= DECAY and last.min() > np.quantile(first, 0.75) and last[-1] >= DECAY * np.median(first):
        return Finding("decay", f"Over {len(values)} requests, a round of decoding came to take {ratio:.1f}× as long.")
    if often:
        return Finding("decay", f"Over {len(values)} requests, a round came to take {np.median(slow):.1f}× as long.")
    return None


def judge_speed(first: Sequence[Slowness], second: Sequence[Slowness], *, shared: bool) -> Finding | None:
    """The server's own fault: neither other programs nor the prompts explain it, and it came again.

    Without a second soak, one on a `shared` device must have shown it again and again.
    """
    costly = _always_slow([*first, *second])
    one, other = ([each.own for each in soak if each.request_id not in costly] for soak in (first, second))
    found = unsteady_speed(one)
    if found and len(second) >= MIN_REQUESTS:
        again = unsteady_speed(other)
        return again and (found if found.kind == "cycles" else again)
    recurs = sum(len(spell) > 1 for spell in _slow_spells(one)) >= MIN_SPELLS_IN_ONE_SOAK
    return found if recurs or not shared else None


def unexplained(first: Sequence[Slowness], second: Sequence[Slowness]) -> Finding | None:
    """What the first soak saw, whoever caused it, unless the prompts did."""
    costly = _always_slow([*first, *second])
    return unsteady_speed([each.seen for each in first if each.request_id not in costly])


def _always_slow(requests: Sequence[Slowness]) -> Collection[str]:
    """The prompts that came more than once and were slow each time."""
    by_prompt = defaultdict(list)
    for one in requests:
        by_prompt[one.request_id].append(one.seen >= SLOW)
    return {request_id for request_id, slow in by_prompt.items() if len(slow) > 1 and all(slow)}


def _slow_spells(values: Sequence[float]) -> list[list[float]]:
    """A slow start is none."""
    warm = dropwhile(lambda value: value >= SLOW, values)
    return [list(spell) for slow, spell in groupby(warm, lambda value: value >= SLOW) if slow]


def growing_memory(samples: Sequence[Sample], allowed_mib: float) -> Finding | None:
    """Scratch buffers grow once with the deepest prompt yet, and a cache up to `allowed_mib`. A leak goes on."""
    replies = [sample.reply for sample in samples if sample.reply.memory_mib and not sample.reply.disturbance]
    deepest = np.maximum.accumulate([_depth(reply) for reply in replies])
    steps = [
        after.memory_mib - before.memory_mib
        for (before, after), record in zip(pairwise(replies), deepest, strict=False)
        if _depth(after) <= max(DEPTH_STEP * record, SHALLOW_TOKENS)
    ]
    if len(steps) < MIN_REQUESTS - 1 or sum(steps) <= allowed_mib:
        return None
    if min(third.sum() for third in np.array_split(steps, 3)) < MIN_GROWTH_MIB:
        return None
    return Finding(
        "growing-memory", f"Memory grew by {sum(steps):,.0f} MiB over {len(replies)} requests, and was still growing."
    )


def _depth(reply: Reply) -> int:
    return reply.prompt_tokens + reply.cached_tokens + reply.output_tokens // 2
