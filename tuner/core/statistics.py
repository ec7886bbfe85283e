"""Estimates with 95% intervals. The unit of every list here is an independent one: a launch, or a pair of launches."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95
MAX_LOG_HALF_WIDTH = 10  # keeps a hopeless interval finite


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @property
    def rerun(self) -> "Interval":
        """Where a second measurement of the same size should land: both have this one's error."""
        return _around(self.value, math.sqrt(2) * math.log(self.high / self.value)) if self.value else self

    def over(self, other: "Interval") -> "Interval":
        """Their quotient, with their errors taken as independent."""
        return _around(self.value / other.value, math.hypot(*(math.log(it.high / it.value) for it in (self, other))))


def ratio_of_totals(tops: Sequence[float], bottoms: Sequence[float], confidence: float = CONFIDENCE) -> Interval:
    """Total tokens over total time, never a mean of rates. One unit alone gives no width."""
    top, bottom = sum(tops), sum(bottoms)
    if top <= 0 or bottom <= 0:
        return Interval(0, 0, 0)
    residuals = [len(tops) * (a / top - b / bottom) for a, b in zip(tops, bottoms, strict=True)]
    return _around(top / bottom, _half_width(residuals, confidence))


def mean_ratio(ratios: Sequence[float], confidence: float = CONFIDENCE) -> Interval:
    logs = [math.log(ratio) for ratio in ratios]
    return _around(math.exp(statistics.fmean(logs)), _half_width(logs, confidence))


def widened(interval: Interval, log_error: float, confidence: float) -> Interval:
    """With one more independent error, given as a standard deviation."""
    more = statistics.NormalDist().inv_cdf((1 + confidence) / 2) * log_error
    return _around(interval.value, math.hypot(math.log(interval.high / interval.value), more))


def _around(value: float, log_half_width: float) -> Interval:
    factor = math.exp(min(log_half_width, MAX_LOG_HALF_WIDTH))
    return Interval(value, value / factor, value * factor)


def _half_width(logs: Sequence[float], confidence: float = CONFIDENCE) -> float:
    from scipy.special import stdtrit  # slow to import, and only results need it

    if len(logs) < 2:
        return 0.0
    return float(stdtrit(len(logs) - 1, (1 + confidence) / 2)) * statistics.stdev(logs) / math.sqrt(len(logs))
