"""How much of a conversation's history the server read again, and why."""

from collections.abc import Sequence
from enum import StrEnum

from tuner.core.history import Sample

SLACK_TOKENS = 16  # a template ends a prompt with a few tokens that the next turn does not have


class RereadCause(StrEnum):
    PREFIX_CHANGED = "the client changed its prefix"
    SLOT_TAKEN = "the slot was taken"
    NO_CHECKPOINT = "no checkpoint"


def reread(turn: Sample, before: Sample, others: Sequence[Sample], slots: int) -> tuple[int, str]:
    """`before` is the turn before it, and `others` are the requests of other tasks. The cause may be empty."""
    ids, history, cached = turn.reply.prompt_ids, before.reply.prompt_ids, turn.reply.cached_tokens
    tokens = min(len(history), len(ids)) - cached
    if tokens <= SLACK_TOKENS:
        return 0, ""
    kept = next((at for at, (a, b) in enumerate(zip(history, ids, strict=False)) if a != b), cached + tokens)
    if 2 * (kept - cached) < tokens:
        return tokens, RereadCause.PREFIX_CHANGED
    between = [one.reply.prompt_ids for one in others if _ended_s(before) <= _admitted_s(one) <= _admitted_s(turn)]
    if cached and any(other[:cached] == ids[:cached] for other in between):
        return tokens, RereadCause.SLOT_TAKEN  # all that was left is what another prompt shares with it
    if cached or not between:
        return tokens, RereadCause.NO_CHECKPOINT  # its state was there, and could not be wound back far enough
    busy = between + [one.reply.prompt_ids for one in others if _admitted_s(one) < _ended_s(before) < _ended_s(one)]
    conversations = sum(not any(_goes_on(later, prompt) for later in busy) for prompt in busy)
    return tokens, RereadCause.SLOT_TAKEN if conversations >= slots else ""


def _goes_on(later: Sequence[int], prompt: Sequence[int]) -> bool:
    kept = max(len(prompt) - SLACK_TOKENS, SLACK_TOKENS)
    return len(later) > len(prompt) and later[:kept] == prompt[:kept]


def _admitted_s(sample: Sample) -> float:
    """The middle of its prefill, since the two clocks that give its start differ by a little."""
    return sample.started_s + sample.reply.first_token_s - sample.reply.prompt_ms / 2000


def _ended_s(sample: Sample) -> float:
    return sample.started_s + sample.reply.wall_s
