"""Trials that are claimed before they are launched, by a worker that reads the others' as they end."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tuner.core.errors import CannotRun
from tuner.core.history import Launch, Purpose, Study, Trial
from tuner.core.records import Config, Outcome
from tuner.measure.runner import Runner, Session
from tuner.search.state import SearchState, knob_key
from tuner.search.trials import Trials
from tuner.setup.sizing import MIN_TASKS, Sizing
from tuner.store.ledger import Answer, Ledger
from tuner.store.member import POLL_S, Claim
from tuner.store.store import Store
from tuner.study.run import is_search_on
from tuner.study.shared.speeds import as_if_here

MAX_DEATHS = 3  # of workers on one trial; a config that takes its machine down must not take them all


class Refused(Exception):
    """Another worker has this trial, or the study wants no more."""


class SharedTrials(Trials):
    def __init__(
        self,
        state: SearchState,
        runner: Runner,
        store: Store,
        study: Study,
        run_id: int,
        on_trial: Callable[[Trial], None],
        ledger: Ledger,
        stale: Iterable[int],
    ) -> None:
        """`stale` are the places of the stored trials that are to be launched again."""
        super().__init__(state, runner, store, study, run_id, on_trial)
        self.seen = 0  # of the study's stored trials, of any build and outcome
        self._ledger = ledger
        self._stale = frozenset(stale)
        self._own_baseline: Launch | None = None
        self._first_baseline: Launch | None = None  # the trial, as it was measured
        self._baselines_there: dict[int, Launch | None] = {}  # by run

    def run_baseline(self) -> None:
        """One worker's launch of the user's command is the trial. Each other worker's tells how its machine differs."""
        if self.state.baseline:
            return
        config = self.state.setup.baseline.config
        stored = self._store.trials(self._study)
        usable = self._usable(stored, 0)
        if not usable and self._ledger.claim_trial(config, seen=len(stored), room=None) == Answer.GRANTED:
            self._own_baseline = super().run(config, raced=False).launch
            return
        has_failed = any(one.config == config and not (one.launch and one.launch.counted) for one in usable)
        if not has_failed and not self.state.fit.cannot_fit(config):
            work = partial(self._answer, is_late=bool(usable))
            self._own_baseline = self._runner.measure(config, Purpose.SEARCH, work, as_it_is=True)
        while self.state.baseline is None:
            with suppress(Refused):
                self.run(config, raced=False)
                break
            time.sleep(POLL_S)
        own = self._own_baseline
        there = self.state.baseline_launch
        if there and not (own and own.counted and own.outcome in (Outcome.OK, there.outcome)):
            why = own.message if own else "It does not fit."
            raise CannotRun(
                f"Your command runs on another worker, but not on this one: {why}",
                "Mend this machine, or its trials would rule out good configs.",
            )

    def run(self, config: Config, *, raced: bool = True, spare_s: float = 0) -> Trial:
        """The launches that are not raced, the baselines, are made whatever the number of trials."""
        while True:
            self.catch_up()
            if known := self.state.find(config):
                return known
            wanted = self.state.setup.settings.trials
            room = wanted - len(self.state.trials) if wanted and raced else None
            answer = self._ledger.claim_trial(config, seen=self.seen, room=room)
            if answer == Answer.GRANTED:
                return super().run(config, raced=raced, spare_s=spare_s)
            if answer != Answer.BEHIND:
                raise Refused

    def catch_up(self) -> list[tuple[Config, Claim]]:
        """Read what the others have stored. Returns the trials that are begun and not stored."""
        stored = self._store.trials(self._study, traces=True, skip=self.seen)
        usable = self._usable(stored, self.seen) if stored else []
        self.seen += len(stored)
        if theirs := [trial for trial in usable if trial.run_id != self._run_id]:
            self.state.add(*self._as_if_here(theirs))
        if self.prompts is None and (sizing := self._store.study(self._study.name).sizing):
            self.prompts = self.state.setup.prompts(Sizing(**sizing))
        begun = self._ledger.open_trials()
        self.state.elsewhere = {knob_key(config) for config, _ in begun}
        return begun

    def is_closed(self) -> bool:
        confirmation = self._ledger.confirmation()
        return bool(confirmation and confirmation.worker)

    def retry(self, config: Config, claim: Claim) -> None:
        """Finish a trial whose worker died or left."""
        if self.state.find(config):
            self._ledger.drop_trial(config)
        elif claim.attempts < MAX_DEATHS:
            with suppress(Refused):
                self.run(config, raced=config != self.state.no_speculation)
        elif self._ledger.claim_trial(config, seen=self.seen, room=0) == Answer.GRANTED:
            self._keep(Trial(config, Outcome.CRASH, f"{MAX_DEATHS} workers died on it.", run_id=self._run_id))

    def _record(self, trial: Trial) -> None:
        self._ledger.add_trial(self._run_id, trial)
        self.catch_up()  # so that it is announced under its number in the whole study

    def _answer(self, session: Session, *, is_late: bool) -> None:
        """A worker with no baseline to wait for stops early: launches differ by more than the replies within one."""
        for done, task in enumerate(self._sized(session).search(), 1):
            session.run(task)
            if is_late and done >= MIN_TASKS and not any(sample.flaw for sample in session.samples):
                break

    def _usable(self, stored: list[Trial], first_place: int) -> list[Trial]:
        same_build = {run.id for run in self._store.runs(self._study) if is_search_on(run, self._runner.testbed)}
        standing = (trial for place, trial in enumerate(stored, first_place) if place not in self._stale)
        return [trial for trial in standing if trial.run_id in same_build and trial.outcome != Outcome.INTERRUPTED]

    def _as_if_here(self, trials: list[Trial]) -> list[Trial]:
        """A run with no launch of the baseline to itself ran that trial, or resumed it alone on the same machine."""
        config, here = self.state.setup.baseline.config, self._own_baseline
        if here is None or not here.counted:
            return trials
        first = next((trial.launch for trial in trials if trial.config == config), self._first_baseline)
        self._first_baseline = first
        there = self._baselines_there
        for run_id in {trial.run_id for trial in trials} - there.keys():
            own = (one for one in self._store.launches(run_id) if one.purpose == Purpose.SEARCH and one.counted)
            there[run_id] = next((one for one in own if one.config == config), None)
        return [
            replace(trial, launch=trial.launch and as_if_here(trial.launch, there[trial.run_id] or first or here, here))
            for trial in trials
        ]
