"""Which configs deserve a row on the front."""

from collections.abc import Mapping, Sequence

from tuner.core import pareto
from tuner.core.history import Launch
from tuner.describe.engine import kv_bits
from tuner.prove.figures import decode_speedup, paired, paired_ratios, prefill_speedup, speedup
from tuner.prove.proof import Quality

Arm = Sequence[Launch]
"""The launches of one config."""

MIN_GAIN = 1.02  # less is not worth a change of flags, however sure
SINGLE_LAUNCH_NOISE = 1.15  # about twice what the text alone makes of the ratio of two launches
MIN_CONTEXT_GAIN = 1.1
MIN_MEMORY_GAIN = 1.05
DIVERGENCE_NOISE = 0.003  # another batch size alone moves the next token's distribution about this much


def front(ranked: Sequence[Arm], quality: Mapping[str, Quality], *, keep_first: bool = False) -> list[Arm]:
    """Over speed, context, memory and cache quality."""
    return pareto.front(ranked, lambda a, b: _holds_more(a, b, quality) or _is_quicker(a, b), keep_first=keep_first)


def offers_more(arm: Arm, rows: Sequence[Arm]) -> bool:
    """Whether it has more context or precision, or takes less memory, than each of these, whatever its speed."""
    return all(_holds_more(arm, row, {}) for row in rows)


def _is_quicker(arm: Arm, other: Arm) -> bool:
    for compare in (speedup, decode_speedup, prefill_speedup):
        if gain := paired(arm, other, compare):
            if gain.low > 1 and gain.value > MIN_GAIN:
                return True
        elif any(ratio > SINGLE_LAUNCH_NOISE for ratio in paired_ratios(arm, other, compare)):
            return True
    return False


def _holds_more(arm: Arm, other: Arm, quality: Mapping[str, Quality]) -> bool:
    ours, theirs = (str(one[0].config.knobs["kv_type"]) for one in (arm, other))
    if ours in quality and theirs in quality:
        more_precise = quality[ours].divergence < quality[theirs].divergence - DIVERGENCE_NOISE
    else:
        more_precise = sum(kv_bits(ours)) > sum(kv_bits(theirs))
    more_context = arm[0].context_tokens > MIN_CONTEXT_GAIN * other[0].context_tokens
    our_mib, their_mib = (max(launch.peak_memory_mib for launch in one) for one in (arm, other))
    return more_precise or more_context or MIN_MEMORY_GAIN * our_mib < their_mib
