"""One run of a study: measure, fit and propose until the search ends, then confirm and prove.

A first run, a resumed one, a worker among several and a night's search are all this one loop.
"""

import random
import statistics
import time
from contextlib import ExitStack, closing
from functools import partial

from tuner.core.history import Study
from tuner.core.records import Config
from tuner.core.text import many
from tuner.measure.runner import Runner
from tuner.measure.server import Testbed
from tuner.search.choices import OverChoices
from tuner.search.dashboard import Dashboard
from tuner.search.guided import Guided
from tuner.search.problem import Problem
from tuner.search.samplers import find_sampler, opening, propose
from tuner.setup.budget import EMPTY_HANDED_SHARE, SEARCH_SHARE
from tuner.setup.progress import Progress, Watcher
from tuner.setup.setup import Setup
from tuner.store.history import History
from tuner.store.lease import POLL_S, Lease
from tuner.store.run import Run
from tuner.store.store import Store
from tuner.study.conclude import conclude
from tuner.study.housekeeping import logs_folder, prune_logs
from tuner.study.result import OPTIMIZE
from tuner.study.resume import complete_run, outgrown_sizing, resumable_trials
from tuner.study.search import Search

SEED_STEP = 100_003  # between runs, so that no two make the same draws
MAX_DEATHS = 3  # of a job's workers on one trial; a config that takes its machine down must not take them all


def optimize(setup: Setup, testbed: Testbed, store: Store, watcher: Watcher, kind: str = OPTIMIZE) -> tuple[Study, Run]:
    """The study, and the run that gave it its verdict, which may be another worker's."""
    study = store.open_study(setup.name, setup.spec)
    if run := complete_run(setup, testbed, store, study):
        watcher(Progress("start", f"{study.name} already has its {many(setup.settings.trials or 0, 'trial')}."))
        return study, run
    before = {run.id for run in store.runs(study) if run.conclusion}
    with Lease(store.database, testbed.card) as lease:
        while not (run := take_part(setup, testbed, store, study, lease, watcher, before, kind=kind)):
            while History(store, study, lease, testbed.identity).confirmer():
                time.sleep(POLL_S)
    return study, run


def take_part(
    setup: Setup,
    testbed: Testbed,
    store: Store,
    study: Study,
    lease: Lease,
    watcher: Watcher,
    before: set[int],
    *,
    kind: str = OPTIMIZE,
    job: int | None = None,
) -> Run | None:
    """All workers search, and one confirms. Returns a concluded run that is not in `before`, or None meanwhile."""

    def concluded() -> Run | None:
        return next(
            (run for run in store.runs(study) if run.kind == kind and run.conclusion and run.id not in before), None
        )

    settings, history = setup.settings, History(store, study, lease, testbed.identity)
    with ExitStack() as stack:
        stack.callback(lease.hand_back)
        terms = {"command or model path": list(setup.baseline.config.argv), "--min-context": settings.min_context}
        terms["choice of files and builds"] = [str(choice) for choice in setup.others]
        at_work_s = history.join(terms, alone_here=job is None)
        if history.confirmer() or concluded():
            return concluded()
        started = testbed.now()
        info = setup.info.with_fields(limit_mib=testbed.limit_mib, worker=lease.name, job=job)
        run = stack.enter_context(store.running(study, kind, testbed.identity, testbed.card, info))
        prune_logs()
        history.read(partial(resumable_trials, baseline=setup.baseline, limit_mib=testbed.limit_mib))
        runner = Runner(testbed, logs_folder(study), partial(store.add_launch, run.id), setup.workload.warmup[0])
        dashboard = stack.enter_context(closing(Dashboard(lease, study.name)))
        search = Search(setup, runner, store, study, history, run.id, dashboard, watcher, started + settings.budget)
        _greet(search, [run for run in store.runs(study) if run.kind == kind])
        search_until = started - at_work_s + SEARCH_SHARE * settings.budget  # a late worker brings no new budget
        while True:
            stopped = _search(search, search_until, gives_up=job is not None)
            if history.claim_confirmation():
                break
            if history.confirmer() or concluded():
                search.tell("wait", "Another worker confirms the finalists.")
                return concluded()
        if not concluded():
            found = conclude(search, stopped)
            history.confirmer()  # raises if this worker was given up for dead meanwhile
            run.conclusion = found
            stack.close()  # stores the conclusion before it lets go of the claim
    return concluded()


def _search(search: Search, until: float, *, gives_up: bool) -> str:
    """Returns why it ended, once this worker has nothing to begin and every trial that anyone began is stored."""
    history, settings = search.history, search.setup.settings
    seed = (settings.seed + SEED_STEP * (search.runs_before + len(history.trials))) % 2**31
    sampler, rng = OverChoices(partial(find_sampler(settings.sampler), seed)), random.Random(seed)
    decided: tuple[Problem | None, Config | str] = None, ""
    while True:
        history.read()
        begun = history.begun()
        problem = search.problem([one.config for one in begun])
        abandoned = next((one for one in begun if one.is_abandoned), None)
        if abandoned:
            search.finish(abandoned.config, is_deadly=gives_up and abandoned.deaths >= MAX_DEATHS)
            continue
        if config := opening(problem):
            search.run_trial(config)
            continue
        if decided[0] is not problem:
            overtime_s = 0 if problem.has_a_gain else EMPTY_HANDED_SHARE * settings.budget
            limit = _limit(problem, settings.trials, until + overtime_s - search.runner.testbed.now())
            if not limit and find_sampler(settings.sampler) is Guided and search.gather_text():
                continue
            decided = problem, limit or propose(problem, sampler, rng, insist=settings.trials is not None)
        if isinstance(decided[1], Config):
            search.run_trial(decided[1], most=settings.trials)
        elif not begun:
            return decided[1]
        else:
            time.sleep(POLL_S)
        if history.confirmer():
            return ""


def _limit(problem: Problem, most: int | None, left_s: float) -> str:
    trials = problem.trials
    if most is not None and len(trials.all) + len(trials.begun) >= most:
        return "it reached its number of trials"
    launch_s = statistics.median([trial.seconds for trial in trials.all if trial.seconds] or [0])
    return "its share of the budget was spent" if launch_s / 2 > left_s else ""


def _greet(search: Search, runs: list[Run]) -> None:
    setup, testbed, trials = search.setup, search.runner.testbed, search.history.trials
    resumed = f", resumed after {many(len(trials), 'trial')}" if trials else ""
    search.tell(
        "start", f"Study {setup.name} on {testbed.card.name}, with {testbed.limit_mib:,.0f} MiB available{resumed}."
    )
    outgrown = outgrown_sizing(search.study, runs, setup.settings.budget)
    for note in (*outgrown, *setup.notes, *search.problem().space.notes):
        search.tell("start", note)
