"""Optuna's side of the database."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import optuna
import sqlalchemy as sa

from tuner.store.database import Database


class _Storage(optuna.storages.RDBStorage):
    def record_heartbeat(self, trial_id: int) -> None:
        """An outage would end Optuna's thread for good, with a traceback. The trial's own next write reports it."""
        with suppress(optuna.exceptions.StorageInternalError, sa.exc.DBAPIError):
            super().record_heartbeat(trial_id)


@contextmanager
def optuna_storage(database: Database, **heartbeat: Any) -> Iterator[optuna.storages.RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    url = database.url.render_as_string(hide_password=False)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            storage = _Storage(url, engine_kwargs=database.engine_options, **heartbeat)
            try:
                yield storage
            finally:
                storage.engine.dispose()
    except (optuna.exceptions.StorageInternalError, sa.exc.DBAPIError) as error:
        cause = error if isinstance(error, sa.exc.DBAPIError) else error.__cause__
        if isinstance(cause, sa.exc.DBAPIError):
            raise database.unusable(cause) from error
        raise


def load_optuna() -> None:
    """Optuna imports its tables and migrations only when a storage is first opened."""
    optuna.storages.RDBStorage("sqlite:///:memory:").engine.dispose()


def delete_proposals(database: Database, study_name: str) -> None:
    with optuna_storage(database) as storage:
        for name in optuna.get_all_study_names(storage):
            if name.rpartition("/")[0] == study_name:
                optuna.delete_study(study_name=name, storage=storage)
