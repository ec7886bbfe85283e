"""The speed-ups that are quoted: timed on a few replies, and corrected by counts on many.

Which text a config happens to write moves its speed far more than the machine does. So each launch's decoding time is
multiplied by the predicted time for a token on the counted text over that on the launch's own replies. A wrong
prediction is wrong on both sides: it widens the interval and does not move the figure.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from tuner.core.history import Launch, Sample
from tuner.core.records import Load
from tuner.core.statistics import CONFIDENCE, Interval, mean_ratio, widened
from tuner.prove.figures import paired_ratios

Argv = tuple[str, ...]


class Counts(BaseModel):
    """One config's predicted decoding time under one load. All of a comparison's counts are of the same tasks."""

    argv: Argv
    load: Load
    task_ms: tuple[float, ...]
    task_kinds: tuple[int, ...]  # each task's place in the workload's mix
    replies: int
    tokens: int
    timed_ms_per_token: dict[int, float]  # of its launches' own replies, by round


class Estimated(BaseModel):
    """A trial's speed-up over the user's config, from its one launch and the counted text."""

    gain: Interval
    counts: Counts


@dataclass(frozen=True)
class Estimates:
    launches: Mapping[Argv, Sequence[Launch]]
    counts: Sequence[Counts] = ()

    def corrected(self, argv: Argv) -> list[Launch]:
        """As if each launch had written the counted text."""
        counts = {one.load: one for one in self.counts if one.argv == argv}
        return [
            replace(
                launch, samples=tuple(_corrected(one, launch.round, counts.get(one.load)) for one in launch.samples)
            )
            for launch in self.launches[argv]
        ]

    def gain(self, argv: Argv, over: Argv, confidence: float = CONFIDENCE, load: Load | None = None) -> Interval | None:
        """None with fewer than two rounds, which say nothing of the noise."""
        timed, text_error = self._parts(argv, over, confidence, load)
        return timed and widened(timed, text_error, confidence)

    def lacks_text(self, argv: Argv, over: Argv) -> bool:
        """Whether the counted text is the larger part of the interval, so that more rounds would hardly narrow it."""
        timed, text_error = self._parts(argv, over, CONFIDENCE, None)
        whole = timed and widened(timed, text_error, CONFIDENCE)
        return bool(
            timed and whole and math.log(whole.high / whole.low) > math.sqrt(2) * math.log(timed.high / timed.low)
        )

    def _parts(self, argv: Argv, over: Argv, confidence: float, load: Load | None) -> tuple[Interval | None, float]:
        """The interval over the rounds, and the standard error that the counted text adds to it."""
        load = load or self.launches[argv][0].load
        counts = [next((it for it in self.counts if (it.argv, it.load) == (one, load)), None) for one in (argv, over)]
        sides = (self.corrected(one) if all(counts) else self.launches[one] for one in (argv, over))
        ours, theirs = ([launch.under(load) for launch in side] for side in sides)
        if len(ratios := paired_ratios(ours, theirs)) < 2:
            return None, 0
        error = _text_error(counts[0], counts[1]) if counts[0] and counts[1] else 0
        return mean_ratio(ratios, confidence), error * max(map(_decode_share, (ours, theirs)))


def _corrected(sample: Sample, round: int, counts: Counts | None) -> Sample:
    if not sample.counts or not counts or round not in counts.timed_ms_per_token:
        return sample
    reply, factor = sample.reply, sum(counts.task_ms) / counts.tokens / counts.timed_ms_per_token[round]
    wall_s = reply.first_token_s + factor * (reply.wall_s - reply.first_token_s)
    return replace(sample, reply=replace(reply, decode_ms=factor * reply.decode_ms, wall_s=wall_s))


def _text_error(ours: Counts, theirs: Counts) -> float:
    """The standard error of the logarithm of their ratio. The mix of kinds is fixed, so it adds nothing."""
    misses = np.array(ours.task_ms) / sum(ours.task_ms) - np.array(theirs.task_ms) / sum(theirs.task_ms)
    by_kind = (misses[np.array(ours.task_kinds) == kind] for kind in set(ours.task_kinds))
    return math.sqrt(sum(len(some) * some.var(ddof=1) if len(some) > 1 else some[0] ** 2 for some in by_kind))


def _decode_share(launches: Sequence[Launch]) -> float:
    """Of the time that the server spent on the replies. Time in its queue grows with both parts."""
    replies = [sample.reply for launch in launches for sample in launch.counted]
    decode_ms = sum(reply.decode_ms for reply in replies)
    return decode_ms / (decode_ms + sum(reply.prompt_ms for reply in replies))
