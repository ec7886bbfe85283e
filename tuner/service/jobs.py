"""Queueing, resuming and describing jobs, for the pages and the API alike."""

from collections.abc import Mapping, Sequence

from fastapi import HTTPException

from tuner.core.errors import BadInput, suggest
from tuner.core.units import duration
from tuner.service.cards import cards_named, is_meant_for
from tuner.service.documents import JobDocument, Order
from tuner.service.offers import OfferedStudy
from tuner.store.queue import Job, Queue, State
from tuner.store.store import Store

MAX_OPEN_JOBS = 100
ENDED_JOBS_SHOWN = 20


class Jobs:
    def __init__(self, store: Store, offers: Mapping[str, OfferedStudy]) -> None:
        self._store = store
        self.offers = offers
        self.queue = Queue(store.database)

    def listed(self) -> list[JobDocument]:
        """The newest first."""
        return self._described(self.queue.listed(ended=ENDED_JOBS_SHOWN)[::-1])

    def get(self, job_id: int) -> JobDocument:
        return self._described([self._stored(job_id)])[0]

    def add(self, order: Order) -> tuple[JobDocument, bool]:
        """The job, and whether it is new."""
        return self._add(order, self._card(order.gpu) if order.gpu else None)

    def resume(self, job_id: int) -> tuple[JobDocument, bool]:
        job = self._stored(job_id)
        return self._add(Order(offer=job.offer, **job.options), job.gpu)

    def _add(self, order: Order, card_name: str | None) -> tuple[JobDocument, bool]:
        if not (offer := self.offers.get(order.offer)):
            remedy = suggest(order.offer, self.offers) if self.offers else "Start 'tuner serve' with a study file."
            raise HTTPException(404, f"The study '{order.offer}' cannot be queued here. {remedy}")
        if (order.budget or 0) > offer.settings.budget:
            cause = f"The budget of {offer.name} is at most {duration(offer.settings.budget)}."
            raise BadInput(cause, "Ask for that or less.")
        if len(self.queue.listed()) >= MAX_OPEN_JOBS:
            raise HTTPException(429, f"{MAX_OPEN_JOBS} jobs are open. Cancel some, or wait.")
        options = order.model_dump(include={"budget", "trials"}, exclude_none=True)
        job, is_new = self.queue.add(offer.name, offer.location, card_name, options)
        return self._described([job])[0], is_new

    def _stored(self, job_id: int) -> Job:
        if not (job := self.queue.job(job_id)):
            raise HTTPException(404, f"There is no job {job_id}. See /api/jobs.")
        return job

    def _card(self, text: str) -> str:
        cards = [worker.card for worker in self.queue.living()]
        if len(names := cards_named(text, cards)) != 1:
            remedy = suggest(text, {card.name for card in cards}) if cards else "Start 'tuner worker', or leave it out."
            raise BadInput(f"'{text}' names {'several cards' if names else 'no card'} among the workers.", remedy)
        return names.pop()

    def _described(self, jobs: Sequence[Job]) -> list[JobDocument]:
        workers, studies = self.queue.living(), {study.name: study for study in self._store.studies()}
        begun = [job for job in reversed(self.queue.listed(ended=ENDED_JOBS_SHOWN)) if job.study]
        documents = []
        for job in jobs:
            # Until a worker has named its study, a job is taken to resume that of the last job like it.
            alike = (one.study for one in begun if one.offer == job.offer and job.gpu in (None, one.gpu))
            study = studies.get(job.study or (job.ended_at is None and next(alike, None)) or "")
            names = [worker.name for worker in workers if worker.job_id == job.id]
            documents.append(
                JobDocument(
                    **vars(job),
                    workers=names,
                    progress=next(iter(self.queue.progress(job.id, last=1)), None),
                    trials=self._store.count_trials(study) if study else 0,
                    waiting=self._why_waiting(job) if job.ended_at is None and not names else "",
                )
            )
        return documents

    def _why_waiting(self, job: Job) -> str:
        workers, offer = self.queue.living(), self.offers.get(job.offer)
        if not workers:
            return "No worker is running. Start 'tuner worker' beside a GPU."
        if not (offered := [one for one in workers if one.offers is None or job.offer in one.offers]):
            return f"No worker was started with the study {job.offer}. Start 'tuner worker' with its file."
        if job.gpu or not offer:
            able = [one for one in offered if job.gpu in (None, one.card.name)]
        else:
            able = [one for one in offered if is_meant_for(offer.settings, one.card)]
        if not able:
            wanted = job.gpu or (offer and offer.settings.gpu)
            needs = (
                f"the device {wanted}" if wanted else "a GPU with enough memory, or the device that its command names"
            )
            present = ", ".join(sorted({one.card.name for one in offered}))
            return f"This study needs {needs}, and the workers have only: {present}. Start 'tuner worker' beside one."
        if all(one.job_id for one in able):
            return f"It starts after job {able[0].job_id}."
        if job.state == State.RUNNING:
            return "Its worker has gone, and another will take it over."
        return "It starts as soon as no other tuner is using the GPU."
