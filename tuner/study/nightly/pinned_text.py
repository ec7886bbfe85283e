"""One text, written once and dictated to the deployed drafter every night.

Its rounds on that text depend neither on the machine nor on luck, so they compare with any earlier night's.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.core.history import Launch, Purpose, Sample, Trial
from tuner.core.records import Config, Load, Outcome, PinnedText, Task, Value
from tuner.describe.dialect import server_facts
from tuner.measure.runner import Session
from tuner.predict.speculation import Speculation, speculation_of
from tuner.prove.counting import MIN_COUNTED_TASKS
from tuner.search.trials import Trials
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts
from tuner.study.harness import Harness
from tuner.study.nightly.compare import count_rounds
from tuner.study.nightly.night import TextCounts

COUNTING_SHARE, MAX_COUNTING_S = 0.1, 120  # of the budget; the night that writes the text takes as long again
MAX_TASKS = 128
MIN_WAVES = 3  # of requests that a launch has time for, since it must wait for its last
OVERTIME = 1.5  # for a night that is slower than the one that wrote the text


def count_on_pinned_text(
    harness: Harness, prompts: Prompts, timed: Launch, earlier: Sequence[TextCounts]
) -> TextCounts | None:
    """None where there is nothing to count, or where only free replies can tell."""
    setup, now = harness.setup, harness.testbed.now
    speculation = speculation_of(harness.config.knobs, setup.baseline.engine, setup.target.architecture)
    if not speculation.drafter and not speculation.ngram:
        return None
    if speculation.drafter and not speculation.drafter.can_be_pinned:
        return _left_to_free_replies(harness, "these drafts do not follow from the text alone")
    terms, tasks = _terms(setup, speculation), prompts.soak(harness.settings.seed, MAX_TASKS)
    if sum(map(len, tasks)) < MIN_COUNTED_TASKS:
        return _left_to_free_replies(harness, "the workload has too few prompts")
    seconds = min(COUNTING_SHARE * harness.settings.budget, MAX_COUNTING_S)
    first = next((one for one in earlier if one.holds_for(terms)), None)
    harness.tell("Counting tokens per round on the pinned text." if first else "Writing a text to count rounds on.")
    wide, users = _on_many_slots(harness, timed, tasks, seconds)

    def measure(users: int, work: Callable[[Session, int], object]) -> Launch:
        """Many slots may fail where the deployed ones do not: v1.0 can abort on them with a hybrid and its drafter."""
        launch = harness.runner.measure(wide, Purpose.COUNT, lambda session: work(session, users))
        if launch.outcome == Outcome.OK:
            return launch
        return harness.runner.measure(harness.config, Purpose.COUNT, lambda session: work(session, 1))

    if first:
        seconds *= OVERTIME
        launch = harness.store.launches(first.text_run_id, traces=True, purpose=Purpose.COUNT)[-1]
    else:
        launch = measure(users, lambda session, users: session.serve(tasks, Load(users), until=now() + seconds))
    replies = _pinned(launch) if first else launch.counted
    texts = [PinnedText(one.request_id, one.kind, one.reply.prompt_ids, one.reply.output_ids) for one in replies]
    if speculation.ngram and speculation.ngram.lookup.rule == "mod":
        users = 1  # all slots fill its one table, so its drafts would depend on how their requests overlap
    if launch.outcome == Outcome.OK:  # a launch of its own, since a drafter may remember what it has written
        launch = measure(users, lambda session, users: session.pinned(texts, users, until=now() + seconds))
    if launch.outcome != Outcome.OK:
        return _left_to_free_replies(harness, f"the launch for it ended in {launch.outcome} (log: {launch.log_path})")
    if len(counted := _pinned(launch)) < MIN_COUNTED_TASKS:
        flaw = next((one.flaw for one in launch.samples if one.pinned and one.flaw), "")
        return _left_to_free_replies(harness, flaw or "the budget is too small for it")
    return TextCounts(
        text_run_id=first.text_run_id if first else harness.run.id,
        terms=terms,
        tokens=sum(one.reply.decoded_tokens for one in counted),
        rounds={one.request_id: count_rounds([one]) for one in counted},
    )


def _terms(setup: Setup, speculation: Speculation) -> dict[str, Value]:
    """Another model or sampler would write other text. Other settings of the drafts trade their tokens for time."""
    base, shaping = setup.baseline, server_facts().shapes_replies
    drafting = ("speculation", *base.engine.speculation_knobs)
    return {
        "model": setup.target.fingerprint,
        "sampling": " ".join(
            sorted(shlex.join([it.name, *it.values]) for it in base.command.flags if it.name in shaping)
        ),
        "counts_correction": setup.target.is_recurrent and speculation.rollback.counts_correction,
        **{knob: value for knob, value in base.config.knobs.items() if knob in drafting},
    }


def _on_many_slots(harness: Harness, timed: Launch, tasks: Sequence[Task], seconds: float) -> tuple[Config, int]:
    """With as many users as are sure to be answered in time, even if serving them together gains nothing."""
    setup, testbed = harness.setup, harness.testbed
    trials = Trials(harness.config, [Trial(timed.config, timed.outcome, launch=timed)])
    space = setup.problem(setup.fit(testbed.limit_mib, testbed.limits_mib), trials, can_launch=testbed.can_launch).space
    config = replace(space, context_tokens=timed.context_tokens).on_many_slots(harness.config, tasks) or harness.config
    request_s = sum(one.reply.service_s for one in timed.counted) / len(timed.counted) / (timed.load.concurrency or 1)
    return config, max(min(int(config.knobs["parallel"]), int(seconds / request_s / MIN_WAVES)), 1)


def _pinned(launch: Launch) -> list[Sample]:
    return [one for one in launch.samples if one.pinned and not one.flaw]


def _left_to_free_replies(harness: Harness, why: str) -> TextCounts | None:
    harness.remarks.append(f"No text was pinned, so only a large loss of tokens per round can show: {why}.")
    return None
