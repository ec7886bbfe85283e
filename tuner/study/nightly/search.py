"""A search from the deployed config, with what is left of a night."""

from dataclasses import replace

from tuner.core.history import Study, build_of
from tuner.describe.translate import changes
from tuner.measure.server import Testbed
from tuner.search.state import SearchState
from tuner.setup.progress import Watcher
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.conclusion import Verdict
from tuner.study.nightly.night import Offer
from tuner.study.result import NIGHTLY_SEARCH, load_result
from tuner.study.resume import resumable_trials
from tuner.study.run import StudyRun


def search_for_better(
    setup: Setup, testbed: Testbed, store: Store, watched: Study, seconds: float, watcher: Watcher
) -> Offer | None:
    """It goes on from earlier nights on this build, and like any study it starts from what other builds showed.

    It has a study of its own, so that what `report` and `export` show of the watched one stays as it is.
    """
    unnamed = replace(setup, settings=setup.settings.model_copy(update={"name": None}))
    name = f"{watched.name}/search-{unnamed.name.rpartition('-')[2]}"
    setup = replace(setup, settings=setup.settings.model_copy(update={"name": name, "budget": seconds}))
    study = store.open_study(name, setup.spec)
    same_build = [run for run in store.runs(study) if build_of(run.engine) == build_of(testbed.identity)]
    stored = resumable_trials(store.trials(study, traces=True), same_build, setup.baseline, testbed.limit_mib)
    run = _NightsRun(
        SearchState(setup, setup.fit(testbed.limit_mib), stored), testbed, store, study, watcher, testbed.now()
    )
    conclusion = None
    try:
        conclusion = run.run()
    finally:
        run.end(conclusion)
    result = load_result(store, study, store.runs(study)[-1])
    if result.verdict != Verdict.IMPROVED or result.recommended is None:
        return None
    argv = result.recommended.config.argv
    diff = changes(setup.baseline.command, setup.baseline.engine.split(argv))
    return Offer(argv=argv, diff=tuple(diff), speedup=result.recommended.speedup)


class _NightsRun(StudyRun):
    def _begin(self) -> int:
        testbed = self._runner.testbed
        return self._store.begin_run(self._study, NIGHTLY_SEARCH, testbed.identity, testbed.card, self._details())
