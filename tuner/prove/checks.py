"""Depth, load, soak and output under speculation, in as few launches as will do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from tuner.core.history import Launch, Purpose
from tuner.core.records import ONE_USER, Config, Finding, Load, Outcome, Task
from tuner.describe.knobs import Baseline, chain
from tuner.describe.slots import Slots
from tuner.measure.runner import Runner, Session
from tuner.predict.host_memory import prompt_cache_mib
from tuner.prove import drift
from tuner.prove.depth import prove_depth
from tuner.prove.pace import Pace
from tuner.prove.proof import Check, Proof
from tuner.prove.soak import reprocessed_prefix, soak
from tuner.prove.steadiness import (
    MIN_REQUESTS,
    Soak,
    growing_memory,
    judge_speed,
    slowness,
    unexplained,
    unsteady_speed,
)
from tuner.prove.under_load import busy_slots, fill_slots, share_tokens, soak_under

TEXTS_SHARE = 0.08  # of the time, for greedy texts under speculation
PLAIN_COST = 2  # checking those takes this many times as long as writing them did
MAX_OUTPUT_SHARE = 0.5  # beyond it that check is left out, since depth matters more
MAX_FILL_SHARE = 0.65  # of what the soak and the fill have between them
LOAD_SHARE = 0.4  # of the soak, at most. Steady speed is judged on the rest, where no request slows another
FILL_SLOWDOWN = 2  # of a whole fill, against short prompts
STEADY_REQUESTS = 24  # fewer can show a fault, but may all fall between two slow spells
MIN_REPLIES_FOR_BAD_OUTPUT = 5  # of fewer, most may loop by chance


@dataclass
class _Progress:
    """What a launch had found when it ended, however it ended."""

    stage: str = ""
    startup_s: float = 0.0  # loading and warming up
    texts: list[drift.Text] = field(default_factory=list)
    soaked: Soak = field(default_factory=Soak)
    proved: Proof = field(default_factory=Proof)


def prove(
    runner: Runner,
    base: Baseline,
    config: Config,
    tasks: Sequence[Task],
    *,
    until: float,
    load: Load = ONE_USER,
    soak_s: float = 0,
) -> Proof:
    """Stages shrink to end by `until`, on the testbed's clock. The proof says what that left unchecked.

    The soak goes on past its usual number of requests until it has lasted `soak_s`.
    """
    now = runner.testbed.now
    speculates = bool(chain(config.knobs["speculation"]))
    if now() >= until:
        why = "There was no time to fill the context, to soak the config or to check its output."
        return Proof.without(
            Check.CONTEXT, Check.STEADY_SPEED, *[Check.OUTPUT] * speculates, *[Check.LOAD] * (load != ONE_USER), why=why
        )
    progress = _Progress()

    def work(session: Session) -> None:
        nonlocal progress
        started = now()
        progress = _Progress("soak", startup_s=_startup_s(session))
        end = until
        least_s = progress.startup_s + drift.least_seconds(Pace.of(session.samples))
        if speculates and least_s < MAX_OUTPUT_SHARE * (until - started):
            progress.texts = drift.write_texts(session, now, started + TEXTS_SHARE * (until - started))
            end -= progress.startup_s + PLAIN_COST * (now() - started)
        soak_from, startup = now(), session.server.startup
        share = share_tokens(Slots.read(base.engine.split(config.argv)), load, startup)

        def soak_until() -> float:
            tokens = startup.context_tokens + share * busy_slots(load, startup)
            fill_s = FILL_SLOWDOWN * Pace.of(session.samples).seconds(tokens, 200)
            return end - min(fill_s, MAX_FILL_SHARE * (end - soak_from))

        def enough(soaked: Soak) -> bool:
            return soaked.busy_s >= soak_s or bool(unsteady_speed([one.own for one in slowness(soaked)]))

        if load != ONE_USER:
            progress.proved += soak_under(session, tasks, load, now, now() + LOAD_SHARE * (soak_until() - now()))
        progress.soaked = soak(session, tasks, now, soak_until, enough)
        if not session.will_be_retaken:
            progress.stage = "depth"
            progress.proved += prove_depth(session, now, end)
            progress.stage = "slots"
            progress.proved += fill_slots(session, load, share, now, end) if share else Proof()
        progress.stage = "done"

    launch = runner.measure(config, Purpose.PROVE, work)
    if failed := _failure(launch, progress):
        return failed
    output = _output(runner, base, config, progress.texts, until) if speculates else Proof()
    return progress.proved + output + _steadiness(runner, config, tasks, progress, until, soak_s)


def fill(runner: Runner, config: Config, *, until: float) -> Proof:
    """Depth alone."""
    if runner.testbed.now() >= until:
        return Proof.without(Check.CONTEXT, why="There was no time to fill the context.")
    progress = _Progress()

    def work(session: Session) -> None:
        progress.stage = "depth"
        progress.proved = prove_depth(session, runner.testbed.now, until)
        progress.stage = "done"

    return _failure(runner.measure(config, Purpose.PROVE, work), progress) or progress.proved


def _startup_s(session: Session) -> float:
    return session.server.startup.load_s + sum(sample.reply.wall_s for sample in session.samples)


def _failure(launch: Launch, progress: _Progress) -> Proof | None:
    if launch.outcome == Outcome.OK:
        return None
    if progress.stage == "depth":
        steps = [sample.reply for sample in launch.samples if sample.kind in ("fill", "deep")]
        reached = max((reply.prompt_tokens + reply.cached_tokens for reply in steps), default=0)
        message = (
            f"It failed after {reached:,} of {launch.context_tokens:,} tokens ({launch.outcome}). {launch.message}"
        )
        return Proof(findings=(Finding("depth", message),))
    if progress.stage == "slots":
        return Proof((Finding("depth", f"{launch.message} ({launch.outcome})"),))
    few_replies = sum(sample.timed for sample in launch.samples) < MIN_REPLIES_FOR_BAD_OUTPUT
    if launch.outcome == Outcome.BAD_OUTPUT and progress.stage == "done" and few_replies:
        return None
    return Proof(findings=(Finding(str(launch.outcome), launch.message),))


def _output(runner: Runner, base: Baseline, config: Config, texts: Sequence[drift.Text], until: float) -> Proof:
    if not any(text.drafted for text in texts):
        return drift.unchecked("nothing was drafted on its prompts" if texts else "there was no time")
    comparisons = []
    launch = runner.measure(
        base.render({**config.knobs, "speculation": "none"}),
        Purpose.PROVE,
        lambda session: comparisons.append(drift.compare(session, texts, runner.testbed.now, until)),
    )
    if launch.outcome != Outcome.OK:
        message = f"The launch without speculation, which its output is checked against, failed. {launch.message}"
        return Proof((Finding(str(launch.outcome), message),))
    return drift.judge(comparisons[-1])


def _steadiness(
    runner: Runner, config: Config, tasks: Sequence[Task], progress: _Progress, until: float, soak_s: float
) -> Proof:
    """A symptom is looked for again on a fresh launch, with the prompts in another order, before it counts."""
    on_cpu, now = runner.testbed.card.is_cpu, runner.testbed.now
    cache_mib = prompt_cache_mib(config) if on_cpu else 0
    first, second = progress.soaked, Soak()
    series = slowness(first)
    proof = Proof(notes=tuple(filter(None, [reprocessed_prefix(first.samples)])))
    if len(series) < STEADY_REQUESTS:
        why = f"Steady speed was not proved: the soak had {len(series)} comparable requests."
        proof += Proof.without(Check.STEADY_SPEED, why=why)
    memory = growing_memory(first.samples, cache_mib)
    if not memory and not unexplained(series, ()):
        return proof
    asked = {sample.request_id for sample in first.samples}
    served = [task for task in tasks if task[0].id in asked]

    def enough(soaked: Soak) -> bool:
        found = judge_speed(series, slowness(soaked), shared=on_cpu)
        return soaked.busy_s >= max(soak_s, first.busy_s) or bool(found and found.kind == "cycles")

    def work(session: Session) -> None:
        nonlocal second
        second = soak(session, Random(0).sample(served, len(served)), now, lambda: until, enough)

    has_time = now() + progress.startup_s + MIN_REQUESTS * first.busy_s / len(first.samples) < until
    if has_time and (failed := _failure(runner.measure(config, Purpose.PROVE, work), _Progress("done"))):
        return failed
    again = slowness(second)
    retaken = len(again) >= MIN_REQUESTS
    doubt = "A second soak did not show that again." if retaken else "There was no time for a second soak."
    if found := judge_speed(series, again, shared=on_cpu):
        proof += Proof((found,))
    elif seen := unexplained(series, again):
        if unsteady_speed([one.own for one in series]):
            proof += Proof.without(Check.STEADY_SPEED, why=f"{seen.message} {doubt}")
        elif not retaken or unexplained(again, series):
            why = "Other programs kept the server from the processor: try again when the machine is quiet."
            proof += Proof.without(Check.STEADY_SPEED, why=f"{seen.message} {why}")
    if memory and retaken and not growing_memory(second.samples, cache_mib):
        return proof + Proof.without(Check.STEADY_SPEED, why=f"{memory.message} {doubt}")
    return proof + Proof((memory,) if memory else ())
