"""The load that a log shows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from tuner.core.records import Load
from tuner.describe.workloads.entries import Entry

MIN_REQUESTS_PER_S = 0.1  # at sparser arrivals a study would spend its minutes waiting for the next one


def load_of(entries: Sequence[Entry], conversations: Sequence[Sequence[int]]) -> Load | None:
    """By the best that the log tells: requests in flight, conversations under way, or arrivals.

    Each conversation is the positions of its turns in the log.
    """
    timed = [(one.request.arrival_s, one.duration_s) for one in entries if one.request]
    spans = [(start, start + duration) for start, duration in timed if start is not None and duration]
    if 2 * len(spans) > len(timed):
        return Load(_usual_overlap(spans), varies=True)
    if spans := [(min(turns), max(turns)) for turns in conversations if len(turns) > 1]:
        users = _usual_overlap(spans)
        return Load(users, varies=True) if users > 1 else None
    arrivals = [start for start, _ in timed if start is not None]
    if len(arrivals) == len(timed) > 2 and 0 < max(arrivals) <= (len(arrivals) - 1) / MIN_REQUESTS_PER_S:
        return Load.of_log((len(arrivals) - 1) / max(arrivals))
    return None


def _usual_overlap(spans: Iterable[tuple[float, float]]) -> int:
    """The median of how many are under way, as they meet it. Idle hours and one short burst both count for little."""
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    weights: dict[int, float] = defaultdict(float)
    under_way = 0
    for (at, step), (until, _) in pairwise(changes):
        under_way += step
        weights[under_way] += under_way * (until - at)
    levels = sorted(weights)
    totals = list(accumulate(weights[level] for level in levels))
    return max(1, next(level for level, total in zip(levels, totals, strict=True) if total >= totals[-1] / 2))
