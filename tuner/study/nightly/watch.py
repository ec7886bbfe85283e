"""One night of one study: time the deployed config, prove it, judge it, and search with the time that is left."""

import hashlib
import json
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from tuner.core.errors import TunerError
from tuner.core.history import Launch, Purpose, Study, build_of
from tuner.core.records import Card, Finding, Outcome
from tuner.core.text import many
from tuner.measure.server import Testbed
from tuner.prove import checks
from tuner.prove.compare import compare, failure
from tuner.prove.figures import figures
from tuner.prove.goal import Launches
from tuner.prove.proof import Proof
from tuner.prove.soak import SOAK_TASKS
from tuner.search.samplers import find_sampler
from tuner.setup.prepare import prepared
from tuner.setup.progress import Consent, Progress, Watcher
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts
from tuner.store.store import Store
from tuner.study.bench import pace, served
from tuner.study.nightly import judge
from tuner.study.nightly.compare import count_rounds, tokens_per_round
from tuner.study.nightly.last_good import last_good_engine, pinned_image, pinned_program
from tuner.study.nightly.night import NIGHTLY, Night, Status, Surroundings, nights
from tuner.study.nightly.search import search_for_better
from tuner.study.subject import Side, Subject, finding_of

TIMING_SHARE, MAX_TIMING_S = 0.6, 400  # of the budget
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


def watch(subject: Subject, *, accept: bool, search: bool, watcher: Watcher, consent: Consent) -> Watched:
    def say(message: str) -> None:
        watcher(Progress("start", message))

    settings = subject.settings
    find_sampler(settings.sampler)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(settings.storage)))
        setup, testbed = stack.enter_context(
            prepared(settings, consent, say, subject.deployment, store=store, tolerant=True)
        )
        study = subject.study or _study(store, subject, setup)
        with store.running(study, NIGHTLY, testbed.identity, testbed.card, setup.info) as (run_id, conclusion):
            tonight = _Tonight(subject, Side.of(setup, testbed, store, study, run_id), store, study, run_id, watcher)
            night = tonight.run(stack, accept=accept)
            conclusion |= night.model_dump(mode="json")  # an interrupted search must not lose the night
            if search and not setup.lacking:
                night = tonight.with_offer(night)
                conclusion |= night.model_dump(mode="json")
        return Watched(study.name, testbed.card, night)


def _study(store: Store, subject: Subject, setup: Setup) -> Study:
    """The study of the first night goes on, though a new model file or a redeployment would name another."""
    settings = subject.settings
    what = [settings.source, settings.select] if settings.source else [setup.given_argv, settings.model]
    key = f"nightly/{_digest(setup.card.name, setup.workload.digest, what)}"
    name = settings.name or store.recall(key) or setup.name
    if not settings.name:
        store.remember(key, name)
    return next((study for study in store.studies() if study.name == name), None) or store.open_study(name, setup.spec)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class _Tonight:
    def __init__(self, subject: Subject, side: Side, store: Store, study: Study, run_id: int, watcher: Watcher) -> None:
        self._subject = subject
        self._side = side
        self._store = store
        self._study = study
        self._run_id = run_id
        self._watcher = watcher
        self._testbed = side.runner.testbed
        setup, settings = side.setup, side.setup.settings
        self._until = self._testbed.now() + settings.budget
        self._timing_s = min(TIMING_SHARE * settings.budget, MAX_TIMING_S)
        self._launch_s = 0.0
        self._notes: list[str] = []
        self._watched = _digest(
            setup.card.name, setup.given_argv, settings.model, dict(setup.env), setup.spec["workload"], settings.seed
        )
        self._history = judge.since_reference(nights(store, study), self._watched)

    def run(self, stack: ExitStack, *, accept: bool) -> Night:
        side = self._side
        night = self._blank()
        self._tell(f"Watching {self._study.name} on {self._testbed.identity}.")
        if lacking := side.setup.lacking:
            if not self._history and not self._subject.study:  # it has never run, so the fault may be a typing error
                raise lacking
            return self._failed(night, [Finding(str(Outcome.REJECTED_FLAG), str(lacking))])
        until = self._testbed.now() + self._timing_s
        prompts, failed = self._prompts(anew=accept)
        if prompts is None or failed:
            return self._failed(night, [finding_of(failed)] if failed else [])
        history = [] if accept else [judge.Past(one, self._timed(one)) for one in judge.worth_loading(self._history)]
        arm, control = self._time(prompts, self._control(stack) if history else None, history, until)
        launches = served(arm)
        self._launch_s = statistics.median(launch.total_s for launch in arm)
        night = night.model_copy(update={"sizing": prompts.sizing, **(_figures(launches) if launches else {})})
        if failed := failure(arm) or (None if launches else arm[-1]):
            return self._failed(night, [finding_of(failed)])
        self._tell("Soaking it, filling its context and checking its output.")
        tasks = prompts.soak(side.setup.settings.seed, SOAK_TASKS)
        proof = checks.prove(side.runner, side.setup.baseline, side.config, tasks, until=self._until)
        night = night.model_copy(update={"depth": proof.depth, "unchecked": proof.unchecked})
        if findings := [*proof.findings, *side.too_small(launches[0])]:
            return self._failed(night, findings, proof)
        if history:
            found = judge.judge(night, launches, control, history, on_cpu=self._testbed.card.is_cpu)
        else:
            found = judge.Judgement(Status.REFERENCE, explanation=self._why_reference(night))
        longest = max(map(len, [past.launches for past in history if past.night.is_good] or [launches]))
        if longest < judge.MIN_ROUNDS and not control:
            self._notes.append(
                f"The reference has only {many(longest, 'round')}, so only large losses can show. "
                "Take it again with --accept and a larger --budget."
            )
        return night.model_copy(update={**vars(found), "notes": (*side.notes(), *self._notes, *proof.all_notes)})

    def with_offer(self, night: Night) -> Night:
        left_s = self._until - self._testbed.now()
        if left_s < MIN_SEARCH_LAUNCHES * self._launch_s:
            note = "No time was left to search for a better config."
            return night.model_copy(update={"notes": (*night.notes, note)})
        try:
            offer = search_for_better(self._side.setup, self._testbed, self._store, self._study, left_s, self._watcher)
        except TunerError as error:  # the night's own verdict stands
            return night.model_copy(update={"notes": (*night.notes, f"The search could not run. {error.cause}")})
        notes = night.notes if offer else (*night.notes, "The search found no better config.")
        return night.model_copy(update={"offer": offer, "notes": notes})

    def _blank(self) -> Night:
        setup, testbed = self._side.setup, self._testbed
        return Night(
            run_id=self._run_id,
            started_at=time.time(),
            watched=self._watched,
            status=Status.FAILED,
            surroundings=Surroundings(
                engine=testbed.identity,
                driver=testbed.card.driver,
                power_limit_w=testbed.card.power_limit_w,
                model=setup.target.fingerprint,
                drafter=setup.drafter.fingerprint if setup.drafter else None,
            ),
            argv=self._side.config.argv,
            program=pinned_program(setup),
            image=pinned_image(self._subject, setup, testbed),
        )

    def _prompts(self, *, anew: bool) -> tuple[Prompts | None, Launch | None]:
        """The reference's, so that every night answers the same. Else a launch sizes them, and may fail."""
        if self._history and not anew and (sizing := self._history[0].sizing):
            return self._side.setup.prompts(sizing), None
        launch, prompts = self._side.sized(self._timing_s / REFERENCE_ROUNDS, Purpose.SIZING, replies_s=REPLIES_S)
        return prompts, None if launch.outcome == Outcome.OK else launch

    def _control(self, stack: ExitStack) -> Side | None:
        last = next(night for night in reversed(self._history) if night.is_good)
        if build_of(last.engine) == build_of(self._testbed.identity):
            return None
        found: tuple[Setup, Testbed] | None = last_good_engine(self._subject, last, self._testbed.card, stack)
        if found is None:
            self._notes.append(f"The last good engine, {last.engine}, is no longer at hand, so history stands for it.")
        return found and Side.of(*found, self._store, self._study, self._run_id)

    def _time(
        self, prompts: Prompts, control: Side | None, history: Sequence[judge.Past], until: float
    ) -> tuple[Launches, Launches]:
        sides = [self._side, *([control] if control else [])]
        longest = max((past.launches for past in history if past.night.is_good), key=len, default=[])
        rounds = MAX_ROUNDS if control else len(longest) or REFERENCE_ROUNDS

        def enough(arms: Sequence[Launches]) -> bool:
            has_control = len(arms) > 1 and not failure(arms[1])
            if failure(arms[0]) or (not has_control and 0 < len(longest) <= len(arms[0])):
                return True
            return judge.is_settled(served(arms[0]), served(arms[1]) if has_control else longest)

        def tell(launch: Launch) -> None:
            whose = "" if launch.engine == self._testbed.identity else ", the last good engine"
            self._tell(f"Round {launch.round + 1}{whose}: {pace(launch)}")

        arms = compare(
            [(side.runner, side.config) for side in sides],
            lambda round: prompts.confirm(round, prompts.sizing.tasks, self._side.setup.settings.seed),
            [rounds] * len(sides),
            until=until,
            on_launch=tell,
            enough=enough,
        )
        if control and (failed := failure(arms[1])):
            self._notes.append(f"The last good engine no longer runs it, so history stands for it: {failed.message}")
            return arms[0], []
        return arms[0], served(arms[1]) if control else []

    def _timed(self, night: Night) -> Launches:
        launches = self._store.launches(night.run_id, traces=True)
        return served([one for one in launches if one.purpose == Purpose.CONFIRM and one.engine == night.engine])

    def _failed(self, night: Night, findings: Sequence[Finding], proof: Proof | None = None) -> Night:
        good = [one for one in self._history if one.is_good]
        why = judge.what_differs(night.surroundings, good[-1].surroundings) if good else "It has no good night yet."
        notes = (*self._side.notes(), *self._notes, *(proof.all_notes if proof else ()))
        return night.model_copy(update={"findings": tuple(findings), "explanation": why, "notes": notes})

    def _why_reference(self, night: Night) -> str:
        if not self._history:
            return "This is the first night of this config and workload. Later nights are held to it."
        old = self._history[0]
        return (
            f"Accepted in place of a reference that decoded {old.decode_tokens_per_s:,.1f} t/s. "
            f"{judge.what_differs(night.surroundings, old.surroundings)}"
        )

    def _tell(self, message: str) -> None:
        self._watcher(Progress("confirm", message, left_s=max(self._until - self._testbed.now(), 0)))


def _figures(launches: Launches) -> dict[str, Any]:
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
