"""Optuna proposes, trials answer. Our tables are the truth; Optuna's are what its samplers learn from."""

import hashlib
import random
import statistics
from collections.abc import Callable, Iterator

import optuna
from optuna.study import StudyDirection

from tuner.core.history import Trial
from tuner.core.records import Config, Knobs, Outcome
from tuner.search.candidates import Candidates
from tuner.search.guided import GuidedSampler
from tuner.search.parameters import draw, is_ordered, parameters, suggest
from tuner.search.proposals import optuna_storage
from tuner.search.samplers import find_sampler
from tuner.search.state import knob_key
from tuner.search.trials import Trials
from tuner.store.database import Database

OBJECTIVES = {
    "relative_time": StudyDirection.MINIMIZE,
    "context_tokens": StudyDirection.MAXIMIZE,
    "kv_bits": StudyDirection.MAXIMIZE,
}
FAILED = (10.0, 0.0, 0.0)
MAX_IDLE_PROPOSALS = 5  # in a row that launch nothing, before an untried config is drawn for the sampler
MAX_DRAWS = 500
FURTHER_SHARE = 1 / 3  # of the time that the search has left, for one trial's further prompts

EXHAUSTED = "every config of the space that may fit was tried"
CONVERGED = "further gain is unlikely, since no untried config is predicted to beat the best by 2%"


class Search:
    def __init__(self, trials: Trials, now: Callable[[], float], until: float, max_trials: int | None) -> None:
        self.stopped = ""  # why it ended
        self.ruled_out: set[object] = set()
        self._trials = trials
        self._state = trials.state
        self._now = now
        self._until = until
        self._max_trials = max_trials
        self._idle = 0
        self._sampler: optuna.samplers.BaseSampler | None = None
        self._seed = self._state.setup.settings.seed
        self._rng = random.Random(self._seed)

    def run(self, database: Database) -> None:
        self.begin()
        if not self.stopped:
            with optuna_storage(database) as storage:
                self.propose_in(storage)

    def begin(self) -> None:
        """The user's command and the same without speculation are measured whatever the budget."""
        own = self._trials.run(self._state.setup.baseline.config, raced=False)
        if own.outcome == Outcome.NOT_IN_EFFECT and self._state.can_launch(as_granted := self._state.config({})):
            self._trials.run(as_granted, raced=False)  # a new config only where the server shrank the context
        if self._state.can_launch(self._state.no_speculation):
            self._trials.run(self._state.no_speculation, raced=False)
        self.stopped = self._limit()

    def propose_in(self, storage: optuna.storages.BaseStorage) -> None:
        study = self._open(storage)
        self.stopped = self._limit()
        if not self.stopped:
            study.optimize(self._objective, callbacks=[self._after])
        self.stopped = self.stopped or EXHAUSTED

    def _open(self, storage: optuna.storages.BaseStorage) -> optuna.Study:
        """Choices cannot change within an Optuna study, and speeds are one build's, so each of those has its own."""
        setup = self._state.setup
        build = self._state.reference.engine if self._state.reference else ""
        digest = hashlib.sha256(repr((self._state.space, build, self._state.wanted_context)).encode()).hexdigest()
        seed = self._seed + len(self._state.trials)  # a resumed study must not repeat its first draws
        self._sampler = self._new_sampler(seed)
        study = optuna.create_study(
            study_name=f"{setup.name}/{digest[:8]}",
            storage=storage,
            sampler=self._sampler,
            directions=list(OBJECTIVES.values()),
            load_if_exists=True,
        )
        study.set_metric_names(list(OBJECTIVES))
        for knob, values in self._state.space.values.items():
            if is_ordered(values):  # a dashboard shows only the place among them
                study.set_user_attr(f"values of {knob}", dict(enumerate(values)))
        return study

    def _new_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return find_sampler(self._state.setup.settings.sampler)(self._state, seed)

    def _objective(self, proposal: optuna.Trial) -> tuple[float, ...]:
        """Samplers ignore failed trials and walk into the same fault again, so a failure violates a constraint."""
        config = self._state.config(suggest(proposal, self._state.space))
        proposal.set_user_attr("argv", config.argv)
        self._idle = 0 if self._is_worth_a_launch(config) else self._idle + 1
        trial = self._trials.run(config, spare_s=self._spare_s()) if not self._idle else self._state.find(config)
        values = self._values(trial)
        proposal.set_user_attr("outcome", trial.outcome if trial else "predicted not to fit")
        proposal.set_constraint("runs", float(values is None))
        return values or FAILED

    def _spare_s(self) -> float:
        """Only the guided sampler has a use for more text."""
        return FURTHER_SHARE * (self._until - self._now()) if isinstance(self._sampler, GuidedSampler) else 0

    def _values(self, trial: Trial | None) -> tuple[float, ...] | None:
        if not trial or not trial.launch or trial.outcome not in (Outcome.OK, Outcome.BEATEN):
            return None
        bits = self._state.setup.baseline.engine.kv_bits(str(trial.config.knobs["kv_type"]))
        speedup = self._state.speedup(trial.launch)
        return 1 / speedup if speedup else FAILED[0], trial.launch.context_tokens, statistics.fmean(bits)

    def _is_worth_a_launch(self, config: Config) -> bool:
        if self._state.find(config) or not self._state.can_launch(config):
            return False
        if self._state.fit.is_hopeless(config) or self._state.fit.cannot_fit(config):
            self.ruled_out.add(knob_key(config))
            return False
        return True

    def _after(self, study: optuna.Study, _: optuna.trial.FrozenTrial) -> None:
        self.stopped = self._limit()
        if not self.stopped and self._idle >= MAX_IDLE_PROPOSALS:
            if untried := next(
                (one for one in self._draws() if self._is_worth_a_launch(self._state.config(one))), None
            ):
                study.enqueue_trial(parameters(untried, self._state.space))
            else:
                self.stopped = EXHAUSTED
        if self.stopped:
            study.stop()

    def _draws(self) -> Iterator[Knobs]:
        """A recording may hold too little of its space for chance to find it."""
        space, replay = self._state.space, self._state.setup.replay
        if replay is None:
            return (draw(space, self._rng) for _ in range(MAX_DRAWS))
        recorded = [config.knobs for config in replay.configs if config.knobs["speculation"] in space.active]
        return map(Candidates(self._state).nearest, self._rng.sample(recorded, len(recorded)))

    def _limit(self) -> str:
        if self._max_trials is not None and len(self._state.trials) >= self._max_trials:
            return "it reached its number of trials"
        launched = [trial.seconds for trial in self._state.trials if trial.seconds]
        if self._now() + statistics.median(launched or [0]) / 2 > self._until:
            return "its share of the budget was spent"
        # Whoever names a number of trials gets them.
        if self._max_trials is None and isinstance(self._sampler, GuidedSampler) and self._sampler.is_done:
            return CONVERGED
        return ""
