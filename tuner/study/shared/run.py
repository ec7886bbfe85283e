"""One worker's part in a study: all search, and exactly one confirms."""

import time
from contextlib import ExitStack

from tuner.core.errors import CannotRun
from tuner.core.history import Study, build_of
from tuner.measure.server import Testbed
from tuner.search.state import SearchState
from tuner.setup.progress import Progress, Watcher
from tuner.setup.setup import Setup
from tuner.store.ledger import Answer, Ledger
from tuner.store.member import BEAT_S, Member
from tuner.store.run import RunInfo
from tuner.store.store import Store
from tuner.study.conclusion import Conclusion
from tuner.study.result import OPTIMIZE
from tuner.study.resume import resumable_trials
from tuner.study.run import StudyRun, is_complete, is_search_on
from tuner.study.shared.search import SharedSearch
from tuner.study.shared.trials import SharedTrials


def run_beside_others(setup: Setup, testbed: Testbed, store: Store, watcher: Watcher, started: float) -> Study:
    """As `run_study`, on a database where the same command may be running on other machines."""
    with Member(store.database, testbed.card) as member:
        part = Part(setup, testbed, store, member, watcher)
        while not part.play(started):
            while (claim := part.ledger.confirmation()) and claim.worker:
                time.sleep(BEAT_S)
        return part.study


class Part:
    def __init__(
        self, setup: Setup, testbed: Testbed, store: Store, member: Member, watcher: Watcher, job_id: int | None = None
    ) -> None:
        self.setup = setup
        self.testbed = testbed
        self.store = store
        self.watcher = watcher
        self.job_id = job_id
        self.study = store.open_study(setup.name, setup.spec)
        self.ledger = Ledger(member, self.study, build_of(testbed.identity))
        self._concluded_before = {run.id for run in store.runs(self.study) if run.conclusion}

    def play(self, started: float) -> bool:
        """True once the study has its verdict, and False while another worker is confirming it."""
        with ExitStack() as stack:
            stack.callback(self.ledger.member.hand_back)
            # Results are read from the latest run, so none may begin while the confirmation is claimed, or after it.
            with self.ledger.member.holding("door", ""):
                if self.is_concluded() or is_complete(self.setup, self.testbed, self.store, self.study, self.watcher):
                    return True
                confirmation = self.ledger.confirmation()
                if confirmation and confirmation.worker:
                    return False
                at_work_s, stale = self._join()
                started = min(started, self.testbed.now() - at_work_s)
                if confirmation and self.setup.settings.trials is None:  # the search has had its time
                    started -= self.setup.settings.budget
                run = _SharedRun(self, started, stale)
            conclusion = None
            try:
                conclusion = run.run()
            finally:
                run.end(conclusion)
            if conclusion:
                self.ledger.release_confirmation()
        return self.is_concluded()

    def is_concluded(self) -> bool:
        runs = [run for run in self.store.runs(self.study) if run.kind == OPTIMIZE]
        return any(
            run.conclusion and (run.id not in self._concluded_before or (self.job_id and run.info.job == self.job_id))
            for run in runs[-1:]
        )

    def _join(self) -> tuple[float, list[int]]:
        """Returns for how long the others have been at work, and which stored trials do not stand.

        The first worker settles both: a late one brings no new budget, and all must count the same trials.
        """
        terms = {
            "build of the engine": build_of(self.testbed.identity),
            "command or model path": list(self.setup.baseline.config.argv),
            "--min-context": self.setup.settings.min_context,
        }
        first = next(iter(self.ledger.crew()), None)
        if first and (differing := [name for name, value in terms.items() if first.subject[name] != value]):
            raise CannotRun(
                f"{first.worker} is running {self.study.name} with another {' and '.join(differing)}.",
                "Workers that share a study need the same build, the same options, and the models at the same path.",
            )
        stale = first.subject["stale"] if first else self._stale()
        self.ledger.join(terms | {"stale": stale})
        return first.age_s if first else 0, stale

    def _stale(self) -> list[int]:
        """The places among the stored trials of those that a resumed study launches again."""
        stored, base = self.store.trials(self.study), self.setup.baseline
        same_build = [run for run in self.store.runs(self.study) if is_search_on(run, self.testbed)]
        standing = resumable_trials(stored, same_build, base, self.testbed.limit_mib)
        kept = set(map(id, standing))
        return [place for place, trial in enumerate(stored) if id(trial) not in kept]


class _SharedRun(StudyRun):
    def __init__(self, part: Part, started: float, stale: list[int]) -> None:
        self._part = part
        state = SearchState(part.setup, part.setup.fit(part.testbed.limit_mib))
        super().__init__(state, part.testbed, part.store, part.study, part.watcher, started)
        self._trials = self._shared = SharedTrials(
            state, self._runner, part.store, part.study, self._run_id, self._on_trial, part.ledger, stale
        )

    def run(self) -> Conclusion | None:
        self._greet()
        ledger = self._part.ledger
        search = SharedSearch(self._shared, self._runner.testbed.now, self._search_until, ledger.member, self._run_id)
        search.run(self._store.database)
        while (answer := self._claim_confirmation()) == Answer.BEHIND:
            search.run(self._store.database)
        if answer != Answer.GRANTED:
            self._watcher(Progress("wait", "Another worker confirms the finalists.", len(self._state.trials)))
            return None
        conclusion = self._conclusion(search)
        ledger.confirmation()  # raises if this worker was given up for dead meanwhile
        return conclusion

    def _claim_confirmation(self) -> Answer:
        ledger = self._part.ledger
        with ledger.member.holding("door", ""):
            if self._part.is_concluded():
                return Answer.TAKEN
            is_taken_over = ledger.confirmation() is not None
            answer = ledger.claim_confirmation(seen=self._shared.seen)
            if answer == Answer.GRANTED and self._store.runs(self._study)[-1].id != self._run_id:
                self.end(None)
                self._run_id = self._begin()
            if answer == Answer.GRANTED and is_taken_over:  # pairs never span machines, so it starts afresh
                self._until = self._runner.testbed.now() + self._state.setup.settings.budget
            return answer

    def _details(self) -> RunInfo:
        return super()._details().with_fields(worker=self._part.ledger.member.name, job=self._part.job_id)
