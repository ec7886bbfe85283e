"""The overview, each study's report, and errors as a browser shows them."""

import time
from itertools import groupby
from typing import Any

import jinja2
from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from tuner.deliver.report import wording
from tuner.deliver.report.html import environment, render_page
from tuner.service.jobs import Jobs
from tuner.service.results import Results
from tuner.setup.progress import label
from tuner.store.queue import OPEN

TEMPLATES = jinja2.PackageLoader("tuner.service")
EVENTS_SHOWN = 6
# A job that ends keeps its place for this long: its reason is seen, and no other job moves under the pointer.
RECENT_S = 900


def page_routes(jobs: Jobs, results: Results) -> APIRouter:
    router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

    @router.get("/")
    def overview() -> str:
        return environment(TEMPLATES).get_template("overview.html").render(_view(jobs, results))

    @router.get("/overview.js")
    def script() -> Response:
        return Response(environment(TEMPLATES).get_template("overview.js").render(), media_type="text/javascript")

    @router.get("/studies/{name:path}")
    def report(name: str) -> str:
        result = results.named(name)
        return render_page(result, results.nights(result), home="../")

    return router


def error_page(status: int, message: str) -> str:
    return environment(TEMPLATES).get_template("error.html").render(status=status, message=message)


def _view(jobs: Jobs, results: Results) -> dict[str, Any]:
    by_card = sorted(results.listed(), key=lambda one: (not one.run.info.is_own, wording.device(one.run), -one.run.id))
    listed, workers = jobs.listed(), jobs.queue.living()
    recent = [job for job in listed if job.ended_at is None or job.ended_at > time.time() - RECENT_S]
    return {
        "offers": jobs.offers,
        "workers": workers,
        "cards": sorted({worker.card.name for worker in workers}),
        "recent_jobs": [(job, jobs.queue.progress(job.id, last=EVENTS_SHOWN)) for job in recent],
        "earlier_jobs": [job for job in listed if job not in recent],
        "resumable": {
            job.id
            for at, job in enumerate(listed)
            if job.state not in (*OPEN, "done") and job.offer in jobs.offers
            if not any((later.offer, later.gpu) == (job.offer, job.gpu) for later in listed[:at])
        },
        "stored": {result.study.name for result in by_card},
        "by_card": [(card, list(its)) for card, its in groupby(by_card, key=lambda one: wording.device(one.run))],
        "wording": wording,
        "label": label,
    }
