"""Signals whose handlers raise, and where they must not."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

RETRY_S = 0.02
MAX_RETRIES = 250  # a database that hangs must not make the tuner deaf
# Cut short in here, SQLite keeps its lock for as long as the traceback lives, and the tidying up would wait for it.
_TRANSACTIONS = (
    *("sqlalchemy.", "optuna.storages."),
    *("tuner.store.database", "tuner.store.store", "tuner.store.history", "tuner.store.queue"),
)
_is_interruptible = ContextVar("is_interruptible", default=False)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within this block, a signal does not wait for the database."""
    token = _is_interruptible.set(True)
    try:
        yield
    finally:
        _is_interruptible.reset(token)


def on_signal(number: int, act: Callable[[], None]) -> None:
    """`act` runs in the main thread, once that is out of the database."""
    retries = 0

    def handle(_: int, frame: FrameType | None) -> None:
        nonlocal retries
        modules = (str(one.f_globals.get("__name__")) for one, _ in traceback.walk_stack(frame))
        must_wait = not _is_interruptible.get() and any(module.startswith(_TRANSACTIONS) for module in modules)
        if must_wait and retries < MAX_RETRIES:
            retries += 1
            signal_main_soon(number)
        else:
            retries = 0
            act()

    signal.signal(number, handle)


def signal_main_soon(number: int) -> None:
    threading.Timer(RETRY_S, signal_main, [number]).start()


def signal_main(number: int) -> None:
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)
