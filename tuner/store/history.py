"""A study's trials on one build, as one of its runs sees them. Resuming, and working beside others, are only this.

A trial is claimed before its launch, and the claim goes in the transaction that stores it. So a claim without a holder
is exactly a trial that was begun and not stored: it keeps its place among --trials until someone runs it again.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tuner.core.errors import CannotRun
from tuner.core.history import Launch, Purpose, Study, Trial, build_of
from tuner.core.records import Config, Outcome
from tuner.store.lease import Claim, Lease
from tuner.store.rows import count_trials, insert_trial
from tuner.store.run import Run
from tuner.store.store import Store

CONFIRMATION = "confirmation"


@dataclass(frozen=True)
class Begun:
    """A trial that is claimed and not stored."""

    config: Config
    is_abandoned: bool
    deaths: int  # of the workers that had it


class History:
    def __init__(self, store: Store, study: Study, lease: Lease, engine: str) -> None:
        self.trials: list[Trial] = []
        self.baselines: dict[int, Launch] = {}  # by run: what its speeds are relative to
        self._store = store
        self._study = study
        self._lease = lease
        self._build = build_of(engine)
        self._read = 0  # of the study's stored trials, of any build and outcome
        self._trials, self._roles, self._crew = (f"{scope}/{study.id}" for scope in ("trials", "roles", "crew"))
        self._trials += f"/{self._build}"

    def join(self, terms: Mapping[str, Any], *, alone_here: bool) -> float:
        """Returns for how many seconds others have been at work. They must have the same `terms`."""
        terms = {"build of the engine": self._build, **terms}
        with self._lease.turn() as connection:
            self._lease.drop_unheld(connection, self._crew)
            crew = [one for one in self._lease.claims(connection, self._crew).values() if one.key != self._lease.name]
            if alone_here and {one.worker for one in crew} & self._lease.on_this_device(connection):
                raise CannotRun(
                    f"Another tuner on this machine is running {self._study.name}, and they would slow each other.",
                    "Wait for it to finish, or stop it.",
                )
            first = max(crew, key=lambda claim: claim.age_s, default=None)
            if first and (differing := [name for name, value in terms.items() if first.subject[name] != value]):
                raise CannotRun(
                    f"{first.worker} is running {self._study.name} with another {' and '.join(differing)}.",
                    "Workers that share a study need the same build, options and paths to the models.",
                )
            self._lease.take(connection, self._crew, self._lease.name, study_id=self._study.id, subject=terms)
        return first.age_s if first else 0

    def read(self, standing: Callable[[Sequence[Trial], Sequence[Run]], list[Trial]] = lambda new, _: [*new]) -> bool:
        """Take in what has been stored since, as far as it is `standing`. Returns whether there was any."""
        stored = self._store.trials(self._study, traces=True, skip=self._read)
        self._read += len(stored)
        if stored:
            runs = [run for run in self._store.runs(self._study) if build_of(run.engine) == self._build]
            ids = {run.id for run in runs}
            new = [trial for trial in stored if trial.run_id in ids and trial.outcome != Outcome.INTERRUPTED]
            self.trials += standing(new, runs)
            unknown = {trial.run_id for trial in self.trials} - self.baselines.keys()
            self.baselines |= baselines(
                self._store, [run for run in runs if run.id in unknown], self.trials, traces=True
            )
        return bool(stored)

    def begun(self) -> list[Begun]:
        with self._lease.turn() as connection:
            claims = self._lease.claims(connection, self._trials).values()
        return [Begun(_config(claim), claim.worker is None, claim.attempts) for claim in claims]

    def claim(self, config: Config, most: int | None = None) -> bool:
        """False if another has it, if there are `most` trials with those begun, or if there is more to read first."""
        with self._lease.turn() as connection:
            begun = self._lease.claims(connection, self._trials)
            confirmation = self._lease.claims(connection, self._roles).get(CONFIRMATION)
            is_full = (most and len(self.trials) + len(begun) >= most) or (confirmation and confirmation.worker)
            if count_trials(connection, self._study.id) != self._read or (is_full and _key(config) not in begun):
                return False
            subject = asdict(config)
            return self._lease.take(connection, self._trials, _key(config), study_id=self._study.id, subject=subject)

    def add(self, trial: Trial) -> None:
        """A worker that was given up for dead gets no turn, so it cannot store what another has run again."""
        with self._lease.turn() as connection:
            insert_trial(connection, trial, trial.run_id)
            if trial.outcome != Outcome.INTERRUPTED:
                self._lease.release(connection, self._trials, _key(trial.config))

    def drop(self, config: Config) -> None:
        with self._lease.turn() as connection:
            self._lease.take(connection, self._trials, _key(config))
            self._lease.release(connection, self._trials, _key(config))

    def confirmer(self) -> str | None:
        """The living worker that confirms the study."""
        with self._lease.turn() as connection:
            claim = self._lease.claims(connection, self._roles).get(CONFIRMATION)
        return claim.worker if claim else None

    def claim_confirmation(self) -> bool:
        """False if another has it, or if a trial is running or unread."""
        with self._lease.turn() as connection:
            if count_trials(connection, self._study.id) != self._read or self._lease.claims(connection, self._trials):
                return False
            return self._lease.take(connection, self._roles, CONFIRMATION, study_id=self._study.id)


def baselines(store: Store, runs: Sequence[Run], trials: Sequence[Trial], *, traces: bool = False) -> dict[int, Launch]:
    """Each run's own timing of the user's command: a trial in the first run, and a launch apart in later ones."""
    found = {}
    for run in runs:
        of_trials = [trial.launch for trial in trials if trial.run_id == run.id and trial.launch]
        for launch in (*store.launches(run.id, traces=traces, purpose=Purpose.SEARCH), *of_trials):
            if launch.config.id == run.info.baseline_argv and launch.serves:
                found[run.id] = launch
    return found


def _key(config: Config) -> str:
    return hashlib.sha256(json.dumps(config.key).encode()).hexdigest()


def _config(claim: Claim) -> Config:
    fields = claim.subject
    return Config(**fields | {"argv": tuple(fields["argv"]), "devices": tuple(fields.get("devices", ()))})
