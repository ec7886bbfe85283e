"""A copy of the trials in Optuna's own tables, for optuna-dashboard. Nothing reads it back."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
import sqlalchemy as sa

from tuner.core.history import Trial
from tuner.search.parameters import is_ordered
from tuner.search.problem import Problem
from tuner.search.samplers import OBJECTIVES, frozen
from tuner.store.database import Database
from tuner.store.lease import Lease


class Dashboard:
    def __init__(self, lease: Lease, study_name: str) -> None:
        self._lease = lease
        self._study_name = study_name
        self._storage: optuna.storages.RDBStorage | None = None

    def add(self, problem: Problem, trial: Trial) -> None:
        """Choices cannot change within an Optuna study, and speeds are one build's, so each of those has its own."""
        if not (copy := frozen(problem, trial)):
            return
        choices = problem.space.choices
        digest = hashlib.sha256(repr((choices.values, trial.config.build)).encode()).hexdigest()[:8]
        with _explained(self._lease.database), self._lease.holding("optuna", ""):  # it creates tables without a lock
            self._storage = self._storage or open_storage(self._lease.database)
            study = optuna.create_study(
                study_name=f"{self._study_name}/{digest}",
                storage=self._storage,
                directions=list(OBJECTIVES.values()),
                load_if_exists=True,
            )
            if not study.metric_names:
                for knob, values in choices.values.items():
                    if is_ordered(values):  # a dashboard shows only the place among them
                        study.set_user_attr(f"values of {knob}", dict(enumerate(values)))
                study.set_metric_names(list(OBJECTIVES))
            study.add_trial(copy)

    def close(self) -> None:
        if self._storage:
            self._storage.engine.dispose()


def open_storage(database: Database) -> optuna.storages.RDBStorage:
    url = database.url.render_as_string(hide_password=False)
    return optuna.storages.RDBStorage(url, engine_kwargs=database.engine_options)


def delete_copies(database: Database, study_name: str) -> None:
    with _explained(database):
        storage = open_storage(database)
        for name in optuna.get_all_study_names(storage):
            if name.rpartition("/")[0] == study_name:
                optuna.delete_study(study_name=name, storage=storage)
        storage.engine.dispose()


@contextmanager
def _explained(database: Database) -> Iterator[None]:
    try:
        yield
    except (optuna.exceptions.StorageInternalError, sa.exc.DBAPIError) as error:
        cause = error if isinstance(error, sa.exc.DBAPIError) else error.__cause__
        if isinstance(cause, sa.exc.DBAPIError):
            raise database.unusable(cause) from error
        raise
