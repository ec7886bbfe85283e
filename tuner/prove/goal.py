"""What a study is after: the one definition of feasible, of better, and of the front."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.core import pareto
from tuner.core.history import Launch
from tuner.core.records import Config, Knobs
from tuner.core.statistics import CONFIDENCE, Interval, mean_ratio
from tuner.describe.engine import kv_bits
from tuner.prove.figures import decode_speedup, paired, paired_ratios, prefill_speedup, speedup
from tuner.prove.proof import Quality

Launches = Sequence[Launch]
"""Those of one config."""

MIN_GAIN = 1.02  # less is not worth a change of flags, however sure
FALSE_CLAIMS = 0.03  # at 0.05, real launches of an n-gram config gave 6%: their noise is skewed
SINGLE_LAUNCH_NOISE = 1.15  # about twice what the text alone makes of the ratio of two launches
MIN_CONTEXT_GAIN = 1.1
MIN_MEMORY_GAIN = 1.05
DIVERGENCE_NOISE = 0.003  # another batch size alone moves the next token's distribution about this much
RECALL_SLACK = 0.25  # a fact or two out of twelve come and go with rounding


@dataclass(frozen=True)
class Goal:
    """To serve the workload soonest, giving up none of this context and cache precision."""

    context_tokens: int = 0
    kv_type: str = "f16"
    max_quality_loss: float | None = None  # nats of divergence that a cache type may have over `kv_type`
    quality: Mapping[str, Quality] = field(default_factory=dict)  # of the cache types that were measured
    bits: Callable[[str], tuple[float, float]] = kv_bits

    def feasible(self, launches: Launches) -> bool:
        return self.allows(launches[0].config.knobs, launches[0].context_tokens)

    def allows(self, knobs: Knobs, context_tokens: int) -> bool:
        return context_tokens >= self.context_tokens and self.precise_enough(str(knobs["kv_type"]))

    def precise_enough(self, kv_type: str) -> bool:
        if all(bits >= own for bits, own in zip(self.bits(kv_type), self.bits(self.kv_type), strict=True)):
            return True
        found, own = self.quality.get(kv_type), self.quality.get(self.kv_type)
        if not found or not own or self.max_quality_loss is None:
            return False
        return found.divergence <= own.divergence + self.max_quality_loss and found.recall >= own.recall - RECALL_SLACK

    @staticmethod
    def better(gain: Interval | None) -> bool:
        """Whether a speed-up is beyond noise, and worth having."""
        return gain is not None and gain.low > 1 and gain.value > MIN_GAIN

    def winners(self, contenders: Mapping[Config, Launches], baseline: Launches) -> list[Config]:
        """Those that are better than the baseline, the quickest first.

        Each contender is one more chance of a false claim, so they share the allowance for one.
        """
        confidence = max(CONFIDENCE, 1 - 2 * FALSE_CLAIMS / max(len(contenders), 1))
        gains = {
            config: mean_ratio(ratios, confidence)
            for config, launches in contenders.items()
            if len(ratios := paired_ratios(launches, baseline)) > 1
        }
        return sorted((one for one in gains if self.better(gains[one])), key=lambda one: -gains[one].value)

    def front(self, ranked: Sequence[Launches], *, keep_first: bool = False) -> list[Launches]:
        """Over speed, context, memory and cache quality."""
        return pareto.front(
            ranked, lambda a, b: self._holds_more(a, b) or self._is_quicker(a, b), keep_first=keep_first
        )

    def _is_quicker(self, ours: Launches, theirs: Launches) -> bool:
        for figure in (speedup, decode_speedup, prefill_speedup):
            if gain := paired(ours, theirs, figure):
                if self.better(gain):
                    return True
            elif any(ratio > SINGLE_LAUNCH_NOISE for ratio in paired_ratios(ours, theirs, figure)):
                return True
        return False

    def _holds_more(self, ours: Launches, theirs: Launches) -> bool:
        our_type, their_type = (str(one[0].config.knobs["kv_type"]) for one in (ours, theirs))
        if our_type in self.quality and their_type in self.quality:
            more_precise = self.quality[our_type].divergence < self.quality[their_type].divergence - DIVERGENCE_NOISE
        else:
            more_precise = sum(self.bits(our_type)) > sum(self.bits(their_type))
        more_context = ours[0].context_tokens > MIN_CONTEXT_GAIN * theirs[0].context_tokens
        our_mib, their_mib = (max(launch.peak_memory_mib for launch in one) for one in (ours, theirs))
        return more_precise or more_context or MIN_MEMORY_GAIN * our_mib < their_mib
