"""Where a study's logs lie, how long they stay, and deleting a study."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from tuner.core import paths
from tuner.core.history import Study
from tuner.store.store import Store
from tuner.study.result import NIGHTLY_SEARCH

MAX_LOGS_MIB = 512


def logs_folder(study: Study) -> Path:
    """A study's name is the user's text, so it names no file."""
    return paths.logs() / hashlib.sha256(study.name.encode()).hexdigest()[:12]


def prune_logs(max_mib: float = MAX_LOGS_MIB) -> None:
    """The oldest go first. The end of a failed launch's log stays in the database."""
    logs = []
    for log in paths.logs().glob("*/*.log"):
        with suppress(FileNotFoundError):  # another tuner prunes too
            logs.append((log.stat(), log))
    kept_bytes = 0
    for status, log in sorted(logs, key=lambda pair: -pair[0].st_mtime):
        kept_bytes += status.st_size
        if kept_bytes > max_mib * 2**20:
            log.unlink(missing_ok=True)


def delete_study(store: Store, study: Study) -> None:
    from tuner.search.dashboard import delete_copies  # Optuna is slow to import

    searches = [one for one in store.studies(with_run=NIGHTLY_SEARCH) if one.name.rpartition("/")[0] == study.name]
    for one in (*searches, study):
        delete_copies(store.database, one.name)
        store.delete_study(one)
        shutil.rmtree(logs_folder(one), ignore_errors=True)
