"""The application, and serving it."""

import os
import socket
from collections.abc import Mapping

import uvicorn
from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from tuner.core.errors import BadInput, CannotRun, TunerError
from tuner.service.access import HEALTH_PATH, guard, problem
from tuner.service.jobs import Jobs
from tuner.service.offers import OfferedStudy
from tuner.service.pages import page_routes
from tuner.service.results import Results
from tuner.service.routes import api_routes
from tuner.store.store import Store

SHUTDOWN_S = 2  # for those who follow a job


def create_app(store: Store, offers: Mapping[str, OfferedStudy], token: str | None) -> FastAPI:
    app = FastAPI(
        title="tuner",
        summary="Queue and follow studies, and fetch the best llama-server config for a GPU.",
        version="1",
        docs_url=None,  # both load their scripts from a CDN
        redoc_url=None,
    )
    jobs, results = Jobs(store, offers), Results(store)
    described_only = [Security(HTTPBearer(auto_error=False))] if token else []  # the guard does the checking
    app.include_router(api_routes(jobs, results), dependencies=described_only)
    app.include_router(page_routes(jobs, results))
    app.middleware("http")(guard(token))

    @app.get(HEALTH_PATH)
    async def health() -> str:
        """Needs no token."""
        return "ok"

    @app.exception_handler(TunerError)
    def explained(request: Request, error: TunerError) -> Response:
        return problem(request, 422 if isinstance(error, BadInput) else 503, str(error))

    @app.exception_handler(HTTPException)
    def refused(request: Request, error: HTTPException) -> Response:
        message = "Nothing is at this address." if error.detail == "Not Found" else error.detail
        return problem(request, error.status_code, message)

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return problem(
            request, 422, f"{'.'.join(map(str, first['loc']))}: {first['msg'].rstrip('.')}. See /openapi.json."
        )

    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise CannotRun(f"Cannot listen on {host}, port {port}: {why}.", "Give another --host or --port.") from error


def serve(app: FastAPI, listener: socket.socket) -> None:
    """There is no access log: a caller who put the token into an address would have it written down."""
    config = uvicorn.Config(
        app, http="h11", ws="none", log_level="warning", access_log=False, timeout_graceful_shutdown=SHUTDOWN_S
    )
    uvicorn.Server(config).run([listener])
