"""Running one trial: the fit check, the launch, the race, and the faults that doom every other trial too."""

from collections.abc import Callable
from dataclasses import asdict

from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import Launch, Purpose, Study, Trial
from tuner.core.records import Config, Failure, Outcome
from tuner.measure.effect import NO_GPU
from tuner.measure.runner import Runner, Session
from tuner.search.further import answer_further
from tuner.search.race import race
from tuner.search.state import SearchState
from tuner.setup.sizing import Prompts, Sizing
from tuner.store.store import Store

DOOMED_AFTER = 3  # failures that are not about memory, with nothing having worked


class Trials:
    def __init__(
        self,
        state: SearchState,
        runner: Runner,
        store: Store,
        study: Study,
        run_id: int,
        on_trial: Callable[[Trial], None],
    ) -> None:
        self.state = state
        self.prompts = state.setup.prompts(Sizing(**study.sizing)) if study.sizing else None
        if state.setup.replay:
            self.prompts = state.setup.prompts(state.setup.replay.sizing)
        self._runner = runner
        self._store = store
        self._study = study
        self._run_id = run_id
        self._on_trial = on_trial

    def run(self, config: Config, *, raced: bool = True, spare_s: float = 0) -> Trial:
        """Each command is searched once. `spare_s` may go to further prompts."""
        if known := self.state.find(config):
            return known
        if why := self.state.fit.cannot_fit(config):
            return self._keep(Trial(config, Outcome.OUT_OF_MEMORY, why, run_id=self._run_id))
        is_own = config == self.state.setup.baseline.config

        def work(session: Session) -> None:
            if session.server.startup.not_in_effect == NO_GPU:
                raise CannotRun(NO_GPU, "Give a CUDA build with --binary or --image, or use --gpu cpu.")
            prompts = self._sized(session)
            if raced:
                race(session, prompts.search(), prompts.workload.mix, self.state)
            else:
                for task in prompts.search():
                    session.run(task)
            if not any(sample.timed for sample in session.samples):
                raise Failure(Outcome.BAD_OUTPUT, "None of the prompts could be served.")
            if spare_s:
                answer_further(session, prompts, self.state, spare_s)

        def keep(launch: Launch) -> None:
            self._keep(Trial(config, launch.outcome, launch.message, launch.total_s, launch, self._run_id))

        self._runner.measure(config, Purpose.SEARCH, work, as_it_is=is_own, keep=keep)
        return self.state.trials[-1]

    def _sized(self, session: Session) -> Prompts:
        if self.prompts is None:
            setup = self.state.setup
            prompts = setup.prompts_sized_by(session)
            if not prompts.search() or not prompts.confirm(0, 1, 0):
                first, why = prompts.sizing.unfit[0]
                if prompts.sizing.context_tokens < self.state.wanted_context and setup.settings.min_context:
                    raise Failure(Outcome.BAD_OUTPUT, f"No prompt fits its context. The first is {first}: {why}.")
                raise BadInput(
                    f"Too few of the workload's prompts can be served. The first that cannot is {first}: {why}.",
                    "Raise the context with --min-context, or give shorter prompts.",
                )
            self.prompts = setup.prompts(Sizing(**self._store.fix_sizing(self._study, asdict(prompts.sizing))))
        return self.prompts

    def _keep(self, trial: Trial) -> Trial:
        """A trial that shows the study to be doomed is kept as a launch only, so that a mended setup tries it again."""
        if doom := self._doom(trial):
            if trial.launch:
                self._runner.keep(trial.launch)
            raise doom
        self._record(trial)
        self.state.add(trial)
        self._on_trial(trial)
        return trial

    def _record(self, trial: Trial) -> None:
        self._store.add_trial(self._run_id, trial)

    def _doom(self, trial: Trial) -> Exception | None:
        if trial.launch is None or self.state.reference or trial.launch.counted:
            return None
        log = f"Its log is {trial.launch.log_path}."
        if trial.config == self.state.setup.baseline.config:
            if trial.outcome == Outcome.WRONG_MODEL:
                return BadInput(
                    f"This engine cannot load the model: {trial.message}", f"Use a file and a build that match. {log}"
                )
            if trial.outcome == Outcome.REJECTED_FLAG:
                return BadInput(f"The server rejects your command: {trial.message}", f"Correct that flag. {log}")
        blameless = (Outcome.OUT_OF_MEMORY, Outcome.INTERRUPTED)
        failed = [one for one in (*self.state.trials, trial) if one.outcome not in blameless]
        plain_crash = trial.outcome == Outcome.CRASH and trial.config.knobs["speculation"] == "none"
        if trial.outcome not in blameless and (
            len(failed) >= DOOMED_AFTER or (plain_crash and not trial.launch.load_s)
        ):
            return CannotRun(f"No config runs ({trial.outcome}): {trial.message}", f"Try the command by hand. {log}")
        return None
