"""Whether a run of requests kept its speed and its memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tuner.core.history import Sample
from tuner.core.records import Finding, Reply

MIN_REQUESTS = 9
MIN_REQUESTS_ALIKE = 3
SHALLOW_TOKENS = 512  # below this, depth hardly moves a round's time
DEPTH_STEP = 1.3
# Real cycles run 2 to 4 times slower. Requests of a steady launch on a GPU stay well within this: docs/proofs.md.
SLOW = 1.6
MIN_SLOW_REQUESTS = 3
DECAY = 1.25
MIN_AGREEMENT = 0.85  # a correlation
MIN_GROWTH_MIB = 32  # from each third of the run to the next

Slowness = Sequence[float]


def slowness(samples: Sequence[Sample]) -> list[float]:
    """For each request, its seconds per round over those of the launch's faster requests; NaN if it has no like.

    Tokens per second move with the text, so rounds are compared, and only with rounds that did the same work.
    """
    times: dict[tuple[str, int, int, bool], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index, sample in enumerate(samples):
        if sample.flaw or sample.reply.disturbance:
            continue
        band = int(math.log(max(_depth(sample.reply) / SHALLOW_TOKENS, 1), DEPTH_STEP))
        for one in sample.reply.rounds:
            if one.ms > 0:  # on a recurrent hybrid, a draft that is partly rejected costs a second pass
                times[sample.kind, band, one.drafted, one.accepted < one.drafted][index].append(one.ms)
    ratios: list[list[float]] = [[] for _ in samples]
    for by_request in times.values():
        if len(by_request) >= MIN_REQUESTS_ALIKE:
            usual_ms = float(np.quantile([np.median(ms) for ms in by_request.values()], 0.25))
            for index, ms in by_request.items():
                ratios[index] += [each / usual_ms for each in ms]
    return [float(np.median(each)) if each else math.nan for each in ratios]


def judged(series: Slowness) -> list[float]:
    return [value for value in series if not math.isnan(value)]


def unsteady_speed(series: Slowness) -> Finding | None:
    values = judged(series)
    if len(values) < MIN_REQUESTS:
        return None
    first, _, last = np.array_split(values, 3)
    ratio = np.median(last) / np.median(first)
    if ratio >= DECAY and last.min() > np.quantile(first, 0.75) and last[-1] >= DECAY * np.median(first):
        return Finding("decay", f"Over {len(values)} requests, a round of decoding came to take {ratio:.1f}× as long.")
    warm = next(index for index, value in enumerate([*values, 0]) if value < SLOW)  # a slow start is no cycle
    slow = [value for value in values[warm:] if value >= SLOW]
    if len(slow) >= MIN_SLOW_REQUESTS and any(one >= SLOW > then for one, then in pairwise(values[warm:])):
        return Finding(
            "cycles",
            f"Speed comes and goes: in {len(slow)} of {len(values)} requests, "
            f"a round of decoding took {np.median(slow):.1f}× as long as in the others.",
        )
    return None


def unsteady_twice(first: Sequence[Sample], second: Sequence[Sample], *, shared: bool) -> Finding | None:
    """What two launches both showed on the same prompts in another order, unless those prompts are the cause.

    On a `shared` device other programs slow any launch now and then, but not two of them at the same requests.
    """
    one, other = slowness(first), slowness(second)
    found = unsteady_speed(one) and unsteady_speed(other)
    by_prompt = {sample.request_id: value for sample, value in zip(first, one, strict=True)}
    same_prompts = _agreement([by_prompt.get(sample.request_id, math.nan) for sample in second], other)
    same_places = _agreement(one, other)
    if same_prompts >= MIN_AGREEMENT and same_prompts > same_places:
        return None
    return None if shared and same_places < MIN_AGREEMENT else found


def _agreement(one: Slowness, other: Slowness) -> float:
    pairs = np.log([pair for pair in zip(one, other, strict=False) if not math.isnan(sum(pair))])
    if len(pairs) < MIN_REQUESTS or not pairs.std(axis=0).all():
        return 0.0
    return float(np.corrcoef(pairs.T)[0, 1])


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
    return Finding("growing-memory", f"Memory grew by {sum(steps):,.0f} MiB over {len(replies)} requests, to the end.")


def _depth(reply: Reply) -> int:
    return reply.prompt_tokens + reply.cached_tokens + reply.output_tokens // 2
