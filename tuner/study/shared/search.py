"""The search, on an Optuna study that other workers propose to as well."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import optuna
from optuna.storages import RetryHeartbeatStaleTrialCallback
from optuna.trial import TrialState

from tuner.core.records import Config
from tuner.search.loop import EXHAUSTED, Search
from tuner.search.parameters import suggest
from tuner.search.proposals import optuna_storage
from tuner.search.state import knob_key
from tuner.store.database import Database
from tuner.store.member import BEAT_S, POLL_S, Member
from tuner.study.shared.trials import Refused, SharedTrials

SEED_STEP = 100_003  # between runs, so that no two workers make the same draws


class SharedSearch(Search):
    def __init__(self, trials: SharedTrials, now: Callable[[], float], until: float, member: Member, run_id: int):
        super().__init__(trials, now, until, trials.state.setup.settings.trials)
        self._shared = trials
        self._member = member
        self._seed = (self._seed + SEED_STEP * run_id) % 2**31
        self._rng.seed(self._seed)

    def run(self, database: Database) -> None:
        """Returns when this worker has nothing to begin and every trial that anyone began is stored."""
        self._shared.run_baseline()
        with suppress(Refused):
            self._shared.run(self._state.no_speculation, raced=False)
        with ExitStack() as stack:
            with self._member.holding("door", ""):  # Optuna creates its tables without a lock
                self._storage = stack.enter_context(optuna_storage(database, **self._heartbeat()))
                study = self._open(self._storage)
            while True:
                # A guided search that had nothing left to try may have again, once the others' trials are in.
                self.stopped = EXHAUSTED if self.stopped == EXHAUSTED else self._limit()
                if not self.stopped:
                    if self._propose(study):
                        self.stopped = self.stopped or EXHAUSTED
                elif self._wants_retry(study):
                    self._propose(study, 1)
                elif self._state.elsewhere or (self.stopped == EXHAUSTED and self._shared.catch_up()):
                    self._retry_abandoned(study)
                    time.sleep(POLL_S)
                else:
                    return

    def _heartbeat(self) -> dict[str, object]:
        """Optuna's heartbeat brings the retry, and the lease says when it may start. Either may end first."""
        return {
            "heartbeat_interval": BEAT_S,
            "grace_period": max(round(self._member.lease_s) - 2 * BEAT_S, 2 * BEAT_S),
            "heartbeat_stale_trial_callback": lambda *stale: RetryHeartbeatStaleTrialCallback()(*stale),
        }

    def _propose(self, study: optuna.Study, count: int | None = None) -> bool:
        """False if cut short because Optuna gave up on a trial of this worker, which was only slow."""
        with suppress(optuna.exceptions.UpdateFinishedTrialError):
            study.optimize(self._objective, n_trials=count, callbacks=[] if count else [self._after])
            return True
        return False

    def _wants_retry(self, study: optuna.Study) -> bool:
        optuna.storages.fail_stale_trials(study)
        return any(map(_is_retry, study.get_trials(deepcopy=False, states=[TrialState.WAITING])))

    def _retry_abandoned(self, study: optuna.Study) -> None:
        """Only what no heartbeat covers: the baselines, and trials that their workers handed back."""
        free = [(config, claim) for config, claim in self._shared.catch_up() if claim.worker is None]
        if not free:
            return
        proposals = study.get_trials(deepcopy=False, states=[TrialState.RUNNING, TrialState.WAITING])
        covered = {tuple(proposal.user_attrs.get("argv", ())) for proposal in proposals}
        for config, claim in free:
            if config.argv not in covered:
                self._shared.retry(config, claim)
                return

    def _objective(self, proposal: optuna.Trial) -> tuple[float, ...]:
        self._storage.record_heartbeat(proposal._trial_id)  # one that never beat would never be retried
        config = self._state.config(suggest(proposal, self._state.space))
        if _is_retry(proposal.study.get_trials(deepcopy=False)[proposal.number]):
            self._await(tuple(proposal.user_attrs.get("argv", ())))
        if self.stopped and not self._state.find(config):
            raise optuna.TrialPruned
        try:
            if knob_key(config) in self._state.elsewhere and not self._state.find(config):
                raise Refused
            return super()._objective(proposal)
        except Refused:
            self._idle += 1
            raise optuna.TrialPruned from None

    def _await(self, argv: tuple[str, ...]) -> None:
        """The trial is run again once its worker's lease has ended, unless that worker stores it after all."""
        while begun := [(config, claim) for config, claim in self._shared.catch_up() if config.argv == argv]:
            config, claim = begun[0]
            if claim.worker is None:
                self._shared.retry(config, claim)
            else:
                time.sleep(POLL_S)

    def _is_worth_a_launch(self, config: Config) -> bool:
        return knob_key(config) not in self._state.elsewhere and super()._is_worth_a_launch(config)

    def _limit(self) -> str:
        begun = self._shared.catch_up()
        if self._max_trials is not None and len(self._state.trials) + len(begun) >= self._max_trials:
            return "it reached its number of trials"
        return "another worker began to confirm" if self._shared.is_closed() else super()._limit()


def _is_retry(trial: optuna.trial.FrozenTrial) -> bool:
    return RetryHeartbeatStaleTrialCallback.retried_trial_number(trial) is not None
