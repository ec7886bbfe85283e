"""Everything that a study is about, resolved."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.history import Launch, Trial
from tuner.core.records import ONE_USER, Card, Config, ConfigKey, Load, choice_of
from tuner.deployments.request_filter import RequestFilter
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space import derive, with_drafter
from tuner.describe.space_file import SpaceFile, shipped_spaces
from tuner.describe.workloads import Workload
from tuner.machine.group import UNREPORTED_MIB
from tuner.machine.profiles import profile_of
from tuner.measure.runner import Session
from tuner.predict.fit import Fit
from tuner.predict.host_memory import HostMemory
from tuner.predict.performance import PerformanceModel
from tuner.prove.goal import Goal
from tuner.prove.proof import Proof
from tuner.search.problem import NOTHING_RELATED, Problem, Related
from tuner.search.space import SearchSpace
from tuner.search.trials import Trials
from tuner.setup.load import chosen_load
from tuner.setup.model_files import ModelFile
from tuner.setup.settings import Settings
from tuner.setup.sizing import MAX_TASKS, Prompts, Sizing, measure_sizing, with_sessions
from tuner.store.identity import FORMAT
from tuner.store.run import RunInfo, Shapes

REPEATABLE = (
    *("gpu", "workload", "source", "select", "values", "draft", "engine", "binary", "image", "launcher", "namespace"),
    *("space", "reply_tokens", "session_tokens", "min_context", "vram_limit", "headroom_mib", "hang_timeout"),
    *("concurrency", "request_rate", "slo"),
)


FALLBACK_CONTEXT = 32768  # where the user's command sets none and did not run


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
    model_file: ModelFile | None = None
    projector_mib: float = 0
    host_mib: float | None = None  # the memory of the server's machine, or its deployment's limit; None if not known
    env: Mapping[str, str] = field(default_factory=dict)  # what the engine reads, without secrets
    version: str = ""  # the engine's
    program: tuple[str, ...] = ()
    image: str | None = None
    entrypoint: tuple[str, ...] = ()  # the program inside the image, where the command names one
    mounts: Mapping[str, str] = field(default_factory=dict)  # of the image's container, to the host's paths
    left_out: tuple[str, ...] = ()  # the user's flags and variables that are no part of a config, by name
    notes: tuple[str, ...] = ()
    replay: bool = False
    sizing: Sizing | None = None  # where the prompts are fixed
    stored_name: str | None = None  # of the study that it goes on with, where that is not its own
    once_misread: Mapping[str, str] = field(default_factory=dict)  # by the first release: the spec's key, and how
    lacking: BadInput | None = None  # what the engine lacks to run the command, which is then as the user wrote it
    others: Mapping[ConfigKey, "Setup"] = field(default_factory=dict)  # for each other choice of files and build

    @property
    def load(self) -> Load:
        return chosen_load(self.settings, self.workload, self.baseline.command)

    def with_others(self, others: Mapping[ConfigKey, "Setup"]) -> "Setup":
        others = {key: replace(one, baseline=replace(one.baseline, choice=key)) for key, one in others.items()}
        baselines = {key: one.baseline for key, one in others.items()}
        return replace(self, baseline=replace(self.baseline, others=baselines), others=others)

    @property
    def planned_limit_mib(self) -> float:
        """The memory on offer with nothing else on the card."""
        card, settings = self.card, self.settings
        kept_mib = settings.headroom_mib * len(card.members) + UNREPORTED_MIB * len(card.unmetered)
        return min(card.total_mib - kept_mib, settings.vram_limit or card.total_mib)

    def wanted_context(self, trials: Trials | None = None) -> int:
        """--min-context, in either direction, takes the place of the context that the user has."""
        granted = (trials or Trials(self.baseline.config)).granted_context
        return self.settings.min_context or granted or min(FALLBACK_CONTEXT, self.target.trained_context)

    def fit(self, limit_mib: float, by_device_mib: Mapping[str, float] = {}) -> Fit:
        return Fit(
            self.baseline,
            self.target,
            self.drafter,
            limit_mib,
            card=self.card,
            by_device_mib=by_device_mib,
            projector_mib=self.projector_mib,
            shares_memory=self.card.is_cpu and not self.settings.vram_limit,
        )

    def problem(
        self, fit: Fit, trials: Trials, related: Related = NOTHING_RELATED, can_launch: Callable[[Config], bool] = bool
    ) -> Problem:
        settings, own, engine = self.settings, self.baseline.config.knobs, self.baseline.engine
        context = self.wanted_context(trials)
        others = {
            choice: other._space(other.fit(fit.limit_mib, fit.by_device_mib), trials, (), context, can_launch)
            for choice, other in self.others.items()
        }
        space = self._space(fit, trials, related.memory, context, can_launch)
        others = {choice: replace(one, host=replace(one.host, own_host=space.host)) for choice, one in others.items()}
        space = replace(space, others={choice: one for choice, one in others.items() if one.choices.active})
        goal = Goal(
            context, str(own["kv_type"]), self.load, settings.slo, settings.max_quality_loss, bits=engine.kv_bits
        )
        share = self.drafter.weights_mib / self.target.weights_mib if self.drafter and not self._spills(fit) else 0
        engines = {dict(choice).get("build"): one.baseline.engine for choice, one in self.others.items()}
        model = PerformanceModel(engine, self.target, share, trials.timed, related.texts, engines=engines)
        return Problem(space, goal, trials, model)

    def _space(
        self, fit: Fit, trials: Trials, earlier: Sequence[Launch], context: int, can_launch: Callable[[Config], bool]
    ) -> SearchSpace:
        base, host = self.baseline, self._host(fit)
        seen = fit.observations([Trial(one.config, one.outcome, launch=one) for one in earlier])
        fit.learn([trial for trial in trials.all if base.covers(trial.config)], seen)
        choices = derive(
            self.space_file,
            base,
            self.target,
            self.drafter,
            larger_than_card=self._spills(fit),
            fits_without_experts=fit.fits_without_experts(context),
            users=self.load.concurrency or max(int(base.config.knobs["parallel"]), 2),
            conversations=host.conversations,
            host_mib=host.total_mib,
        )
        choices = with_drafter(choices, base) if "drafter" in dict(base.choice) else choices
        return SearchSpace(choices, base, fit, host, context, can_launch)

    def _host(self, fit: Fit) -> HostMemory:
        conversations = any(request.continues for task in self.workload.search[:MAX_TASKS] for request in task)
        return HostMemory(fit, self.baseline.config, self.host_mib or math.inf, conversations)

    def _spills(self, fit: Fit) -> bool:
        return fit.larger_than_card or self.baseline.config.knobs.get("placement", "gpu") not in ("gpu", "fit")

    def prompt_cache_warning(self, config: Config, proof: Proof | None) -> str:
        """On a CPU, the server with its context filled takes the host's memory too."""
        server_mib = proof.depth.peak_memory_mib if proof and proof.depth and self.card.is_cpu else 0
        setup = self.others.get(choice_of(config.knobs), self)
        return setup._host(setup.fit(self.planned_limit_mib)).warning(config, server_mib)

    def prompts(self, sizing: Sizing) -> Prompts:
        workload = self.workload if self.sizing else with_sessions(self.settings, self.workload, sizing.session_tokens)
        workload = replace(workload, load=self.load)
        workload = self.request_filter.on(workload) if self.request_filter else workload
        slots = int(self.baseline.command.number("--parallel") or 1)
        other_load = ONE_USER if self.load != ONE_USER else Load(slots) if slots > 1 else None
        return Prompts(workload, sizing, self.settings.seed, None if self.replay else other_load, once=self.replay)

    def prompts_sized_by(self, session: Session, allowance_s: float | None = None) -> Prompts:
        workload = replace(self.workload, load=self.load)
        return self.prompts(self.sizing or measure_sizing(session, self.settings, workload, allowance_s))

    @cached_property
    def spec(self) -> dict[str, Any]:
        """What cannot change within a study. Builds, other files, the machine, the budget and a shipped space can."""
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
        default = f"{'replay-' * self.replay}{readable.strip('-')}-{self.digest}"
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
            version=self.version,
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
            defaults=self.baseline.defaults,
            shapes=Shapes(target=self.target, drafter=self.drafter, projector_mib=self.projector_mib),
            had_sets=bool(self.settings.sets),
            budget_s=self.settings.budget,
            replay=self.replay,
            demo=self.settings.demo,
            sampler=self.settings.sampler,
            min_context=self.settings.min_context,
            max_quality_loss=self.settings.max_quality_loss,
            choice={knob: str(name) for knob, name in self.baseline.choice},
            build=self.baseline.build if self.baseline.choice else "",
            others=tuple(other.info for other in self.others.values()),
        )

    def _repeatable(self) -> dict[str, Any]:
        """What it takes to launch this study's configs again, from any folder. Nothing that can hold a secret."""
        anchored = self.settings.anchored(Path.cwd())
        return anchored.model_dump(mode="json", include=set(REPEATABLE), exclude_defaults=True)
