"""One card that takes queued studies, one at a time."""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace

import optuna
import psutil

from tuner.core.errors import BadInput, CannotRun, TunerError
from tuner.core.records import Card
from tuner.core.signals import on_signal, signal_main
from tuner.deliver.report.excerpts import shareable
from tuner.deployments import Deployment
from tuner.describe.dialect import dialects
from tuner.describe.flags import known_flags
from tuner.machine.launchers.local import family
from tuner.machine.select import engine_names, hold, select_gpu
from tuner.search.samplers import find_sampler
from tuner.service.cards import is_meant_for
from tuner.service.offers import OfferedStudy
from tuner.setup.listed_devices import find_gpu
from tuner.setup.naming import continued
from tuner.setup.prepare import ThisMachine, prepared, with_preset
from tuner.setup.progress import Consent, Progress
from tuner.setup.settings import Settings, load_settings
from tuner.setup.setup import Setup
from tuner.store.database import StorageUnusable
from tuner.store.lease import LEASE_S, Lease, LeaseLost
from tuner.store.queue import OPEN, Job, Queue, State
from tuner.store.store import Store
from tuner.study.optimize import take_part

POLL_S = 0.5
KILL_WAIT_S = 10
JOB_OPTIONS = ("budget", "trials")  # all that a job may change in the operator's study
_WITHDRAW = signal.SIGBREAK if sys.platform == "win32" else signal.SIGUSR1  # type: ignore[attr-defined,unused-ignore]


class _Withdrawn(KeyboardInterrupt):
    """The job was cancelled, or the lease is in doubt. It unwinds as Ctrl-C does, which stops the server."""


class Worker:
    def __init__(
        self,
        store: Store,
        gpu: str | None,
        offers: Mapping[str, OfferedStudy],
        *,
        overrides: Mapping[str, object],
        consent: Consent,
        say: Callable[[str], None],
        lease_s: float = LEASE_S,
    ) -> None:
        """With no `offers` it takes any study, and reads the file where the service has it."""
        here = Settings.model_validate({**overrides, "gpu": gpu})
        machine = here.machine or ThisMachine()
        self._card = (find_gpu(here, Deployment()) if engine_names(gpu) else machine.select_gpu(gpu)).card
        self._store = store
        self._queue = Queue(store.database)
        self._offers = offers
        self._overrides = {**overrides, "gpu": self._card.address}
        self._consent = consent
        self._say = say
        self._lease_s = lease_s
        self._refused: set[int] = set()  # jobs that are not for this card, or that failed on it
        self._left: set[int] = set()  # jobs that another worker is confirming

    def run(self) -> None:
        """Until interrupted. It must be on the main thread, where signals arrive."""
        _warm_up()
        while True:
            offers = list(self._offers) or None
            with Lease(self._store.database, self._card, offers=offers, lease_s=self._lease_s) as lease:
                self._say(f"Worker {lease.name} takes studies for {self._card.name}.")
                try:
                    while True:
                        if not self._step(lease):
                            time.sleep(POLL_S)
                except LeaseLost as lost:
                    self._say(lost.cause)

    def _step(self, lease: Lease) -> bool:
        with lease.turn():  # an idle worker too must learn that it was given up for dead
            pass
        attended = {worker.job_id for worker in self._queue.living()}
        waiting = (job for job in self._queue.listed() if job.id not in self._refused | (self._left & attended))
        job = next(filter(self._is_for_me, waiting), None)
        if job is None or _is_in_use(self._card):
            return False
        with lease.holding_card() as has_card:
            if not has_card or not self._queue.take(job, lease):
                return False
            bystanders = _children()
            try:
                with _withdrawn_when(lambda: lease.is_overdue or not self._is_open(job)):
                    self._work(job, lease)
            except _Withdrawn:
                _kill(_children() - bystanders)
                self._say(f"Stopped job {job.id}.")
            except (LeaseLost, StorageUnusable):
                raise
            except TunerError as error:
                if not _is_in_use(self._card):  # else another tuner was quicker to the card, and the job can wait
                    self._give_up(job, lease, str(error))
            except Exception as error:  # or the job would bring down every worker that took it, each time it restarts
                self._give_up(job, lease, f"The worker failed with {type(error).__name__}. See its log.")
                raise
            self._queue.put_down(lease)
        return True

    def _is_for_me(self, job: Job) -> bool:
        if job.gpu not in (None, self._card.name) or (self._offers and job.offer not in self._offers):
            return False
        if job.gpu is None:
            with suppress(TunerError):  # a file that cannot be read is reported once the job is taken
                settings = load_settings(self._location(job))
                wanted = settings.gpu
                if not (_is_attached(wanted, self._card) if wanted else is_meant_for(settings, self._card)):
                    self._refused.add(job.id)
        return job.id not in self._refused

    def _is_open(self, job: Job) -> bool:
        now = self._queue.job(job.id)
        return bool(now and now.state in OPEN)

    def _location(self, job: Job) -> str:
        return self._offers[job.offer].location if self._offers else job.location

    def _settings(self, job: Job) -> Settings:
        options = {key: job.options[key] for key in JOB_OPTIONS if key in job.options}
        settings = with_preset(load_settings(self._location(job), options | self._overrides))
        find_sampler(settings.sampler)
        return settings

    def _work(self, job: Job, lease: Lease) -> None:
        def watch(progress: Progress) -> None:
            self._say(progress.message)
            self._queue.tell(job.id, lease.name, **asdict(replace(progress, message=shareable(progress.message))))

        self._say(f"Job {job.id}: {job.offer}.")
        ready = prepared(self._settings(job), self._consent, lambda said: watch(Progress("start", said)), searches=True)
        with ready as (setup, testbed):
            setup = self._named(continued(setup, self._store))
            if (name := self._queue.name_study(job, setup.name)) != setup.name:
                raise BadInput(
                    f"On this worker '{job.offer}' is the study {setup.name}, and the job is {name}.",
                    "Give all workers the same study file, model and workload.",
                )
            study = self._store.open_study(setup.name, setup.spec)
            before = {run.id for run in self._store.runs(study) if run.conclusion and run.info.job != job.id}
            if not take_part(setup, testbed, self._store, study, lease, watch, before, job=job.id):
                self._left.add(job.id)
                return
        self._queue.end(job.id, State.DONE)
        self._say(f"Job {job.id} is done.")

    def _named(self, setup: Setup) -> Setup:
        """A default name holds the card. A given one that another card's study has gets this card's added."""
        try:
            self._store.open_study(setup.name, setup.spec)
        except BadInput:
            if self._store.study(setup.name).spec["gpu"] == setup.card.name:
                raise
            name = f"{setup.name}-{re.sub('[^a-z0-9]+', '-', setup.card.name.lower()).strip('-')}"
            return replace(setup, stored_name=name)
        return setup

    def _give_up(self, job: Job, lease: Lease, message: str) -> None:
        self._refused.add(job.id)
        self._queue.give_up(job.id, lease.name, shareable(message))
        self._say(f"Gave up job {job.id}: {message}")


def _warm_up() -> None:
    """What every study loads first. Workers would otherwise do it at the start of a job, in part one at a time."""
    dialects()
    known_flags()
    optuna.storages.RDBStorage("sqlite:///:memory:").engine.dispose()  # it imports its migrations only then


def _is_attached(wanted: str, card: Card) -> bool:
    if names := engine_names(wanted):
        return [name.lower() for name in names] == [device.name.lower() for device in card.members]
    try:
        return select_gpu(wanted).card.name == card.name
    except CannotRun:
        return False


def _children() -> set[psutil.Process]:
    return set(psutil.Process().children())


def _kill(children: set[psutil.Process]) -> None:
    """A cancel that came just as a server was being started or stopped has left it running."""
    doomed = [process for child in children for process in family(child)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(doomed, timeout=KILL_WAIT_S)


def _is_in_use(card: Card) -> bool:
    with suppress(CannotRun), hold(card):
        return False
    return True


@contextmanager
def _withdrawn_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Only a signal wakes the main thread from a read on a silent server."""
    left = threading.Event()

    def withdraw() -> None:
        if not left.is_set():
            raise _Withdrawn

    def watch() -> None:
        while not left.wait(POLL_S):
            with suppress(CannotRun):  # if the outage lasts, the lease becomes overdue
                if condition():
                    signal_main(_WITHDRAW)
                    return

    on_signal(_WITHDRAW, withdraw)
    threading.Thread(target=watch, name="cancel", daemon=True).start()
    try:
        yield
    finally:
        left.set()


def stop_at_eof() -> None:
    """For a worker of `tuner serve`, whose standard input closes when the service ends, however that ends."""

    def wait() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        signal_main(signal.SIGTERM)

    threading.Thread(target=wait, name="service", daemon=True).start()
