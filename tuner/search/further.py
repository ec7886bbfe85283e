"""Further prompts, each answered once, that widen the text on which n-gram configs are scored.

Trials share a few prompts so that they can be compared. On so few, one perfect copy makes the longest draft look best.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.history import FURTHER
from tuner.core.records import Outcome, Task
from tuner.measure.runner import Session
from tuner.predict.speculation import speculation_of
from tuner.search.state import SearchState
from tuner.setup.sizing import MAX_TASKS, Prompts


def answer_further(session: Session, prompts: Prompts, state: SearchState, spare_s: float) -> None:
    """One of each kind that trials share at a time. They are untimed, since no other trial has their like."""
    speculation, shared = speculation_of(session.config.knobs, state.setup.baseline.engine), prompts.search()
    if not speculation.ngram or _has_cost_a_trial(state, shared):
        return
    answered = {one.request_id for launch in (*state.informative, *state.earlier.texts) for one in launch.samples}
    kinds, ids = {task[0].kind for task in shared}, {request.id for task in shared for request in task}
    tasks = [
        tuple(replace(request, kind=FURTHER, timed=False) for request in task)
        for task in prompts.search(MAX_TASKS)[len(shared) :]
        if task[0].kind in kinds and task[0].id not in answered
    ]
    task_s = sum(one.reply.wall_s for one in session.samples if one.request_id in ids) / len(shared)
    mix = min(prompts.workload.mix, len(shared))
    for start in range(0, len(tasks), mix):
        if spare_s < mix * task_s or session.will_be_retaken:
            return
        for task in tasks[start : start + mix]:
            spare_s -= sum(one.reply.wall_s for one in session.run(task))


def _has_cost_a_trial(state: SearchState, shared: Sequence[Task]) -> bool:
    """A prompt that fails on any config would otherwise rule out the n-gram ones alone, and all of them."""
    failures = (Outcome.CRASH, Outcome.HANG, Outcome.OUT_OF_MEMORY)
    failed = (trial.launch for trial in state.trials if trial.launch and trial.outcome in failures)
    return any(one.request_id == shared[-1][0].id for launch in failed for one in launch.samples)
