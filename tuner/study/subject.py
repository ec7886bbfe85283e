"""One config to be measured without a search: the user's command, or what a stored study recommends."""

import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.history import Study
from tuner.deployments import Deployment
from tuner.setup.prepare import read_source, with_preset
from tuner.setup.settings import DEFAULT_FILE, Settings, load_settings, with_options
from tuner.store.store import Store
from tuner.study.result import OPTIMIZE, load_result


@dataclass(frozen=True)
class ServerUnderTest:
    settings: Settings
    deployment: Deployment
    study: Study | None = None  # whose recommendation it is
    study_file: str | None = None  # that holds its command
    lacks_sets: bool = False  # the study read its deployment with --set values, and none are given now

    @classmethod
    def of(cls, settings: Settings, study_file: str | None = None) -> "ServerUnderTest":
        settings = with_preset(settings)
        return cls(settings, read_source(settings), study_file=study_file)

    @classmethod
    def recommended(cls, store: Store, name: str, options: Mapping[str, Any]) -> "ServerUnderTest":
        """Run as that study ran it, except where the options say otherwise."""
        result = load_result(store, store.study(name, with_run=OPTIMIZE))
        argv, info = result.chosen().config.argv, result.run.info.of(result.chosen().config.knobs)
        has_source = info.settings.get("source")
        written = {"directory": info.directory or None} if has_source else {"command": shlex.join(argv)}
        has_other_slots = result.chosen().config.knobs.get("parallel") != info.load.concurrency
        users = {"concurrency": info.load.concurrency} if info.load.varies and has_other_slots else {}
        settings = with_options(info.settings | written | users, options)
        if settings.source:
            return cls(
                settings,
                read_source(settings).with_config(argv),
                result.study,
                None,
                info.had_sets and not settings.sets,
            )
        deployment = Deployment(
            program=info.program or info.entrypoint,
            argv=argv,
            is_config=True,
            env=info.env,
            image=info.image,
            cwd=Path(info.directory) if info.directory else None,
            mounts=info.mounts,
        )
        return cls(settings, deployment, result.study)

    def as_deployed(self) -> "ServerUnderTest":
        """In place of a study's recommendation, what its deployment holds today."""
        if self.lacks_sets:
            raise BadInput(
                "That study read its deployment with --set, whose values are not stored.", "Give them again."
            )
        return replace(self, deployment=read_source(self.settings)) if self.study and self.settings.source else self


def find_subject(study: str | None, options: Mapping[str, Any]) -> ServerUnderTest:
    """A `name` among the options, with no command beside it, stands for what that stored study recommends."""
    settings = load_settings(study, options)
    name = options.get("name")
    if any(options.get(key) for key in ("command", "source", "model")):
        return ServerUnderTest.of(settings)
    if not name or study:
        return ServerUnderTest.of(settings, study or (str(DEFAULT_FILE) if DEFAULT_FILE.is_file() else None))
    with closing(Store(settings.storage)) as store:
        is_stored = any(one.name == name for one in store.studies(with_run=OPTIMIZE))
        if not is_stored and (settings.command or settings.source or settings.model):
            return ServerUnderTest.of(settings)
        return ServerUnderTest.recommended(store, name, {**options, "storage": settings.storage})
