"""One run of a study: search within the budget, conclude, and store both."""

from tuner.core.history import Launch, Study, Trial, build_of
from tuner.core.records import Outcome
from tuner.core.text import many
from tuner.measure.runner import Runner
from tuner.measure.server import Testbed
from tuner.prove.checks import reprocessed_prefix
from tuner.search.earlier import earlier_studies
from tuner.search.loop import Search
from tuner.search.state import SearchState
from tuner.search.trials import Trials
from tuner.setup.budget import SEARCH_SHARE, concluding_seconds
from tuner.setup.progress import Progress, Watcher, label
from tuner.setup.setup import Setup
from tuner.store.run import Run, RunInfo
from tuner.store.store import Store
from tuner.study.conclude import Concluding
from tuner.study.conclusion import Conclusion, Verdict
from tuner.study.housekeeping import logs_folder, prune_logs
from tuner.study.result import OPTIMIZE
from tuner.study.resume import outgrown_sizing, resumable_trials, standing_trials


def run_study(setup: Setup, testbed: Testbed, store: Store, watcher: Watcher, started: float) -> Study:
    """`started` is when the budget began to run, on the testbed's clock."""
    study = store.open_study(setup.name, setup.spec)
    if is_complete(setup, testbed, store, study, watcher):
        return study
    same_build = [run for run in store.runs(study) if is_search_on(run, testbed)]
    stored = resumable_trials(store.trials(study, traces=True), same_build, setup.baseline, testbed.limit_mib)
    run = StudyRun(SearchState(setup, setup.fit(testbed.limit_mib), stored), testbed, store, study, watcher, started)
    conclusion = None
    try:
        conclusion = run.run()
    finally:
        run.end(conclusion)
    return study


def is_search_on(run: Run, testbed: Testbed) -> bool:
    return run.kind == OPTIMIZE and build_of(run.engine) == build_of(testbed.identity)


def is_complete(setup: Setup, testbed: Testbed, store: Store, study: Study, watcher: Watcher) -> bool:
    """The study has the trials that are asked for, and a verdict on the same requirements with no less budget."""
    runs = [run for run in store.runs(study) if run.kind == OPTIMIZE]
    if setup.settings.trials is None or not runs or not runs[-1].conclusion or not is_search_on(runs[-1], testbed):
        return False
    same_build = [run for run in runs if is_search_on(run, testbed)]
    count = len(
        {one.config for one in standing_trials(store.trials(study), same_build, setup.baseline, testbed.limit_mib)}
    )
    asks_the_same = all(
        getattr(runs[-1].info, key) == getattr(setup.info, key) for key in ("min_context", "max_quality_loss")
    )
    if count < setup.settings.trials or not asks_the_same or runs[-1].info.budget_s < setup.settings.budget:
        return False
    watcher(Progress("start", f"{study.name} already has its {many(count, 'trial')}."))
    return True


class StudyRun:
    def __init__(
        self, state: SearchState, testbed: Testbed, store: Store, study: Study, watcher: Watcher, started: float
    ) -> None:
        setup = state.setup
        self._state = state
        self._store = store
        self._study = study
        self._watcher = watcher
        self._search_until = started + SEARCH_SHARE * setup.settings.budget
        self._until = started + setup.settings.budget
        prune_logs()
        state.start_warm(earlier_studies(store, setup, study, testbed.identity))
        self._runner = Runner(testbed, logs_folder(study), self._keep, setup.workload.warmup[0])
        self._run_id = self._begin()
        self._trials = Trials(state, self._runner, store, study, self._run_id, self._on_trial)

    def run(self) -> Conclusion | None:
        self._greet()
        search = Search(self._trials, self._runner.testbed.now, self._search_until, self._state.setup.settings.trials)
        search.run(self._store.database)
        return self._conclusion(search)

    def end(self, conclusion: Conclusion | None) -> None:
        self._store.end_run(self._run_id, conclusion.model_dump(mode="json") if conclusion else None)

    def _begin(self) -> int:
        testbed = self._runner.testbed
        return self._store.begin_run(self._study, OPTIMIZE, testbed.identity, testbed.card, self._details())

    def _details(self) -> RunInfo:
        return self._state.setup.info.with_fields(limit_mib=self._runner.testbed.limit_mib)

    def _keep(self, launch: Launch) -> None:
        self._store.add_launch(self._run_id, launch)

    def _greet(self) -> None:
        state, setup, testbed = self._state, self._state.setup, self._runner.testbed
        resumed = f", resumed after {many(len(state.trials), 'trial')}" if state.trials else ""
        self._tell(
            "start", f"Study {setup.name} on {testbed.card.name}, with {testbed.limit_mib:,.0f} MiB on offer{resumed}."
        )
        searches = [run for run in self._store.runs(self._study) if run.kind == OPTIMIZE]
        outgrown = outgrown_sizing(self._study, searches, setup.settings.budget)
        for note in (*outgrown, *setup.notes, *state.space.notes):
            self._tell("start", note)

    def _conclusion(self, search: Search) -> Conclusion:
        conclusion = self._conclude()
        conclusion.notes[:0] = [*self._state.setup.notes, *self._state.space.notes, *self._notes(search)]
        return conclusion

    def _conclude(self) -> Conclusion:
        state, prompts = self._state, self._trials.prompts
        if prompts is None or state.reference is None:
            return Conclusion(verdict=Verdict.NOTHING_FITS, reason=f"No config ran. {state.trials[0].message}")
        settings = state.setup.settings
        best = state.best() or state.reference
        launch_s = (state.reference.total_s + best.total_s - best.further_s) / 2
        allowance_s = concluding_seconds(settings, launch_s)
        seed = settings.seed + 100 * self._run_id
        return Concluding(
            state,
            self._runner,
            prompts,
            self._store,
            seed=seed,
            allowance_s=allowance_s,
            until=self._until,
            tell=self._tell,
        ).run()

    def _notes(self, search: Search) -> list[str]:
        state, prompts = self._state, self._trials.prompts
        notes = prompts.sizing.notes(prompts.workload) if prompts else []
        notes.append(f"The search ended after {many(len(state.trials), 'trial')}: {search.stopped}.")
        if search.ruled_out:
            notes.append(f"Not launched, for lack of memory: {many(len(search.ruled_out), 'more config')}.")
        if (own := state.baseline) and own.outcome != Outcome.OK:
            notes.append(f"Your own command: {own.outcome}. {own.message}")
        elif own and own.launch and (again := reprocessed_prefix(own.launch.samples)):
            notes.append(f"Your own command: {again}")
        return notes + self._runner.notes()

    def _on_trial(self, trial: Trial) -> None:
        gain = self._state.speedup(trial.launch) if trial.outcome == Outcome.OK else None
        found = f"{gain:.2f}×" if gain else f"{trial.outcome}. {trial.message}"
        name = label(trial.config.knobs, self._state.own_knobs)
        self._tell("search", f"Trial {len(self._state.trials)}: {name}: {found}")

    def _tell(self, stage: str, message: str) -> None:
        state = self._state
        best = state.best()
        summary = f"{label(best.config.knobs, state.own_knobs)} ({state.speedup(best) or 0:.2f}×)" if best else ""
        self._watcher(
            Progress(stage, message, len(state.trials), summary, max(self._until - self._runner.testbed.now(), 0))
        )
