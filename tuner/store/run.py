"""One execution of a study, and what a report or an export has to say about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from tuner.core.records import ONE_USER, Card, Knobs, Load, Value, choice_of
from tuner.core.slo import Slos
from tuner.describe.shape import ModelShape


class Shapes(BaseModel):
    target: ModelShape
    drafter: ModelShape | None = None
    projector_mib: float = 0


class RunInfo(BaseModel):
    """Stored as JSON, so a new field needs a default that is right for the runs of earlier releases."""

    model_config = ConfigDict(frozen=True)

    model: str
    workload: str
    dialect: str
    version: str = ""  # as the engine's --version gives it
    load: Load = ONE_USER
    slos: Slos = ()
    baseline_argv: tuple[str, ...]
    written_argv: tuple[str, ...] | None = None  # the flags in the user's own files, before any were added or respelled
    defaults: dict[str, Value] = {}  # in effect in the baseline, for the flags that a config may spell out
    program: tuple[str, ...] = ()
    image: str | None = None
    entrypoint: tuple[str, ...] = ()
    mounts: dict[str, str] = {}
    env: dict[str, str] = {}
    directory: str = ""
    left_out: tuple[str, ...] = ()
    settings: dict[str, Any] = {}  # the options that launch this study's configs again
    shapes: Shapes | None = None
    had_sets: bool = False  # --set values may be secrets, so they are not among the settings
    budget_s: float = 0
    replay: bool = False
    demo: bool | None = None  # 0.1.0 did not store it, and its demos are known by their drafter
    sampler: str = "guided"
    min_context: int | None = None
    max_quality_loss: float | None = None
    limit_mib: float | None = None  # the memory on offer to a search
    worker: str | None = None
    job: int | None = None
    choice: dict[str, str] = {}
    build: str = ""  # of a choice; the run's own is in its engine
    others: tuple["RunInfo", ...] = ()  # the same for each other choice of files and build

    def of(self, knobs: Knobs) -> "RunInfo":
        return next((one for one in self.others if one.choice == dict(choice_of(knobs))), self)

    def offers(self, knobs: Knobs) -> bool:
        """Whether the run had the files and the build of a config."""
        return self.of(knobs).choice == dict(choice_of(knobs))

    @property
    def is_own(self) -> bool:
        """Whether this is a study of the user's server, and no demo or replay."""
        is_early_demo = self.demo is None and "SmolLM2-135M-Instruct-Q8_0/" in str(self.settings.get("draft"))
        return not (self.replay or self.demo or is_early_demo)

    def with_fields(self, **fields: Any) -> "RunInfo":
        return RunInfo(**{**dict(self), **fields})


@dataclass
class OpenRun:
    id: int
    conclusion: BaseModel | None = None  # its type goes by the run's kind


@dataclass(frozen=True)
class Run:
    """Each has its own engine build, machine and budget."""

    id: int
    kind: str
    engine: str
    card: Card
    info: RunInfo
    conclusion: Mapping[str, Any] | None
    started_at: float
    ended_at: float | None
