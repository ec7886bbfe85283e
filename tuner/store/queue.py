"""Queued studies, their progress, and the workers that take them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from tuner.core.records import Card
from tuner.core.text import inert
from tuner.store.database import Database
from tuner.store.lease import Lease
from tuner.store.tables import claims, events, jobs, workers

ERROR = "error"  # the stage of the event with which a worker gives up on a job


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


OPEN = (State.QUEUED, State.RUNNING)


@dataclass(frozen=True)
class Job:
    id: int
    offer: str  # the name under which the operator offers the study
    location: str  # its file or preset
    gpu: str | None  # the card's name; left open, it is that of the first worker
    options: Mapping[str, Any]
    state: State
    study: str | None  # the stored study, once a worker has resolved it
    message: str
    queued_at: float
    ended_at: float | None


@dataclass(frozen=True)
class Event:
    id: int
    worker: str
    stage: str
    message: str
    trials: int
    best: str
    left_s: float | None
    at: float


@dataclass(frozen=True)
class LivingWorker:
    name: str
    card: Card
    offers: list[str] | None
    job_id: int | None

    def could_take(self, job: Job) -> bool:
        return job.gpu in (None, self.card.name) and (self.offers is None or job.offer in self.offers)


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, offer: str, location: str, gpu: str | None, options: Mapping[str, Any]) -> tuple[Job, bool]:
        """The job, and whether it is new: asking again for one that is open gives that one."""
        with self._database.exclusive() as connection:
            same = self._jobs(connection, jobs.c.state.in_(OPEN) & (jobs.c.offer == offer))
            if twin := next((job for job in same if gpu in (None, job.gpu) and job.options == options), None):
                return twin, False
            row = {"offer": offer, "location": location, "gpu": gpu, "options": options, "state": State.QUEUED}
            insert = jobs.insert().values(**row, message="", queued_at=self._database.now)
            return self._jobs(connection, jobs.c.id == connection.scalar(insert.returning(jobs.c.id)))[0], True

    def job(self, job_id: int) -> Job | None:
        with self._database.transaction() as connection:
            return next(iter(self._jobs(connection, jobs.c.id == job_id)), None)

    def listed(self, *, ended: int = 0) -> list[Job]:
        """The open ones and so many of the latest others, the oldest first."""
        latest = sa.select(jobs.c.id).where(jobs.c.state.not_in(OPEN)).order_by(jobs.c.id.desc()).limit(ended)
        with self._database.transaction() as connection:
            return self._jobs(connection, jobs.c.state.in_(OPEN) | jobs.c.id.in_(latest))

    def living(self) -> list[LivingWorker]:
        """Those that take jobs. A `tuner optimize` on the same database has a lease too, and takes none."""
        with self._database.transaction() as connection:
            return [worker for worker in self._workers(connection) if worker.offers != []]

    def take(self, job: Job, lease: Lease) -> bool:
        with lease.turn() as connection:
            fits = jobs.c.gpu.is_(None) | (jobs.c.gpu == lease.card.name)
            update = jobs.update().where(_open(job.id), fits).values(state=State.RUNNING, gpu=lease.card.name)
            if is_taken := bool(connection.execute(update).rowcount):
                connection.execute(workers.update().where(workers.c.name == lease.name).values(job_id=job.id))
            return is_taken

    def put_down(self, lease: Lease) -> None:
        """With every claim, since a cancel may have cut the job's own tidying short."""
        lease.hand_back()
        with lease.turn() as connection:
            connection.execute(claims.delete().where(claims.c.worker == lease.name))
            connection.execute(workers.update().where(workers.c.name == lease.name).values(job_id=None))

    def name_study(self, job: Job, study: str) -> str:
        """The first name stands. A worker that arrives at another has other files."""
        with self._database.transaction() as connection:
            connection.execute(jobs.update().where(jobs.c.id == job.id, jobs.c.study.is_(None)).values(study=study))
            return str(connection.scalar(sa.select(jobs.c.study).where(jobs.c.id == job.id)))

    def end(self, job_id: int, state: State, message: str = "") -> None:
        """The first ending stands."""
        ending = {"state": state, "message": inert(message), "ended_at": self._database.now}
        with self._database.transaction() as connection:
            connection.execute(jobs.update().where(_open(job_id)).values(**ending))

    def give_up(self, job_id: int, worker: str, message: str) -> None:
        """One machine's fault does not fail a job while another could still run it."""
        self.tell(job_id, worker, ERROR, message)
        with self._database.transaction() as connection:
            [job] = self._jobs(connection, jobs.c.id == job_id)
            able = {one.name for one in self._workers(connection) if one.could_take(job)}
            errors = sa.select(events.c.worker).where(events.c.job_id == job_id, events.c.stage == ERROR)
            able -= set(connection.scalars(errors))
        if not able:
            self.end(job_id, State.FAILED, message)

    def tell(
        self,
        job_id: int,
        worker: str,
        stage: str,
        message: str,
        trials: int = 0,
        best: str = "",
        left_s: float | None = None,
    ) -> None:
        row = {"stage": stage, "message": inert(message), "trials": trials, "best": best, "left_s": left_s}
        with self._database.exclusive() as connection:  # ids then rise in the order of commits, and no reader skips one
            connection.execute(events.insert().values(job_id=job_id, worker=worker, at=self._database.now, **row))

    def progress(self, job_id: int, *, after: int = 0, last: int | None = None) -> list[Event]:
        columns = [column for column in events.c if column.name != "job_id"]
        query = sa.select(*columns).where(events.c.job_id == job_id, events.c.id > after)
        with self._database.transaction() as connection:
            rows = connection.execute(query.order_by(events.c.id.desc()).limit(last)).mappings().all()
        return [Event(**row) for row in reversed(rows)]

    def _jobs(self, connection: sa.Connection, where: sa.ColumnElement[bool]) -> list[Job]:
        rows = connection.execute(sa.select(jobs).where(where).order_by(jobs.c.id)).mappings()
        return [Job(**{**row, "state": State(row["state"])}) for row in rows]

    def _workers(self, connection: sa.Connection) -> list[LivingWorker]:
        query = sa.select(workers).where(workers.c.expires_at >= self._database.now).order_by(workers.c.name)
        return [LivingWorker(row.name, Card(**row.card), row.offers, row.job_id) for row in connection.execute(query)]


def _open(job_id: int) -> sa.ColumnElement[bool]:
    return (jobs.c.id == job_id) & jobs.c.state.in_(OPEN)
