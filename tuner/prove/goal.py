"""What a study is after: the one definition of feasible, of better, and of the front."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tuner.core import pareto
from tuner.core.history import Launch
from tuner.core.records import ONE_USER, Config, Knobs, Load
from tuner.core.slo import Slo
from tuner.core.statistics import Interval
from tuner.describe.engine import kv_bits
from tuner.prove.estimate import Estimates
from tuner.prove.figures import broken_slos, decode_speedup, paired, paired_ratios, prefill_speedup, speedup
from tuner.prove.proof import Divergence, Quality

Launches = Sequence[Launch]
"""Those of one config."""

MIN_GAIN = 1.02  # less is not worth a change of flags, however sure
LOG_MIN_GAIN = math.log(MIN_GAIN)
WORTHWHILE_GAIN = 1.05  # a verdict is open while a gain of this size is neither shown nor ruled out
FALSE_CLAIMS = 0.01  # for one look. Real noise is skewed, and an open verdict is looked at again
NEAR_LARGEST = 0.92  # where the wanted context is out of reach, the last few tokens are not worth any speed
SINGLE_LAUNCH_NOISE = 1.15  # about twice what the text alone makes of the ratio of two launches
MIN_CONTEXT_GAIN = 1.1
MIN_MEMORY_GAIN = 1.05
DIVERGENCE_NOISE = 0.003  # another batch size alone moves the next token's distribution about this much
RECALL_SLACK = 0.25  # a fact or two out of twelve come and go with rounding


@dataclass(frozen=True)
class Goal:
    """To serve the workload soonest under its load, within these limits of latency, context and cache precision."""

    context_tokens: int = 0
    kv_type: str = "f16"
    load: Load = ONE_USER
    slos: tuple[Slo, ...] = ()
    max_quality_loss: float | None = None  # nats of divergence that a cache type may have over `kv_type`
    quality: Mapping[str, Quality] = field(default_factory=dict)  # of the cache types that were measured
    bits: Callable[[str], tuple[float, float]] = kv_bits
    divergences: Mapping[str, Divergence] = field(default_factory=dict)  # of the other models that were measured

    def __str__(self) -> str:
        limits = [
            f"{self.context_tokens:,} tokens of context",
            f"a KV cache as precise as {self.kv_type}",
            *map(str, self.slos),
        ]
        return f"{', '.join(limits[:-1])} and {limits[-1]}"

    def feasible(self, launches: Launches) -> bool:
        return self.holds(launches[0]) and not broken_slos(launches, self.slos)

    def holds(self, launch: Launch) -> bool:
        return self.allows(launch.config.knobs, launch.context_tokens)

    def allows(self, knobs: Knobs, context_tokens: int) -> bool:
        """Another model needs leave to lose quality, and its cache gets what is left of that."""
        goal = self
        if "model" in knobs:
            found = self.divergences.get(str(knobs["model"]))
            if not found or self.max_quality_loss is None or found.nats > self.max_quality_loss:
                return False
            goal = replace(self, max_quality_loss=self.max_quality_loss - found.nats)
        return context_tokens >= self.context_tokens and goal.precise_enough(str(knobs["kv_type"]))

    def precise_enough(self, kv_type: str) -> bool:
        if all(bits >= own for bits, own in zip(self.bits(kv_type), self.bits(self.kv_type), strict=True)):
            return True
        found, own = self.quality.get(kv_type), self.quality.get(self.kv_type)
        if not found or not own or self.max_quality_loss is None:
            return False
        return found.divergence <= own.divergence + self.max_quality_loss and found.recall >= own.recall - RECALL_SLACK

    def largest_context(self, launches: Launches) -> int:
        return max((one.context_tokens for one in launches if replace(self, context_tokens=0).holds(one)), default=0)

    def within_reach(self, kv_types: Sequence[str], largest_context: Callable[["Goal"], int]) -> "Goal":
        """This goal, or the nearest that can be had. Precision gives way before context, in the order given."""
        for goal in (self, *(replace(self, kv_type=name) for name in kv_types if not self.precise_enough(name))):
            if (reach := largest_context(goal)) >= goal.context_tokens:
                return goal
        return replace(goal, context_tokens=int(NEAR_LARGEST * reach))

    @staticmethod
    def better(gain: Interval | None) -> bool:
        """Whether a speed-up is beyond noise, and worth having."""
        return gain is not None and gain.low > 1 and gain.value > MIN_GAIN

    @staticmethod
    def may_be_better(gain: Interval | None) -> bool:
        return gain is None or gain.high >= WORTHWHILE_GAIN

    @staticmethod
    def more_evidence(gain: Interval | None) -> float:
        """How many times as much again would show this gain or rule it out, if its figure stays."""
        if gain is None:
            return 2
        margin = max(math.log(gain.value), math.log(WORTHWHILE_GAIN / gain.value))
        return max((math.log(gain.high / gain.value) / margin) ** 2 - 1, 0.5)

    def gains(
        self, estimates: Estimates, contenders: Sequence[Config], baseline: Config, attempt: int = 1
    ) -> dict[Config, Interval | None]:
        """With intervals wide enough for a claim: each contender and each attempt is one more chance of a false one."""
        confidence = 1 - 2 * FALSE_CLAIMS / max(len(contenders), 1) / attempt**2
        return {it: estimates.gain(it.id, baseline.id, confidence) for it in contenders}

    def loss_alone(self, estimates: Estimates, config: Config, baseline: Config) -> Interval | None:
        """Its speed-up for a lone user, where the load varies through the day and that figure forbids it."""
        alone = estimates.gain(config.id, baseline.id, load=ONE_USER) if self.load.varies else None
        return alone if alone and self.load != ONE_USER and (alone.high < 1 or MIN_GAIN * alone.value < 1) else None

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
        if ours[0].config.knobs.get("model") != theirs[0].config.knobs.get("model"):
            return True  # which of two models is the better one is the user's to say
        our_type, their_type = (str(one[0].config.knobs["kv_type"]) for one in (ours, theirs))
        if our_type in self.quality and their_type in self.quality:
            more_precise = self.quality[our_type].divergence < self.quality[their_type].divergence - DIVERGENCE_NOISE
        else:
            more_precise = sum(self.bits(our_type)) > sum(self.bits(their_type))
        more_context = ours[0].context_tokens > MIN_CONTEXT_GAIN * theirs[0].context_tokens
        our_mib, their_mib = (max(launch.peak_memory_mib for launch in one) for one in (ours, theirs))
        return more_precise or more_context or MIN_MEMORY_GAIN * our_mib < their_mib
