"""One night of one study: time the deployed config, prove it, judge it, and search with the time that is left."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tuner.core.errors import TunerError
from tuner.core.history import Launch, Purpose
from tuner.core.records import Card, Finding, Outcome
from tuner.core.text import many
from tuner.prove.compare import failure
from tuner.prove.figures import figures
from tuner.prove.goal import Goal, Launches
from tuner.prove.quality import kv_quality
from tuner.search.samplers import find_sampler
from tuner.setup.progress import Consent, Watcher
from tuner.setup.sizing import Prompts
from tuner.study.harness import Harness, harnessed, served
from tuner.study.nightly import judge
from tuner.study.nightly.compare import count_rounds, tokens_per_round
from tuner.study.nightly.history import accepted_history, flag_lines, timed_launches, traffic_digest, watched_study
from tuner.study.nightly.last_good import as_it_ran, pinned_image, pinned_program
from tuner.study.nightly.night import NIGHTLY, Circumstances, Night, Offer, Status
from tuner.study.nightly.pinned_text import count_on_pinned_text
from tuner.study.nightly.search import search_for_better
from tuner.study.subject import ServerUnderTest

TIMING_SHARE, MAX_TIMING_S = 0.6, 400  # of the budget
SOAK_SHARE = 0.1  # of the budget
MAX_ROUNDS = 30
REFERENCE_ROUNDS = 10
REPLIES_S = 5  # in a launch. Launches differ by more than the replies within one, so many short ones tell the most
MIN_SEARCH_LAUNCHES = 20  # fewer could not confirm what they found


@dataclass(frozen=True)
class Watched:
    """A study's night, for the reports."""

    study: str
    card: Card
    night: Night


def watch(server: ServerUnderTest, *, accept: bool, search: bool, watcher: Watcher, consent: Consent) -> Watched:
    find_sampler(server.settings.sampler)
    server = server.as_deployed()
    with harnessed(
        server, NIGHTLY, watcher, consent, find_study=partial(watched_study, server), tolerant=True
    ) as harness:
        harness.tell(f"Watching {harness.study.name} on {harness.testbed.identity}.")
        night = _measured(harness, accept).having(notes=tuple(harness.notes))
        harness.run.conclusion = night  # an interrupted search must not lose the night
        if search and not harness.setup.lacking:
            night = night.having(offer=_offer(harness), notes=tuple(harness.notes))
            harness.run.conclusion = night
        return Watched(harness.study.name, harness.testbed.card, night)


def _measured(harness: Harness, accept: bool) -> Night:
    setup, testbed = harness.setup, harness.testbed
    night = _blank(harness)
    history = accepted_history(harness)
    if setup.lacking:
        if not history and not harness.server.study:  # it has never run, so the fault may be a typing error
            raise setup.lacking
        return _failed(harness, night, history, [Finding(str(Outcome.REJECTED_FLAG), str(setup.lacking))])
    timing_s = min(TIMING_SHARE * harness.settings.budget, MAX_TIMING_S)
    until = testbed.now() + timing_s
    past = (
        [] if accept else [judge.Past(one, timed_launches(harness.store, one)) for one in judge.worth_loading(history)]
    )
    if sizing := past[0].night.sizing if past else None:  # so that every night answers the same
        prompts = setup.prompts(sizing)
    else:
        probe, sized = harness.size(timing_s / REFERENCE_ROUNDS, replies_s=REPLIES_S)
        if sized is None or probe.outcome != Outcome.OK:
            return _failed(harness, night, history, harness.findings([probe]))
        prompts = sized
    # A round keeps the prompts and the load that it had on earlier nights, though a built-in workload may grow.
    workload, load = prompts.workload, past[0].night.load if past else setup.load
    workload = replace(workload, confirm=workload.confirm[: workload.nightly_tasks], load=load)
    whole, prompts = prompts, Prompts(workload, prompts.sizing, harness.settings.seed)
    if load != setup.load:
        harness.remarks.append(f"It was timed with {load}, like the reference. Run --accept to watch {setup.load}.")
    launches, control = _time(harness, _control(harness, night, history) if past else None, prompts, past, until)
    night = night.having(
        sizing=prompts.sizing,
        load=load,
        context_tokens=launches[0].context_tokens or None,
        **_figures(served(launches)),
    )
    if findings := harness.findings(launches):
        return _failed(harness, night, history, findings)
    earlier = [] if accept else [one.counts for one in history if one.counts]
    if counts := count_on_pinned_text(harness, whole, served(launches)[0], earlier):
        night = night.having(counts=counts, tokens_per_round=counts.tokens_per_round)
    lossier = _lossier_cache(harness, past[0].launches[0]) if past else ()
    proof = harness.prove(prompts, until=harness.until, soak_share=SOAK_SHARE)
    harness.remarks += proof.all_notes
    night = night.having(depth=proof.depth, unchecked=proof.unchecked)
    if proof.findings:
        return _failed(harness, night, history, proof.findings)
    if (rounds := len(_longest(past) or launches)) < judge.MIN_ROUNDS and not control:
        harness.remarks.append(
            f"The reference has only {many(rounds, 'round')}, so only large losses can show. "
            "Take it again with --accept and a larger --budget."
        )
    if not past:
        return night.having(status=Status.REFERENCE, explanation=_why_reference(night, history))
    night = judge.judge(night, served(launches), control, past, on_cpu=testbed.card.is_cpu)
    return night.having(status=Status.REGRESSION, findings=night.findings + lossier) if lossier else night


def _offer(harness: Harness) -> Offer | None:
    left_s = harness.until - harness.testbed.now()
    timed = [one.total_s for one in harness.store.launches(harness.run.id) if one.purpose == Purpose.CONFIRM]
    if left_s < MIN_SEARCH_LAUNCHES * statistics.median(timed or [0]):
        harness.remarks.append("No time was left to search for a better config.")
        return None
    try:
        offer = search_for_better(harness.setup, harness.testbed, harness.store, harness.study, left_s, harness.watcher)
    except TunerError as error:  # the night's own verdict stands
        harness.remarks.append(f"The search could not run. {error.cause}")
        return None
    if not offer:
        harness.remarks.append("The search found no better config.")
    return offer


def _blank(harness: Harness) -> Night:
    setup, testbed = harness.setup, harness.testbed
    return Night(
        run_id=harness.run.id,
        started_at=time.time(),
        watched=traffic_digest(setup),
        status=Status.FAILED,
        surroundings=Circumstances(
            engine=testbed.identity,
            driver=testbed.card.driver,
            power_limit_w=testbed.card.power_limit_w,
            model=setup.target.fingerprint,
            drafter=setup.drafter.fingerprint if setup.drafter else None,
            model_weights=setup.target.weights_digest,
            drafter_weights=setup.drafter.weights_digest if setup.drafter else "",
            flags=flag_lines(setup.given_argv),
            env=dict(setup.env),
        ),
        argv=harness.config.argv,
        load=setup.load,
        program=pinned_program(setup),
        image=pinned_image(harness),
    )


def _control(harness: Harness, night: Night, history: Sequence[Night]) -> Harness | None:
    if not (wanted := judge.to_run_again(night, history)):
        return None
    name, earlier = wanted
    if not (found := as_it_ran(earlier, harness)):
        harness.remarks.append(
            f"{name.capitalize()}, on {earlier.engine}, is no longer available, so its stored nights are used."
        )
    return found


def _time(
    harness: Harness, control: Harness | None, prompts: Prompts, past: Sequence[judge.Past], until: float
) -> tuple[Launches, Launches]:
    """Tonight's launches, and those that the control served."""
    longest = _longest(past)

    def enough(ours: Launches, theirs: Launches) -> bool:
        if theirs and not failure(theirs):
            return judge.is_settled(served(ours), served(theirs))
        return 0 < len(longest) <= len(ours) or judge.is_settled(served(ours), longest)

    rounds = MAX_ROUNDS if control else len(longest) or REFERENCE_ROUNDS
    ours, theirs = harness.time(control, prompts, rounds, until=until, enough=enough)
    if failed := failure(theirs):
        harness.remarks.append(f"The earlier server no longer runs, so its stored nights are used: {failed.message}")
    return ours, () if failed else served(theirs)


def _longest(past: Sequence[judge.Past]) -> Launches:
    return max((one.launches for one in past if one.night.is_good), key=len, default=())


def _failed(harness: Harness, night: Night, history: Sequence[Night], findings: Sequence[Finding]) -> Night:
    lost = judge.resource_findings(night, history[0], on_cpu=harness.testbed.card.is_cpu) if history else []
    return night.having(findings=(*findings, *lost), explanation=judge.what_differs(night, history))


def _lossier_cache(harness: Harness, reference: Launch) -> tuple[Finding, ...]:
    """As in a study, a less precise type has to be measured, and within --max-quality-loss."""
    base, limit = harness.setup.baseline, harness.settings.max_quality_loss
    kv_type, accepted = (str(config.knobs["kv_type"]) for config in (harness.config, reference.config))
    goal = Goal(kv_type=accepted, max_quality_loss=limit, bits=base.engine.kv_bits)
    if limit is not None and not goal.precise_enough(kv_type):
        model, types = harness.setup.target.fingerprint, [kv_type, accepted]
        quality = kv_quality(
            harness.runner, base, base.config, types, store=harness.store, model=model, until=harness.until
        )
        goal = replace(goal, quality=quality)
    if goal.precise_enough(kv_type):
        return ()
    return (Finding("kv-quality", f"Its KV cache is {kv_type}, and was {accepted} at the reference."),)


def _why_reference(night: Night, history: Sequence[Night]) -> str:
    if not history:
        return "This is the first night of this server and workload. Later nights are compared with it."
    return (
        f"Accepted in place of a reference that decoded {history[0].decode_tokens_per_s:,.1f} t/s. "
        f"{judge.what_differs(night, history[:1])}"
    )


def _figures(launches: Launches) -> dict[str, Any]:
    if not launches:
        return {}
    found = figures(launches)
    samples = [sample for launch in launches for sample in launch.counted]
    rounds = count_rounds(samples)
    return {
        "seconds_per_request": found.seconds_per_request.value,
        "decode_tokens_per_s": found.decode_tokens_per_s.value,
        "prefill_tokens_per_s": found.prefill_tokens_per_s.value,
        "seconds_per_round": sum(one.reply.decode_ms for one in samples) / 1000 / rounds if rounds else None,
        "tokens_per_round": tokens_per_round(samples),
        "acceptance": found.acceptance,
        "peak_memory_mib": found.peak_memory_mib,
        "disturbed": any(launch.disturbance for launch in launches),
    }
