"""Serve a long run of fresh prompts."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from tuner.core.history import Sample
from tuner.core.records import Request, Task
from tuner.describe.workloads.workload import CHARACTERS_PER_TOKEN
from tuner.measure.runner import Session
from tuner.prove.long_prompt import Clock
from tuner.prove.pace import Pace

FULL_REQUESTS = 36
WANTED_REQUESTS = 18  # replies are shortened to fit this many
MIN_REPLY_TOKENS = 24
MAX_TASK_SHARE = 1 / 3  # of the soak's time, so that one long session does not take it all
MIN_REUSED_SHARE = 0.5
MIN_PREFIX_TOKENS = 256  # a hybrid resumes from a checkpoint, which may lie some hundred tokens back


def soak(session: Session, tasks: Iterable[Task], now: Clock, until: Callable[[], float]) -> list[Sample]:
    """The samples in their order. It ends at the first new disturbance of the GPU that will be taken again."""
    samples: list[Sample] = []
    total_s = until() - now()
    for task in tasks:
        if len(samples) >= FULL_REQUESTS or now() >= until() or session.will_be_retaken:
            break
        pace = Pace.of(session.samples)
        each_s = (until() - now()) / max(WANTED_REQUESTS - len(samples), WANTED_REQUESTS // 3)
        shortened = tuple(
            replace(request, max_tokens=pace.output_tokens(each_s / 2, MIN_REPLY_TOKENS, request.max_tokens))
            for request in task
        )
        cost_s = pace.seconds(_prompt_tokens(task[-1]), sum(request.max_tokens for request in shortened))
        if cost_s <= min(until() - now(), MAX_TASK_SHARE * total_s):
            samples += session.run(shortened)
    return samples


def reprocessed_prefix(samples: Sequence[Sample]) -> str:
    """A remark if most later turns of a session read its history again, or nothing. Give one launch's samples."""
    turns = [
        (history, sample.reply.cached_tokens)
        for before, sample in pairwise(samples)
        if sample.continues
        and sample.reply.prompt_ids
        and (history := before.reply.prompt_tokens + before.reply.cached_tokens) >= MIN_PREFIX_TOKENS
    ]
    lost = [history - cached for history, cached in turns if cached < MIN_REUSED_SHARE * history]
    if 2 * len(lost) <= len(turns):
        return ""
    return (
        f"In {len(lost)} of {len(turns)} later turns the server read the session's history again "
        f"({sum(lost) // len(lost):,} tokens a turn). Look at --ctx-checkpoints, --swa-full and the chat template."
    )


def _prompt_tokens(request: Request) -> float:
    return len(json.dumps([request.messages, request.fields], ensure_ascii=False)) / CHARACTERS_PER_TOKEN
