"""The HTTP API. A route's docstring is its description in /openapi.json."""

import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response
from fastapi.responses import StreamingResponse

from tuner import api
from tuner.deliver.export.formats import FORMATS
from tuner.deliver.report.document import config_document, study_document, traffic_document
from tuner.service.documents import ErrorDocument, JobDocument, OfferDocument, Order, StudyDocument, WorkerDocument
from tuner.service.jobs import Jobs
from tuner.service.results import Results, subject
from tuner.store.queue import OPEN, Event, State
from tuner.study.result import Result, Row

MAX_ID = 2**31 - 1
FOLLOW_S = 0.5
ALREADY_QUEUED: dict[int | str, dict[str, Any]] = {200: {"model": JobDocument, "description": "Already queued"}}
AS_FILES: dict[int | str, dict[str, Any]] = {200: {"content": {one.media_type: {} for one in FORMATS.values()}}}

JobId = Annotated[int, Path(ge=1, le=MAX_ID)]


def api_routes(jobs: Jobs, results: Results) -> APIRouter:
    router = APIRouter(prefix="/api", responses={"4XX": {"model": ErrorDocument}, 503: {"model": ErrorDocument}})

    @router.get("/offers")
    def offers() -> list[OfferDocument]:
        """The studies that can be queued."""
        return [
            OfferDocument(
                name=name,
                description=offer.settings.description,
                gpu=offer.settings.gpu,
                budget_s=offer.settings.budget,
                trials=offer.settings.trials,
            )
            for name, offer in jobs.offers.items()
        ]

    @router.get("/workers")
    def workers() -> list[WorkerDocument]:
        """The living workers and their cards."""
        return [WorkerDocument(name=one.name, gpu=one.card.name, job=one.job_id) for one in jobs.queue.living()]

    @router.get("/jobs", name="jobs")
    def listed_jobs() -> list[JobDocument]:
        """The open jobs and the latest that ended, the newest first."""
        return jobs.listed()

    @router.post("/jobs", status_code=201, responses=ALREADY_QUEUED)
    def queue(order: Order, response: Response) -> JobDocument:
        """Queue a study. One that has run before is resumed, and for one that is still open that job is returned."""
        job, is_new = jobs.add(order)
        response.status_code = 201 if is_new else 200
        return job

    @router.get("/jobs/{id}")
    def job(id: JobId) -> JobDocument:
        """A job's state, workers, trials and latest progress, and why it is waiting."""
        return jobs.get(id)

    @router.get("/jobs/{id}/events")
    def events(id: JobId, after: Annotated[int, Query(ge=0, le=MAX_ID)] = 0) -> list[Event]:
        """A job's progress. Pass the last id that you have as `after`."""
        return jobs.queue.progress(jobs.get(id).id, after=after)

    @router.get("/jobs/{id}/follow", response_class=StreamingResponse, responses={200: {"content": {"text/plain": {}}}})
    def follow(id: JobId) -> StreamingResponse:
        """A job's progress as lines of text, as it happens. The last line is the state in which it ended."""
        return StreamingResponse(_lines(jobs, jobs.get(id).id), media_type="text/plain")

    @router.post("/jobs/{id}/cancel")
    def cancel(id: JobId) -> JobDocument:
        """Stop a job and its servers. Finished trials are kept."""
        jobs.queue.end(id, State.CANCELLED)
        return jobs.get(id)

    @router.post("/jobs/{id}/resume", status_code=201, responses=ALREADY_QUEUED)
    def resume(id: JobId, response: Response) -> JobDocument:
        """Queue a job again, as it was ordered. Its study goes on from the trials that it has."""
        job, is_new = jobs.resume(id)
        response.status_code = 201 if is_new else 200
        return job

    @router.get("/studies")
    def studies() -> list[StudyDocument]:
        """The stored studies of all GPUs."""
        return [_summary(result, result.recommended) for result in results.listed()]

    @router.get("/studies/{name:path}")
    def study(name: str) -> dict[str, Any]:
        """A study, as 'tuner report --json' prints it."""
        return {"schema": 1, **study_document(results.named(name))}

    @router.get("/best", response_model=StudyDocument, responses=AS_FILES)
    def best(
        study: str | None = None,
        gpu: str | None = None,
        model: str | None = None,
        workload: str | None = None,
        row: int | None = None,
        format: Literal["json", "helm", "compose", "command", "ini"] = "json",
    ) -> StudyDocument | Response:
        """The confirmed recommendation of a `study`, or of the latest that fits the rest. `row` picks another."""
        found = results.best(study, gpu, model, workload)
        if not found:
            raise HTTPException(404, "No study has a recommendation for that. See /api/studies.")
        if len(found) > 1:
            choices = "; ".join(
                f"{result.study.name} ({', '.join(subject(result))}, {result.run.info.load})" for result in found
            )
            raise HTTPException(409, f"Several studies fit. Give the study, or its gpu, model and workload: {choices}.")
        if format == "json":
            return _summary(found[0], found[0].chosen(row))
        named = {"Content-Disposition": f'attachment; filename="{FORMATS[format].file_name}"'}
        text = api.export(found[0], format, row=row).encode(errors="surrogateescape")
        return Response(text, media_type=FORMATS[format].media_type, headers=named)

    return router


def _summary(result: Result, row: Row | None) -> StudyDocument:
    gpu, model, workload = subject(result)
    return StudyDocument(
        study=result.study.name,
        gpu=gpu,
        model=model,
        workload=workload,
        replay=result.run.info.replay,
        load=traffic_document(result.run.info.load),
        verdict=result.verdict,
        settled=result.settled,
        trials=len(result.trials),
        recommended=config_document(row) if row else None,
    )


def _lines(jobs: Jobs, job_id: int) -> Iterator[str]:
    """Yields at every look, if only nothing, so that a reader who has left is noticed."""
    after = 0
    while True:
        state = jobs.get(job_id).state
        fresh = jobs.queue.progress(job_id, after=after)
        after = fresh[-1].id if fresh else after
        yield "".join(f"{event.worker}: {event.message}\n" for event in fresh)
        if state not in OPEN:
            yield f"{state}\n"
            return
        time.sleep(FOLLOW_S)
