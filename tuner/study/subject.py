"""One config to be measured without a search: the user's command, or what a stored study recommends."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.history import Launch, Purpose, Study
from tuner.core.records import Config, Finding
from tuner.deployments import Deployment
from tuner.measure.runner import Runner, Session
from tuner.measure.server import Testbed
from tuner.setup.budget import launch_allowance_s
from tuner.setup.prepare import read_source, with_preset
from tuner.setup.settings import Settings, load_settings, with_options
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts
from tuner.store.store import Store
from tuner.study.housekeeping import logs_folder, prune_logs
from tuner.study.result import OPTIMIZE, load_result

MIN_ALLOWANCE_S = 1.0


@dataclass(frozen=True)
class Subject:
    settings: Settings
    deployment: Deployment
    study: Study | None = None  # whose recommendation it is

    @classmethod
    def of(cls, settings: Settings) -> "Subject":
        settings = with_preset(settings)
        return cls(settings, read_source(settings))

    @classmethod
    def recommended(cls, store: Store, name: str, options: Mapping[str, Any]) -> "Subject":
        """Run as that study ran it, except where the options say otherwise."""
        result = load_result(store, store.study(name, with_run=OPTIMIZE))
        argv, info = result.chosen().config.argv, result.run.info
        has_source = info.settings.get("source")
        written = {"directory": info.directory or None} if has_source else {"command": shlex.join(argv)}
        settings = with_options(info.settings | written, options)
        if settings.source:
            return cls(settings, replace(read_source(settings), argv=argv), result.study)
        deployment = Deployment(
            program=info.program or info.entrypoint,
            argv=argv,
            env=info.env,
            image=info.image,
            cwd=Path(info.directory) if info.directory else None,
            mounts=info.mounts,
        )
        return cls(settings, deployment, result.study)

    def stored_under(self, store: Store, setup: Setup) -> Study:
        return self.study or store.open_study(setup.name, setup.spec)


def find_subject(study: str | None, options: Mapping[str, Any]) -> Subject:
    """A `name` among the options, with no command beside it, stands for what that stored study recommends."""
    settings = load_settings(study, options)
    name = options.get("name")
    if not name or study or any(options.get(key) for key in ("command", "source", "model")):
        return Subject.of(settings)
    with closing(Store(settings.storage)) as store:
        is_stored = any(one.name == name for one in store.studies(with_run=OPTIMIZE))
        if not is_stored and (settings.command or settings.source or settings.model):
            return Subject.of(settings)
        return Subject.recommended(store, name, {**options, "storage": settings.storage})


@dataclass(frozen=True)
class Side:
    """A config on an engine, ready to be launched."""

    setup: Setup
    runner: Runner

    @classmethod
    def of(cls, setup: Setup, testbed: Testbed, store: Store, study: Study, run_id: int) -> "Side":
        prune_logs()
        return cls(
            setup, Runner(testbed, logs_folder(study), partial(store.add_launch, run_id), setup.workload.warmup[0])
        )

    @property
    def config(self) -> Config:
        return self.setup.baseline.config

    def sized(
        self,
        launch_s: float,
        purpose: Purpose,
        then: Callable[[Session, Prompts], object] = lambda *_: None,
        *,
        replies_s: float | None = None,
    ) -> tuple[Launch, Prompts | None]:
        """One launch that finds how much of the workload a launch of at most `launch_s` can answer."""
        settings = self.setup.settings
        found: list[Prompts] = []

        def work(session: Session) -> None:
            load_s = session.server.startup.load_s
            spare_s = launch_s - load_s - sum(sample.reply.wall_s for sample in session.samples)
            wanted_s = max(replies_s, load_s) if replies_s else launch_allowance_s(settings, load_s)
            allowance_s = min(wanted_s, max(spare_s, MIN_ALLOWANCE_S))
            prompts = self.setup.prompts_sized_by(session, allowance_s)
            if not prompts.confirm(0, 1, 0):
                first, why = prompts.sizing.unfit[0]
                raise BadInput(
                    f"None of the workload's prompts can be served. The first is {first}: {why}.",
                    "Give shorter prompts, or a command with a larger context.",
                )
            found.append(prompts)
            then(session, prompts)

        launch = self.runner.measure(self.config, purpose, work)
        return launch, found[-1] if found else None

    def notes(self) -> list[str]:
        return [*self.setup.notes, *self.runner.notes()]

    def too_small(self, launch: Launch) -> list[Finding]:
        needed = self.setup.settings.min_context
        if needed and 0 < launch.context_tokens < needed:
            return [Finding("context", f"It gives {launch.context_tokens:,} tokens of context, not {needed:,}.")]
        return []


def finding_of(launch: Launch) -> Finding:
    """Of a launch that failed."""
    return Finding(str(launch.outcome), f"{launch.message} Log: {launch.log_path}")
