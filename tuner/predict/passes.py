"""The target's passes as a vector of counts: those that a launch made, and those that a config would make.

All slots draft together and one batch checks them, so a pass is described by its batch, whoever filled it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tuner.core.history import Sample
from tuner.core.records import Load
from tuner.predict import host_experts
from tuner.predict.regression import Floats
from tuner.predict.speculation import Drafter, Rollback
from tuner.predict.work import CheckedDraft, Work, checked_drafts

# A pass's cost is interpolated between these numbers of tokens beyond the first. Kernels change above 8 and 16.
KNOTS = np.array([0, 1, 2, 3, 4, 7, 8, 15, 16, 24, 32, 48, 64, 128, 1024])
_AT_KNOTS = np.array([np.interp(np.arange(KNOTS[-1] + 1), KNOTS, unit) for unit in np.eye(len(KNOTS))]).T
# After the knots: the work on experts in host memory, which follows from them and the config.
HOST = slice(len(KNOTS), len(KNOTS) + host_experts.COSTS)
# Then thousands of tokens of context, passes of a new size and the second of a size, further slots,
# and for the drafter: passes with it loaded, its steps, and its steps for each further slot.
DEPTH, RESIZED, CAPTURED, SLOTS, LOADED, STEPS, SLOT_STEPS = range(HOST.stop, HOST.stop + 7)
COLUMNS = SLOT_STEPS + 1
ONE_PASS_PROMPT_TOKENS = range(32, 257)


@dataclass(frozen=True)
class Timing:
    """Some passes, and how long they took."""

    counts: Floats
    ms: float


def expected_counts(works: Sequence[Work], drafter: Drafter | None, slots: int) -> Floats:
    """For these replies, while each of the other slots serves one like them. A slot has only its share of a pass."""
    sizes = np.fromiter(chain.from_iterable(work.passes for work in works), np.intp)
    depth = sum(len(work.passes) * work.prompt_tokens for work in works) / len(sizes)
    one = _rows(sizes, depth, 1).mean(axis=0)
    chances = np.bincount(sizes) / len(sizes)
    together = np.fft.irfft(np.fft.rfft(chances, slots * len(chances) + 1) ** slots, slots * len(chances) + 1)
    counts = np.zeros(COLUMNS)
    counts[: len(KNOTS)] = together @ _AT_KNOTS[np.minimum(np.arange(len(together)) + slots - 1, KNOTS[-1])]
    counts[[DEPTH, SLOTS]] = slots * one[DEPTH], slots - 1
    counts[[RESIZED, CAPTURED]] = 1 - (1 - one[RESIZED]) ** slots, one[CAPTURED]
    if drafter:  # it steps for as long as any slot needs it to
        steps = sum(work.drafter_steps for work in works) / len(sizes)
        most = max(drafter.steps(drafter.draft_max), steps, 1)
        counts[[LOADED, STEPS, SLOT_STEPS]] = 1, most * (1 - (1 - steps / most) ** slots), steps * (slots - 1)
    counts *= len(sizes) / slots
    return counts.clip(0)


def steps_of(checked: CheckedDraft, drafter: Drafter | None) -> int:
    """A longer draft than the drafter's came from the n-gram type of a chain."""
    return drafter.steps(checked.drafted) if drafter and checked.drafted <= drafter.draft_max else 0


@lru_cache(maxsize=128)
def timings(
    samples: tuple[Sample, ...], load: Load, users: int, drafter: Drafter | None, rollback: Rollback | None
) -> list[Timing]:
    """For each reply, its rounds by the size of their batch.

    Those that waited for another's prompt are left out. So are those with fewer than `users` known replies under way,
    since the rest of their batch was ballast.
    """
    served = [_Rounds.of(one, drafter, rollback) for one in samples if one.load == load and one.reply.rounds]
    found = []
    for own in (one for one in served if one.sample.counts):
        sizes, slots, steps = own.drafted.copy(), np.ones(len(own.ms)), own.steps.copy()
        slot_steps, is_clean = np.zeros(len(own.ms)), own.ms > 0
        middles = own.ends_s - own.ms / 2000
        for other in served if load.concurrency != 1 else ():
            if other is own or other.reading_s > own.ends_s[-1] or other.ends_s[-1] < own.first_s:
                continue
            at = np.minimum(np.searchsorted(other.ends_s, middles), len(other.ms) - 1)
            is_active = (other.first_s < middles) & (middles < other.ends_s[-1])
            sizes += is_active * (1 + other.drafted[at])
            slots += is_active
            slot_steps += is_active * other.steps[at]
            steps = np.maximum(steps, is_active * other.steps[at])
            is_clean &= (own.ends_s < other.reading_s) | (own.ends_s - own.ms / 1000 > other.first_s)
        is_clean &= slots >= users
        depth = own.sample.reply.prompt_tokens + own.sample.reply.cached_tokens
        rows = _rows(sizes, depth, slots)
        again = own.again > 0
        rows[again] += _rows((sizes - own.drafted + own.again)[again], depth, slots[again])
        if drafter:
            rows[:, LOADED], rows[:, STEPS], rows[:, SLOT_STEPS] = rows[:, : len(KNOTS)].sum(axis=1), steps, slot_steps
        groups = np.frexp(sizes)[1]
        for group in np.unique(groups[is_clean]):
            chosen = is_clean & (groups == group)
            found.append(Timing(rows[chosen].sum(axis=0), float(own.ms[chosen].sum())))
    return found


def prompt_timings(samples: Sequence[Sample]) -> list[Timing]:
    alone = (one.reply for one in samples if one.load.concurrency == 1)
    return [
        Timing(_rows(np.array([reply.prompt_tokens - 1]), reply.cached_tokens, 1)[0], reply.prompt_ms)
        for reply in alone
        if reply.prompt_ms and reply.prompt_tokens in ONE_PASS_PROMPT_TOKENS
    ][:1]


def reading_seconds(samples: Sequence[Sample]) -> float:
    """For how long the server was busy with these prompts. Under a load, waits for a slot or a turn are no work."""
    if all(sample.load.concurrency == 1 for sample in samples):
        return sum(sample.reply.first_token_s for sample in samples)
    busy_s, free_from = 0.0, -np.inf
    for end, length in sorted((one.started_s + one.reply.first_token_s, one.reply.prompt_ms / 1000) for one in samples):
        busy_s, free_from = busy_s + min(length, end - free_from), end
    return busy_s


@dataclass(frozen=True)
class _Rounds:
    sample: Sample
    drafted: NDArray[np.intp]
    again: NDArray[np.intp]  # the tokens of a second pass
    steps: Floats
    ms: Floats
    ends_s: Floats
    reading_s: float  # when the server began on its prompt
    first_s: float

    @classmethod
    def of(cls, sample: Sample, drafter: Drafter | None, rollback: Rollback | None) -> "_Rounds":
        rounds, first_s = checked_drafts(sample.reply.rounds, rollback), sample.started_s + sample.reply.first_token_s
        drafted, again = np.array([(one.drafted, (one.right + 1) * one.second_pass) for one in rounds], np.intp).T
        steps = [steps_of(one, drafter) for one in rounds]
        ms = np.array([one.ms for one in rounds])
        ends_s, reading_s = first_s + np.cumsum(ms) / 1000, first_s - sample.reply.prompt_ms / 1000
        return cls(sample, drafted, again, np.array(steps, float), ms, ends_s, reading_s, first_s)


def _rows(sizes: NDArray[np.intp], depth_tokens: float, slots: Floats | int) -> Floats:
    rows = np.zeros((len(sizes), COLUMNS))
    rows[:, : len(KNOTS)] = _AT_KNOTS[np.minimum(sizes, KNOTS[-1])]
    rows[:, DEPTH], rows[:, SLOTS] = slots * depth_tokens / 1000, slots - 1
    rows[:1, RESIZED] = 1
    rows[1:, RESIZED] = sizes[1:] != sizes[:-1]
    rows[1:, CAPTURED] = rows[:-1, RESIZED] > rows[1:, RESIZED]
    return rows
