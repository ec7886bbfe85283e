"""Everything that a study is about, resolved."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.records import ONE_USER, Card, Config, Load
from tuner.deployments.request_filter import RequestFilter
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import SpaceFile, shipped_spaces
from tuner.describe.workloads import Workload
from tuner.machine.profiles import profile_of
from tuner.measure.runner import Session
from tuner.predict.fit import Fit
from tuner.setup.load import chosen_load
from tuner.setup.settings import Settings
from tuner.setup.sizing import Prompts, Sizing, measure_sizing, with_sessions
from tuner.store.identity import FORMAT
from tuner.store.run import RunInfo, Shapes

REPEATABLE = (
    *("gpu", "workload", "source", "select", "values", "draft", "engine", "binary", "image", "launcher", "namespace"),
    *("space", "reply_tokens", "session_tokens", "min_context", "vram_limit", "headroom_mib", "hang_timeout"),
    *("concurrency", "request_rate", "slo"),
)


@dataclass(frozen=True)
class Replay:
    """What a recording holds a study to."""

    sizing: Sizing
    configs: tuple[Config, ...]

    def has(self, config: Config) -> bool:
        return any(config.knobs == recorded.knobs for recorded in self.configs)


@dataclass(frozen=True)
class Setup:
    settings: Settings
    card: Card
    baseline: Baseline
    target: ModelShape
    drafter: ModelShape | None
    space_file: SpaceFile
    workload: Workload
    given_argv: tuple[str, ...] = ()  # the user's flags before translation; empty where they have no command yet
    written_argv: tuple[str, ...] | None = None  # those that the user's own files or command line hold
    request_filter: RequestFilter | None = None
    projector_mib: float = 0
    env: Mapping[str, str] = field(default_factory=dict)  # what the engine reads, without secrets
    program: tuple[str, ...] = ()
    image: str | None = None
    entrypoint: tuple[str, ...] = ()  # the program inside the image, where the command names one
    mounts: Mapping[str, str] = field(default_factory=dict)  # of the image's container, to the host's paths
    left_out: tuple[str, ...] = ()  # the user's flags and variables that are no part of a config, by name
    notes: tuple[str, ...] = ()
    replay: Replay | None = None
    stored_name: str | None = None  # of the study that it goes on with, where that is not its own
    once_misread: Mapping[str, str] = field(default_factory=dict)  # by the first release: the spec's key, and how
    lacking: BadInput | None = None  # what the engine lacks to run the command, which is then as the user wrote it

    @property
    def load(self) -> Load:
        return chosen_load(self.settings, self.workload, self.baseline.command)

    def fit(self, limit_mib: float) -> Fit:
        return Fit(
            self.baseline,
            self.target,
            self.drafter,
            limit_mib,
            projector_mib=self.projector_mib,
            shares_memory=self.card.is_cpu and not self.settings.vram_limit,
        )

    def prompts(self, sizing: Sizing) -> Prompts:
        """A recording holds its prompts as they were sized."""
        workload = self.workload if self.replay else with_sessions(self.settings, self.workload, sizing.session_tokens)
        workload = replace(workload, load=self.load)
        return Prompts(
            self.request_filter.on(workload) if self.request_filter else workload, sizing, self.settings.seed
        )

    def prompts_sized_by(self, session: Session, allowance_s: float | None = None) -> Prompts:
        return self.prompts(measure_sizing(session, self.settings, replace(self.workload, load=self.load), allowance_s))

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What cannot change within a study. The engine's build, the machine, the budget and a shipped space can."""
        settings, load = self.settings, self.load
        space = {knob: one.model_dump(exclude_defaults=True) for knob, one in self.space_file.choices.items()}
        return {
            FORMAT: 2,
            "gpu": self.card.name,
            "model": [self.target.fingerprint, self.drafter.fingerprint if self.drafter else None],
            "command": {"argv": self.given_argv, "env": dict(self.env)},
            "workload": [self.workload.digest, settings.reply_tokens, settings.session_tokens],
            "space": settings.space if settings.space in shipped_spaces() and not self.replay else space,
            "vram-limit": settings.vram_limit,
            **({} if load == ONE_USER else {"load": [load.concurrency, load.request_rate, load.logged]}),
            **({"filters": asdict(self.request_filter)} if self.request_filter else {}),
            # Its seconds cost nothing, so another sampler, seed or budget is another study rather than a resumed one.
            **({"replay": [settings.sampler, settings.seed, settings.budget]} if self.replay else {}),
        }

    @property
    def name(self) -> str:
        profile = profile_of(self.card)
        card = "cpu" if self.card.is_cpu else profile.key if profile else self.card.name
        readable = re.sub(r"[^a-z0-9.]+", "-", f"{card} {self.model_name} {Path(self.workload.name).stem}".lower())
        default = f"{'replay-' * bool(self.replay)}{readable.strip('-')}-{self.digest}"
        return self.stored_name or self.settings.name or default

    @property
    def digest(self) -> str:
        spec = {key: value for key, value in self.spec.items() if key != FORMAT}
        return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:6]

    @property
    def model_name(self) -> str:
        file = re.split(r"[/\\]", self.baseline.command.value("--model") or "")[-1]
        return file.removesuffix(".gguf") or self.target.name

    @property
    def info(self) -> RunInfo:
        return RunInfo(
            model=self.model_name,
            workload=self.workload.name,
            load=self.load,
            slos=self.settings.slo,
            dialect=self.baseline.engine.dialect.name,
            program=self.program,
            image=self.image,
            entrypoint=self.entrypoint,
            mounts=dict(self.mounts),
            settings=self._repeatable(),
            env=dict(self.env),
            directory=str(self.settings.directory or ""),
            left_out=self.left_out,
            written_argv=self.written_argv,
            baseline_argv=self.baseline.command.argv,
            shapes=Shapes(target=self.target, drafter=self.drafter, projector_mib=self.projector_mib),
            had_sets=bool(self.settings.sets),
            budget_s=self.settings.budget,
            replay=bool(self.replay),
            demo=self.settings.demo,
            sampler=self.settings.sampler,
            min_context=self.settings.min_context,
            max_quality_loss=self.settings.max_quality_loss,
        )

    def _repeatable(self) -> dict[str, Any]:
        """What it takes to launch this study's configs again, from any folder. Nothing that can hold a secret."""
        anchored = self.settings.anchored(Path.cwd())
        return anchored.model_dump(mode="json", include=set(REPEATABLE), exclude_defaults=True)
