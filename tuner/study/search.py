"""One worker's trials: the fit check, the launch, the race, and the faults that doom every other trial too."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from tuner.core.errors import BadInput, CannotRun, TunerError
from tuner.core.history import Launch, Purpose, Study, Trial
from tuner.core.records import Config, Failure, Outcome, Request
from tuner.measure.effect import NO_GPU
from tuner.measure.runner import Runner, Session
from tuner.prove.figures import shared_lengths, speedup
from tuner.search.dashboard import Dashboard
from tuner.search.problem import Problem
from tuner.search.trials import Trials
from tuner.setup.progress import Progress, Watcher, label
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts, Sizing
from tuner.store.history import History
from tuner.store.lease import POLL_S
from tuner.store.store import Store
from tuner.study.related import related_launches

DOOMED_AFTER = 3  # failures that are not about memory, with nothing having worked
# The text alone moves a launch of 8 replies by 6%, so one reply by 17% and a difference of two by 24%.
REPLY_NOISE = 0.24
BEATEN_BY = 1.5  # standard deviations
CUTOFF_FACTOR, CUTOFF_SLACK_S = 4, 10  # on one request, against the baseline's slowest


class Search:
    def __init__(
        self,
        setup: Setup,
        runner: Runner,
        store: Store,
        study: Study,
        history: History,
        run_id: int,
        dashboard: Dashboard,
        watcher: Watcher,
        until: float,
    ) -> None:
        self.setup = setup
        self.runner = runner
        self.store = store
        self.study = study
        self.history = history
        self.run_id = run_id
        self.until = until  # the end of the budget
        self.runs_before = sum(run.id < run_id for run in store.runs(study))
        self.prompts = setup.prompts(Sizing(**study.sizing)) if study.sizing else None
        self._dashboard = dashboard
        self._watcher = watcher
        self._fit = setup.fit(runner.testbed.limit_mib)
        self._related = related_launches(store, setup, study)
        self._has_timed_baseline = False
        self._baseline_fault = "It does not fit."
        self._posed: Problem | None = None

    def problem(self, begun: Sequence[Config] | None = None) -> Problem:
        """Fitted again whenever there is more to go by."""
        history, posed = self.history, self._posed
        trials = Trials(self.setup.baseline.config, tuple(history.trials), dict(history.baselines), begun or ())
        if posed is None or (len(posed.trials.all), posed.trials.baselines.keys()) != (
            len(trials.all),
            trials.baselines.keys(),
        ):
            posed = self.setup.problem(self._fit, trials, self._related, self.runner.testbed.can_launch)
        elif begun is not None and posed.trials.begun != trials.begun:
            posed = replace(posed, trials=trials)
        self._posed = posed
        return posed

    def run_trial(self, config: Config, most: int | None = None) -> None:
        """Does nothing where another worker was quicker."""
        is_own = config == self.setup.baseline.config
        if is_own and self.history.claim(config):
            self._measure(config)
        elif not self._has_timed_baseline:
            self._time_baseline()
        elif self.run_id not in self.history.baselines and self.problem().trials.baseline:
            raise CannotRun(
                f"Your command has run in this study, but it does not on this machine now: {self._baseline_fault}",
                "Mend that, or this run's trials would rule out good configs.",
            )
        elif not is_own and self.history.claim(config, most):
            self._measure(config)
        else:
            time.sleep(POLL_S)

    def finish(self, begun: Config, *, is_deadly: bool) -> None:
        """A trial whose worker died or left, with today's files."""
        config = self.setup.baseline.render(begun.knobs)
        if config.key != begun.key or self.problem().trials.find(config):
            self.history.drop(begun)
        elif not is_deadly:
            self.run_trial(config)
        elif self.history.claim(config):
            self._keep(Trial(config, Outcome.CRASH, "Several workers died on it.", run_id=self.run_id))

    def tell(self, stage: str, message: str) -> None:
        problem = self.problem()
        best = problem.best()
        trial = best and problem.trials.find(best.config)
        gain = trial and problem.trials.speedup(trial)
        summary = f"{self.label(best.config)} ({gain:.2f}×)" if best and gain else ""
        left_s = max(self.until - self.runner.testbed.now(), 0)
        self._watcher(Progress(stage, message, len(self.history.trials), summary, left_s))

    def label(self, config: Config) -> str:
        return label(config.knobs, self.problem().own_knobs)

    def _time_baseline(self) -> None:
        """Speeds compare only within a run, so each run that adds a trial times the user's command for itself."""
        config, trials = self.setup.baseline.config, self.problem().trials
        self._has_timed_baseline = True
        if self._fit.cannot_fit(config) or (trials.find(config) and not trials.baseline):
            return
        launch = self.runner.measure(config, Purpose.SEARCH, self._answer, as_it_is=True)
        if launch.serves:
            self.history.baselines[self.run_id] = launch
        else:
            self._baseline_fault = launch.message

    def _measure(self, config: Config) -> None:
        is_own = config == self.setup.baseline.config
        self._has_timed_baseline |= is_own
        if why := self._fit.cannot_fit(config):
            self._keep(Trial(config, Outcome.OUT_OF_MEMORY, why, run_id=self.run_id))
            return

        def keep(launch: Launch) -> None:
            self._keep(Trial(config, launch.outcome, launch.message, launch.total_s, launch, self.run_id))

        self.runner.measure(config, Purpose.SEARCH, self._answer, as_it_is=is_own, keep=keep)

    def _answer(self, session: Session) -> None:
        """A trial that is clearly beaten is cut short. Kinds of prompt favour different configs, so it has had all."""
        if session.server.startup.not_in_effect == NO_GPU:
            raise CannotRun(NO_GPU, "Give a CUDA build with --binary or --image, or use --gpu cpu.")
        prompts, problem = self._sized(session), self.problem()
        tasks, baseline = prompts.search(), self.history.baselines.get(self.run_id)
        kv_type, context = str(session.config.knobs["kv_type"]), session.server.startup.context_tokens
        rival = problem.best(replace(problem.goal, context_tokens=context, kv_type=kv_type, slos=()))
        is_raced = baseline and rival and session.config != problem.space.without_speculation
        beaten: list[Failure] = []

        def is_beaten() -> bool:
            so_far = session.launch
            begun = sum(not sample.continues for sample in so_far.counted)
            if is_raced and baseline and rival and 1 < begun < len(tasks) and begun % prompts.workload.mix == 0:
                ratio = (speedup(so_far, baseline) or math.inf) / math.exp(problem.predict(rival.config).gain)
                replies = len(shared_lengths([so_far, baseline]))
                if math.log(ratio) * math.sqrt(replies or 1) < -BEATEN_BY * REPLY_NOISE:
                    beaten.append(Failure(Outcome.BEATEN, f"At {ratio:.2f}× the best config after {replies} replies."))
            return bool(beaten)

        def limit_s(_: Request) -> float | None:
            slowest_s = max((sample.latency_s for sample in baseline.samples), default=0) if baseline else 0
            return CUTOFF_FACTOR * slowest_s + CUTOFF_SLACK_S if is_raced else None

        session.serve(tasks, prompts.load, stop=is_beaten, limit=limit_s)
        if beaten:
            raise beaten[0]
        if not any(sample.timed for sample in session.samples):
            raise Failure(Outcome.BAD_OUTPUT, "None of the prompts could be served.")

    def _sized(self, session: Session) -> Prompts:
        if self.prompts is None:
            prompts = self.setup.prompts_sized_by(session)
            if not prompts.search() or not prompts.confirm(0, 1, 0):
                first, why = prompts.sizing.unfit[0]
                if prompts.sizing.context_tokens < (self.setup.settings.min_context or 0):
                    raise Failure(Outcome.BAD_OUTPUT, f"No prompt fits its context. The first is {first}: {why}.")
                raise BadInput(
                    f"Too few of the workload's prompts can be served. The first that cannot is {first}: {why}.",
                    "Raise the context with --min-context, or give shorter prompts.",
                )
            self.prompts = self.setup.prompts(Sizing(**self.store.fix_sizing(self.study, asdict(prompts.sizing))))
        return self.prompts

    def _keep(self, trial: Trial) -> None:
        """A trial that shows the study to be doomed is kept as a launch only, so that a mended setup tries it again."""
        if trial.launch and (doom := _doom(self.problem().trials, trial.launch)):
            self.runner.keep(trial.launch)
            raise doom
        self.history.add(trial)
        if trial.outcome == Outcome.INTERRUPTED:
            return
        self.history.read()
        problem = self.problem()
        self._dashboard.add(problem, trial)
        gain = problem.trials.speedup(trial) if trial.outcome == Outcome.OK else None
        found = f"{gain:.2f}×" if gain else f"{trial.outcome}. {trial.message}"
        self.tell("search", f"Trial {len(self.history.trials)}: {self.label(trial.config)}: {found}")


def _doom(trials: Trials, launch: Launch) -> TunerError | None:
    if trials.timed or launch.counted:
        return None
    log = f"Its log is {launch.log_path}."
    if launch.config == trials.own and launch.outcome == Outcome.WRONG_MODEL:
        return BadInput(
            f"This engine cannot load the model: {launch.message}", f"Use a file and a build that match. {log}"
        )
    if launch.config == trials.own and launch.outcome == Outcome.REJECTED_FLAG:
        return BadInput(f"The server rejects your command: {launch.message}", f"Correct that flag. {log}")
    blameless = (Outcome.OUT_OF_MEMORY, Outcome.INTERRUPTED)
    failed = 1 + sum(trial.outcome not in blameless for trial in trials.all)
    plain_crash = launch.outcome == Outcome.CRASH and launch.config.knobs["speculation"] == "none" and not launch.load_s
    if launch.outcome not in blameless and (failed >= DOOMED_AFTER or plain_crash):
        return CannotRun(f"No config runs ({launch.outcome}): {launch.message}", f"Try the command by hand. {log}")
    return None
