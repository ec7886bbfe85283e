"""Serve a long run of the workload's prompts."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from random import Random
from statistics import fmean, mode

from tuner.core.history import Sample
from tuner.core.records import Request, Task
from tuner.describe.workloads.workload import CHARACTERS_PER_TOKEN
from tuner.measure.runner import Session
from tuner.prove.long_prompt import Clock
from tuner.prove.pace import Pace
from tuner.prove.steadiness import Soak

SOAK_TASKS = 30  # of the workload; they are served again and again
FULL_REQUESTS = 36  # where there is time
LOOK_AGAIN = 1.2  # times as many requests as at the last look
MIN_REPLY_TOKENS = 24
MAX_TASK_SHARE = 1 / 3  # of the soak's time, so that one long session does not take it all
MIN_REREAD_TOKENS = 128  # a hybrid resumes from a checkpoint, which may lie some hundred tokens back


def soak(
    session: Session, tasks: Sequence[Task], now: Clock, until: Callable[[], float], enough: Callable[[Soak], bool]
) -> Soak:
    """Serve the tasks one at a time, in a new order each time round, until there is `enough` or no time.

    It ends at the first new disturbance of the GPU that will be taken again.
    """
    soaked, total_s, look_at = Soak(), until() - now(), float(FULL_REQUESTS)
    for lap in count():
        before = len(soaked.samples)
        for task in Random(lap).sample(tasks, len(tasks)) if lap else tasks:
            if now() >= until() or session.will_be_retaken:
                return soaked
            pace = Pace.of(session.samples)
            cut = shortened(task, pace, total_s / FULL_REQUESTS / 3, lap)
            cost_s = pace.seconds(prompt_tokens(task[-1]), sum(request.max_tokens for request in cut))
            if cost_s <= min(until() - now(), MAX_TASK_SHARE * total_s):
                waited_s = session.server.cpu_wait_s()
                samples = session.serve([cut])
                soaked.samples += samples
                soaked.cpu_waits_s += [max(session.server.cpu_wait_s() - waited_s, 0)] * len(samples)
            if len(soaked.samples) >= look_at:
                look_at = LOOK_AGAIN * len(soaked.samples)
                if enough(soaked):
                    return soaked
        if len(soaked.samples) == before:
            break
    return soaked


def shortened(task: Task, pace: Pace, reply_s: float, lap: int = 0) -> Task:
    """With replies that take about that long, and with other seeds in each lap."""
    return tuple(
        replace(
            request,
            max_tokens=pace.output_tokens(reply_s, MIN_REPLY_TOKENS, request.max_tokens),
            seed=request.seed and request.seed + lap,
        )
        for request in task
    )


def reprocessed_prefix(samples: Sequence[Sample]) -> str:
    """A remark if most later turns of a session read its history again, or nothing."""
    turns = [one for one in samples if one.continues and one.reply.prompt_ids]
    lost = [one for one in turns if one.reread_tokens > max(one.reply.cached_tokens, MIN_REREAD_TOKENS)]
    if 2 * len(lost) <= len(turns):
        return ""
    cause = mode([one.reread_cause for one in lost if one.reread_cause] or [""])
    return (
        f"In {len(lost)} of {len(turns)} later turns the server read the session's history again "
        f"({fmean(one.reread_tokens for one in lost):,.0f} tokens a turn){cause and ': '}{cause}. "
        "Check --cache-ram, --ctx-checkpoints, --swa-full and the chat template."
    )


def prompt_tokens(request: Request) -> float:
    return len(json.dumps([request.messages, request.fields], ensure_ascii=False)) / CHARACTERS_PER_TOKEN
