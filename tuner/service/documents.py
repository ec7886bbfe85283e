"""What the HTTP API takes and gives. /openapi.json is made from these."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tuner.core.units import Seconds
from tuner.store.queue import Event, State
from tuner.study.conclusion import Verdict


class ErrorDocument(BaseModel):
    error: str = Field(description="The cause and its remedy.")


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")

    offer: str = Field(max_length=200, description="A name from /api/offers.")
    gpu: str | None = Field(None, max_length=200, description="A card of /api/workers. By default the study's own.")
    budget: Seconds | None = Field(None, description="Seconds, or as '10m'. At most the offer's own.")
    trials: int | None = Field(
        None, ge=1, le=100_000, strict=True, description="Counted across workers and resumes. At most 100,000."
    )


class OfferDocument(BaseModel):
    name: str
    description: str
    gpu: str | None
    budget_s: float
    trials: int | None


class WorkerDocument(BaseModel):
    name: str
    gpu: str
    job: int | None


class JobDocument(BaseModel):
    id: int
    offer: str
    gpu: str | None
    state: State
    study: str | None = Field(description="The stored study, once a worker has begun.")
    message: str = Field(description="Why it failed.")
    workers: list[str]
    progress: Event | None = Field(description="The latest event.")
    trials: int = Field(description="The stored trials of its study, those of earlier jobs included.")
    waiting: str = Field(description="Why no worker has it, while it is open.")
    queued_at: float
    ended_at: float | None


class StudyDocument(BaseModel):
    study: str
    gpu: str
    model: str
    workload: str
    replay: bool
    load: dict[str, int | float | None] = Field(description="Its concurrency or its request_rate.")
    verdict: Verdict
    settled: bool
    trials: int
    recommended: dict[str, Any] | None = Field(description="A config, as in 'tuner report --json'.")
