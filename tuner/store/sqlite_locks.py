"""Waiting for a locked SQLite file in Python. SQLite's own wait is silent, and Ctrl-C does not end it."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Self, TypeVar

from tuner.core.signals import interruptible

TIMEOUT_S = 60
ATTEMPT_S = 0.1
USUAL_S = 2.0  # another tuner's write takes milliseconds

T = TypeVar("T")
_in_a_hurry_until = 0.0  # whoever stops a long wait must not sit through another while the tuner tidies up


class WaitingCursor(sqlite3.Cursor):
    def execute(self, *arguments: Any) -> Self:
        return _when_unlocked(partial(super().execute, *arguments))

    def executemany(self, *arguments: Any) -> Self:
        return _when_unlocked(partial(super().executemany, *arguments))


class WaitingConnection(sqlite3.Connection):
    def cursor(self, factory: Any = WaitingCursor) -> Any:
        return super().cursor(factory)

    def commit(self) -> None:
        _when_unlocked(super().commit)


def _when_unlocked(attempt: Callable[[], T]) -> T:
    global _in_a_hurry_until
    started, is_long = time.monotonic(), False
    while True:
        try:
            with interruptible() if is_long else nullcontext():
                return attempt()
        except KeyboardInterrupt:
            _in_a_hurry_until = time.monotonic() + TIMEOUT_S
            raise
        except sqlite3.OperationalError as error:
            waited_s = time.monotonic() - started
            limit_s = USUAL_S if started < _in_a_hurry_until else TIMEOUT_S
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or waited_s > limit_s:
                raise
            if waited_s > USUAL_S and not is_long:
                is_long = True
                logging.getLogger("tuner").warning(
                    "Another program has locked the database. Waiting up to %d s for it; Ctrl-C stops.", TIMEOUT_S
                )
