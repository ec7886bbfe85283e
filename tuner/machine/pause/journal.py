"""Takes the user's own server down for a study, and brings it back, on the next start if the tuner was killed."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from tuner.core import paths
from tuner.core.errors import BadInput, CannotRun, TunerError
from tuner.machine.pause.pausable import Pausable, Pause


@contextmanager
def paused(target: str, namespace: str | None = None) -> Iterator[Callable[[], None]]:
    """`target` is `container:NAME` or `deployment/NAME`. Gives a check that it is still down."""

    def check() -> None:
        with _server(target, namespace) as server:
            if server.look().replicas:
                raise CannotRun(
                    f"Something started {target} again, so it shares the GPU with the trials.",
                    "Suspend what manages it, such as Flux or Argo CD, and run this again.",
                )

    with _server(target, namespace) as server:
        pause = server.look()
    journal = _folder() / f"{hashlib.sha256(f'{pause.place} {pause.uid}'.encode()).hexdigest()[:16]}.json"
    journal.parent.mkdir(parents=True, exist_ok=True)
    with _claim(journal) as claimed:
        if not claimed:
            raise CannotRun(f"Another tuner has paused {target}.", "Wait for its study to end.")
        try:
            with _server(target, namespace) as server:
                pause = server.look()  # another tuner may have restored it just now
                if pause.replicas:
                    draft = journal.with_suffix(".new")
                    draft.write_text(json.dumps(asdict(pause)))
                    draft.replace(journal)
                server.take_down(pause)
            yield check
        finally:
            if journal.exists():  # ours, or that of a tuner that was killed
                _restore(journal)


def restore_paused() -> list[str]:
    """Bring back and name what killed tuners left down. What cannot be restored now is tried again next time."""
    restored = []
    for journal in sorted(_folder().glob("*.json")):
        with _claim(journal) as claimed:
            try:
                if claimed and journal.exists() and (target := _restore(journal)):
                    restored.append(target)
            except TunerError as error:
                logging.getLogger(__name__).warning("%s", error)
    return restored


def _folder() -> Path:
    return paths.home() / "paused"


@contextmanager
def _claim(journal: Path) -> Iterator[bool]:
    """The system frees the lock when its holder dies, so holding it is the proof that a tuner lives."""
    lock = FileLock(journal.with_suffix(".lock"))
    with suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _restore(journal: Path) -> str | None:
    pause = Pause(**json.loads(journal.read_text()))
    try:
        with _server(pause.target, pause.namespace) as server:
            if server.place() != pause.place:
                raise CannotRun(f"It is at {pause.place}, and KUBECONFIG or DOCKER_HOST leads elsewhere.", "")
            was_down = server.bring_back(pause)
    except CannotRun as error:
        remedy = f"The next study tries again; or restore it yourself and delete {journal}."
        raise CannotRun(f"{pause.target} is still paused. {error.cause}", remedy) from error
    journal.unlink()
    return pause.target if was_down else None


@contextmanager
def _server(target: str, namespace: str | None) -> Iterator[Pausable]:
    """The clients are slow to import, and most studies pause nothing."""
    if (name := target.removeprefix("deployment/")) and name != target:
        from tuner.machine.pause.deployment import PausableDeployment

        yield PausableDeployment(name, namespace)
    elif (name := target.removeprefix("container:")) and name != target:
        from tuner.machine.pause.container import pausable_container

        with pausable_container(name) as container:
            yield container
    else:
        raise BadInput(f"'{target}' is nothing that can be paused.", "Write container:NAME or deployment/NAME.")
