"""The overview and each study's report."""

from itertools import groupby
from typing import Any

import jinja2
from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from tuner.deliver.report import wording
from tuner.deliver.report.html import environment, render_page
from tuner.service.desk import Desk
from tuner.setup.progress import label
from tuner.store.queue import OPEN
from tuner.study.nightly import nights

EVENTS_SHOWN = 6


def page_routes(desk: Desk) -> APIRouter:
    router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
    templates = environment(jinja2.PackageLoader("tuner.service"))

    @router.get("/")
    def overview() -> str:
        return templates.get_template("overview.html").render(_view(desk))

    @router.get("/overview.js")
    def script() -> Response:
        return Response(templates.get_template("overview.js").render(), media_type="text/javascript")

    @router.get("/studies/{name:path}")
    def report(name: str) -> str:
        result = desk.result(name)
        return render_page(result, nights(desk.store, result.study))

    return router


def _view(desk: Desk) -> dict[str, Any]:
    results = sorted((entry.latest for entry in reversed(desk.shelf.entries())), key=lambda one: one.run.card.name)
    jobs, workers = desk.jobs(), desk.queue.living()
    return {
        "offers": list(desk.offers.values()),
        "workers": workers,
        "cards": sorted({worker.card.name for worker in workers}),
        "open_jobs": [(job, desk.queue.progress(job.id, last=EVENTS_SHOWN)) for job in jobs[::-1] if job.state in OPEN],
        "ended_jobs": [job for job in jobs if job.state not in OPEN],
        "stored": {result.study.name for result in results},
        "by_card": [(card, list(its)) for card, its in groupby(results, key=lambda one: one.run.card.name)],
        "wording": wording,
        "label": label,
    }
