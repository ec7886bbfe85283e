"""One worker's trials: the fit check, the launch, and the faults that doom every other trial too."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from tuner.core.errors import BadInput, CannotRun, TunerError
from tuner.core.history import Launch, Purpose, Study, Trial
from tuner.core.records import Config, Failure, Outcome, choice_of
from tuner.core.text import many
from tuner.measure.effect import NO_GPU
from tuner.measure.runner import Runner, Session
from tuner.prove.counting import RoundCounter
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

TEXT_SHARE, TEXT_LAUNCHES = 0.08, 3  # for gathering text: of the budget, and at most as long as so many trials
MAX_TEXT_TASKS = 64  # each is replayed for every n-gram config that is considered
MIN_TEXT_GAIN = 3  # times the tasks of a trial
DOOMED_AFTER = 3  # failures that are not about memory, with nothing having worked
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
        self._fit = setup.fit(runner.testbed.limit_mib, runner.testbed.limits_mib)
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
                "Fix that, or this run's trials would rule out good configs.",
            )
        elif not is_own and self.history.claim(config, most):
            self._measure(config)
        else:
            time.sleep(POLL_S)

    def gather_text(self) -> bool:
        """Once for a workload: many more replies than trials can afford, with each drafter's rounds at its deepest."""
        problem, prompts, baseline = self.problem(), self.prompts, self.history.baselines.get(self.run_id)
        if self._related.has_text or not prompts or not baseline:
            return False
        self._related = replace(self._related, has_text=True)
        space, model, tasks = problem.space, problem.model, prompts.search(MAX_TEXT_TASKS)
        # On a CPU a batch of deep drafts costs its every token, so the text is written without them.
        drafting = [one for one in space.choices.calibrations if model.drafter_of(one) and not space.baseline.on_cpu]
        configs = map(space.config, drafting or [{"speculation": "none"}])
        wide = [found for config in configs if (found := space.on_many_slots(config, tasks))]
        if not wide or set(space.choices.active) == {"none"}:
            return True
        seconds = min(TEXT_SHARE * self.setup.settings.budget, TEXT_LAUNCHES * baseline.total_s)
        counter = RoundCounter(self.runner, model, tasks, prompts.workload.mix, Purpose.TEXT)
        if (
            min(len(tasks), counter.tasks_within(wide, seconds, baseline.load_s))
            >= MIN_TEXT_GAIN * prompts.sizing.tasks
        ):
            texts = counter.count(wide, (), self.runner.testbed.now() + seconds, partial(self.tell_counted, "search"))
            sound = [launch for launch in texts if launch.outcome == Outcome.OK]
            self._related, self._posed = replace(self._related, texts=(*sound, *self._related.texts)), None
        return True

    def tell_counted(self, stage: str, launch: Launch) -> None:
        replies = many(sum(sample.timed or sample.pinned for sample in launch.samples), "reply", "replies")
        self.tell(
            stage, f"Collected {replies} for counting drafts, with {label(launch.config.knobs, launch.config.knobs)}."
        )

    def finish(self, begun: Config, *, is_deadly: bool) -> None:
        """A trial whose worker died or left, with today's files."""
        config = self.setup.baseline.render(begun.knobs)
        if config.key != begun.key or self.problem().trials.find(config):
            self.history.drop(begun)
        elif not is_deadly:
            self.run_trial(begun if (begun.files, begun.build) == (config.files, config.build) else config)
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
        if why := self.problem().space.of(config).fit.cannot_fit(config):
            self._keep(Trial(config, Outcome.OUT_OF_MEMORY, why, run_id=self.run_id))
            return

        def keep(launch: Launch) -> None:
            self._keep(Trial(config, launch.outcome, launch.message, launch.total_s, launch, self.run_id))

        self.runner.measure(config, Purpose.SEARCH, self._answer, as_it_is=is_own, keep=keep)

    def _answer(self, session: Session) -> None:
        """A trial that is far slower than the user's command is cut short."""
        if session.server.startup.not_in_effect == NO_GPU:
            raise CannotRun(NO_GPU, "Give a build for your GPU with --binary or --image, or use --gpu cpu.")
        prompts, baseline = self._sized(session), self.history.baselines.get(self.run_id)
        limit_s = None
        if baseline and session.config != self.problem().space.without_speculation:
            limit_s = CUTOFF_FACTOR * max(sample.latency_s for sample in baseline.samples) + CUTOFF_SLACK_S
        session.serve(prompts.search(), prompts.load, limit=lambda _: limit_s)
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
    if trials.timed or launch.counted or choice_of(launch.config.knobs):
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
