"""The workers that `tuner serve` starts on its own machine.

Each is a process, so that drawing a page never holds up the thread that times a reply.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tuner.machine.select import attached_gpus, engine_names, select_gpu
from tuner.service.access import TOKEN_VARIABLE
from tuner.service.offers import OfferedStudy

RESTART_S = 5


def default_gpus(offers: Iterable[OfferedStudy]) -> list[str]:
    """Every attached card, or with none, the processor if a study asks for it."""
    cards = [gpu.card.uuid for gpu in attached_gpus() if gpu.card.uuid]
    return cards or ["cpu"] * any((offer.settings.gpu or "").lower() == "cpu" for offer in offers)


@contextmanager
def running_workers(gpus: Sequence[str], arguments: Sequence[str], storage: str | None) -> Iterator[None]:
    for gpu in gpus:
        if not engine_names(gpu):  # only the worker's engine knows those
            select_gpu(gpu)
    # The storage's URL may hold a password, and a command line is for every user to read.
    env = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    env |= {"TUNER_STORAGE": storage} if storage else {}
    with ExitStack() as stack:
        for gpu in gpus:
            command = [sys.executable, "-m", "tuner", "worker", "--until-eof", "--gpu", gpu, *arguments]
            stack.enter_context(_kept_running(command, env))
        yield


@contextmanager
def _kept_running(command: Sequence[str], env: dict[str, str]) -> Iterator[None]:
    closed = threading.Event()

    def keep() -> None:
        while not closed.is_set():
            # In a session of its own, Ctrl-C does not reach it a second time while it stops its server.
            with subprocess.Popen(command, stdin=subprocess.PIPE, env=env, start_new_session=True) as worker:
                while worker.poll() is None and not closed.wait(0.2):
                    pass
            closed.wait(RESTART_S)

    keeper = threading.Thread(target=keep, name="worker")
    keeper.start()
    try:
        yield
    finally:
        closed.set()
        keeper.join()
