"""Every request to stop unwinds as Ctrl-C does, so that the server is stopped and the trial is stored."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tuner.core.signals import on_signal, signal_main_soon

INTERRUPTED = 130
_OF_TERMINAL = [number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP")]  # Windows has no SIGHUP
_stopping = threading.Event()


class _Stop(KeyboardInterrupt):
    """Where a plain KeyboardInterrupt has passed through exec(), as in an import, Python ends by SIGINT regardless."""


@contextmanager
def as_interruption() -> Iterator[None]:
    """A library that is cut short, in its import above all, may raise an error of its own."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if _stopping.is_set():
            raise _Stop from error
        raise


@contextmanager
def stoppable() -> Iterator[None]:
    def interrupt() -> None:
        _stopping.set()
        raise _Stop

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised within a finaliser, and the study would run on.

        The finaliser of an object that the stop left half built fails too, which is nothing to report.
        """
        if not _stopping.is_set():
            sys.__unraisablehook__(lost)
        elif lost.exc_type is _Stop:
            signal_main_soon(signal.SIGTERM)

    # nohup and a shell's background jobs ignore the terminal's signals on purpose.
    heeded = [signal.SIGTERM, *(number for number in _OF_TERMINAL if signal.getsignal(number) != signal.SIG_IGN)]
    try:
        sys.unraisablehook = retry
        for number in heeded:
            on_signal(number, interrupt)
        with as_interruption():
            yield
    except KeyboardInterrupt:
        sys.unraisablehook = lambda _: None  # the traceback keeps such objects until the program ends
        sys.exit(INTERRUPTED)
    finally:
        _stopping.clear()
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)
