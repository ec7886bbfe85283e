"""Stopping a trial that is clearly beaten."""

import math
from collections.abc import Sequence

from tuner.core.history import Launch, Purpose
from tuner.core.records import Failure, Outcome, Request, Task
from tuner.measure.runner import Session
from tuner.prove.figures import shared_lengths, speedup
from tuner.search.state import SearchState

# The text alone moves a launch of 8 replies by 6%, so one reply by 17% and a difference of two by 24%.
REPLY_NOISE = 0.24
DEVIATIONS = 1.5
CUTOFF_FACTOR, CUTOFF_SLACK_S = 4, 10  # on one request, against the reference's time for it


def race(session: Session, tasks: Sequence[Task], mix: int, state: SearchState) -> None:
    """Kinds of prompt favour different configs, so a trial is judged only after as many of each."""
    reference = (
        {sample.request_id: sample.reply.wall_s for sample in state.reference.samples} if state.reference else {}
    )
    slowest_s = max(reference.values(), default=0)

    def limit_s(request: Request) -> float | None:
        return CUTOFF_FACTOR * slowest_s + CUTOFF_SLACK_S if request.id in reference else None

    rival = _rival(session, state)
    for done, task in enumerate(tasks, 1):
        session.run(task, limit_s if rival else lambda _: None)
        if rival and done % mix == 0 and 1 < done < len(tasks):
            so_far = Launch(session.config, Purpose.SEARCH, tuple(session.samples))
            ratio, replies = speedup(so_far, rival), len(shared_lengths([so_far, rival]))
            if ratio and math.log(ratio) < -DEVIATIONS * REPLY_NOISE / math.sqrt(replies):
                raise Failure(Outcome.BEATEN, f"At {ratio:.2f}× the best config after {replies} replies.")


def _rival(session: Session, state: SearchState) -> Launch | None:
    """The quickest launch with as much context and precision. One with less cannot push this trial off the front."""

    def bits(kv_type: object) -> float:
        return sum(state.setup.baseline.engine.kv_bits(str(kv_type)))

    return next(
        (
            launch
            for launch in state.ranked()
            if launch.context_tokens >= session.server.startup.context_tokens
            and bits(launch.config.knobs["kv_type"]) >= bits(session.config.knobs["kv_type"])
        ),
        None,
    )
