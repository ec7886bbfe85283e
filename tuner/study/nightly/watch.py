"""One night of one study: time the deployed config, prove it, judge it, and search with the time that is left."""

import hashlib
import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tuner.core.errors import TunerError
from tuner.core.history import Purpose, Study, build_of
from tuner.core.records import Card, Finding, Outcome
from tuner.core.text import many
from tuner.prove.compare import failure
from tuner.prove.figures import figures
from tuner.prove.goal import Launches
from tuner.search.samplers import find_sampler
from tuner.setup.progress import Consent, Watcher
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts
from tuner.store.store import Store
from tuner.study.harness import Harness, harnessed, served
from tuner.study.nightly import judge
from tuner.study.nightly.compare import count_rounds, tokens_per_round
from tuner.study.nightly.last_good import as_it_ran, pinned_image, pinned_program
from tuner.study.nightly.night import NIGHTLY, Night, Offer, Status, Surroundings, nights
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
    with harnessed(server, NIGHTLY, watcher, consent, find_study=partial(_study, server), tolerant=True) as harness:
        harness.tell(f"Watching {harness.study.name} on {harness.testbed.identity}.")
        night = _measured(server, harness, accept).having(notes=tuple(harness.notes))
        harness.conclusion |= night.model_dump(mode="json")  # an interrupted search must not lose the night
        if search and not harness.setup.lacking:
            night = night.having(offer=_offer(harness), notes=tuple(harness.notes))
            harness.conclusion |= night.model_dump(mode="json")
        return Watched(harness.study.name, harness.testbed.card, night)


def _study(server: ServerUnderTest, store: Store, setup: Setup) -> Study:
    """The study of the first night goes on, though a new model file or a redeployment would name another."""
    settings = server.settings
    what = [settings.source, settings.select] if settings.source else [setup.given_argv, settings.model]
    key = f"nightly/{_digest(setup.card.name, setup.workload.digest, what)}"
    name = settings.name or store.recall(key) or setup.name
    if not settings.name:
        store.remember(key, name)
    return next((study for study in store.studies() if study.name == name), None) or store.open_study(name, setup.spec)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _measured(server: ServerUnderTest, harness: Harness, accept: bool) -> Night:
    setup, testbed = harness.setup, harness.testbed
    night = _blank(server, harness)
    history = judge.since_reference(nights(harness.store, harness.study), night.watched)
    if setup.lacking:
        if not history and not server.study:  # it has never run, so the fault may be a typing error
            raise setup.lacking
        return _failed(night, history, [Finding(str(Outcome.REJECTED_FLAG), str(setup.lacking))])
    timing_s = min(TIMING_SHARE * harness.settings.budget, MAX_TIMING_S)
    until = testbed.now() + timing_s
    past = [] if accept else [judge.Past(one, _timed(harness, one)) for one in judge.worth_loading(history)]
    if sizing := past[0].night.sizing if past else None:  # so that every night answers the same
        prompts = setup.prompts(sizing)
    else:
        probe, sized = harness.size(timing_s / REFERENCE_ROUNDS, replies_s=REPLIES_S)
        if sized is None or probe.outcome != Outcome.OK:
            return _failed(night, history, harness.findings([probe]))
        prompts = sized
    launches, control = _time(harness, _control(server, harness, past), prompts, past, until)
    night = night.having(sizing=prompts.sizing, **_figures(served(launches)))
    if findings := harness.findings(launches):
        return _failed(night, history, findings)
    proof = harness.prove(prompts, until=harness.until, soak_share=SOAK_SHARE)
    harness.remarks += proof.all_notes
    night = night.having(depth=proof.depth, unchecked=proof.unchecked)
    if proof.findings:
        return _failed(night, history, proof.findings)
    if (rounds := len(_longest(past) or launches)) < judge.MIN_ROUNDS and not control:
        harness.remarks.append(
            f"The reference has only {many(rounds, 'round')}, so only large losses can show. "
            "Take it again with --accept and a larger --budget."
        )
    if not past:
        return night.having(status=Status.REFERENCE, explanation=_why_reference(night, history))
    return night.having(**vars(judge.judge(night, served(launches), control, past, on_cpu=testbed.card.is_cpu)))


def _offer(harness: Harness) -> Offer | None:
    left_s = harness.until - harness.testbed.now()
    timed = [one.total_s for one in harness.store.launches(harness.run_id) if one.purpose == Purpose.CONFIRM]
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


def _blank(server: ServerUnderTest, harness: Harness) -> Night:
    setup, testbed, settings = harness.setup, harness.testbed, harness.settings
    return Night(
        run_id=harness.run_id,
        started_at=time.time(),
        watched=_digest(
            setup.card.name, setup.given_argv, settings.model, dict(setup.env), setup.spec["workload"], settings.seed
        ),
        status=Status.FAILED,
        surroundings=Surroundings(
            engine=testbed.identity,
            driver=testbed.card.driver,
            power_limit_w=testbed.card.power_limit_w,
            model=setup.target.fingerprint,
            drafter=setup.drafter.fingerprint if setup.drafter else None,
        ),
        argv=harness.config.argv,
        program=pinned_program(setup),
        image=pinned_image(server, setup, testbed),
    )


def _control(server: ServerUnderTest, harness: Harness, past: Sequence[judge.Past]) -> Harness | None:
    last = next((one.night for one in reversed(past) if one.night.is_good), None)
    if last is None or build_of(last.engine) == build_of(harness.testbed.identity):
        return None
    if not (found := as_it_ran(server, last, harness)):
        harness.remarks.append(f"The last good engine, {last.engine}, is no longer at hand, so history stands for it.")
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
        harness.remarks.append(f"The last good engine no longer runs it, so history stands for it: {failed.message}")
    return ours, () if failed else served(theirs)


def _longest(past: Sequence[judge.Past]) -> Launches:
    return max((one.launches for one in past if one.night.is_good), key=len, default=())


def _timed(harness: Harness, night: Night) -> Launches:
    launches = harness.store.launches(night.run_id, traces=True)
    return served([one for one in launches if one.purpose == Purpose.CONFIRM and one.engine == night.engine])


def _failed(night: Night, history: Sequence[Night], findings: Sequence[Finding]) -> Night:
    good = [one for one in history if one.is_good]
    why = judge.what_differs(night.surroundings, good[-1].surroundings) if good else "It has no good night yet."
    return night.having(findings=tuple(findings), explanation=why)


def _why_reference(night: Night, history: Sequence[Night]) -> str:
    if not history:
        return "This is the first night of this config and workload. Later nights are held to it."
    return (
        f"Accepted in place of a reference that decoded {history[0].decode_tokens_per_s:,.1f} t/s. "
        f"{judge.what_differs(night.surroundings, history[0].surroundings)}"
    )


def _figures(launches: Launches) -> dict[str, Any]:
    if not launches:
        return {}
    found = figures(launches)
    samples = [sample for launch in launches for sample in launch.counted]
    rounds = count_rounds(samples)
    return {
        "decode_tokens_per_s": found.decode_tokens_per_s.value,
        "prefill_tokens_per_s": found.prefill_tokens_per_s.value,
        "seconds_per_round": sum(one.reply.decode_ms for one in samples) / 1000 / rounds if rounds else None,
        "tokens_per_round": tokens_per_round(samples),
        "acceptance": found.acceptance,
        "peak_memory_mib": found.peak_memory_mib,
        "context_tokens": found.context_tokens,
        "disturbed": any(launch.disturbance for launch in launches),
    }
