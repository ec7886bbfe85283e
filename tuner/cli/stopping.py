"""Every request to stop unwinds as Ctrl-C does, so that the server is stopped and the trial is stored."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tuner.core.signals import on_signal, signal_main_soon

INTERRUPTED = 130
_OF_TERMINAL = [number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP")]  # Windows has no SIGHUP


class _Stop(KeyboardInterrupt):
    """Where a plain KeyboardInterrupt has passed through exec(), as in an import, Python ends by SIGINT regardless."""


@contextmanager
def stoppable() -> Iterator[None]:
    is_stopping = False

    def interrupt() -> None:
        nonlocal is_stopping
        is_stopping = True
        raise _Stop

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised within a finaliser, and the study would run on."""
        if is_stopping and lost.exc_type is _Stop:
            signal_main_soon(signal.SIGTERM)
        else:
            sys.__unraisablehook__(lost)

    # nohup and a shell's background jobs ignore the terminal's signals on purpose.
    heeded = [signal.SIGTERM, *(number for number in _OF_TERMINAL if signal.getsignal(number) != signal.SIG_IGN)]
    try:
        sys.unraisablehook = retry
        for number in heeded:
            on_signal(number, interrupt)
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (Exception, SystemExit):
        if not is_stopping:
            raise
        sys.exit(INTERRUPTED)  # a library that is cut short, in its import above all, may raise an error of its own
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)
