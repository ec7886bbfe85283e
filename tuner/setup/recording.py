"""A recorded sweep as a file: a header, then one launch a line, each in a gzip member of its own.

Members are only ever appended, so a file that was cut off loses no more than its last launch.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from tuner.core.errors import BadInput
from tuner.core.files import cannot_write
from tuner.core.history import Launch, build_of
from tuner.core.records import ONE_USER, Card, Load, Task
from tuner.describe.dialect import Dialect, dialects
from tuner.describe.engine import Engine
from tuner.describe.flags import FlagTable, Option
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import SpaceFile
from tuner.setup.sizing import Sizing
from tuner.store.scrub import public_argv, scrubbed

MAX_LINE_BYTES = 2**27
_LAUNCH = TypeAdapter(Launch)


class Header(BaseModel):
    """All that a study needs in place of the machine, the engine, the model and the workload."""

    format: Literal["tuner recording 1", "tuner recording 2"]
    card: Card
    identity: str
    limit_mib: float
    dialect: Dialect
    options: tuple[Option, ...]
    probed: bool = True
    argv: tuple[str, ...]
    has_command: bool
    env: dict[str, str] = {}
    drafter_path: str | None = None
    target: ModelShape
    drafter: ModelShape | None = None
    projector_mib: float = 0
    min_context: int | None = None
    space_file: SpaceFile
    workload: str
    mix: int
    sizing: Sizing
    warmup: Task  # requests are kept without their messages
    search: tuple[Task, ...]
    held_out: tuple[Task, ...]
    load: Load = ONE_USER

    @property
    def baseline(self) -> Baseline:
        # Recordings of the first format hold no more of a shipped dialect than its flags.
        is_first = self.format == "tuner recording 1"
        dialect = dialects().get(self.dialect.name, self.dialect) if is_first else self.dialect
        engine = Engine(dialect, FlagTable(self.options), self.probed)
        command, build = engine.split(self.argv), build_of(self.identity)
        return Baseline(
            engine,
            command,
            self.target.layers,
            self.drafter_path,
            self.card.is_cpu,
            build=build,
            target_shape=self.target,
            drafter_shape=self.drafter,
            searched_flags=tuple(self.space_file.flags),
        )


@dataclass(frozen=True)
class Recording:
    header: Header
    launches: tuple[Launch, ...]


class Writer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._prompts: dict[str, tuple[int, ...]] = {}

    def begin(self, header: Header) -> None:
        self._append(header.model_dump_json(exclude_defaults=True).encode())

    def add(self, launch: Launch) -> None:
        """A prompt's tokens are written only where they differ from the last ones under its id."""
        samples = []
        for sample in launch.samples:
            is_known = self._prompts.get(sample.request_id) == sample.reply.prompt_ids
            self._prompts[sample.request_id] = sample.reply.prompt_ids
            samples.append(replace(sample, reply=replace(sample.reply, prompt_ids=())) if is_known else sample)
        self._append(_LAUNCH.dump_json(replace(launch, samples=tuple(samples), log_path=""), exclude_defaults=True))

    def _append(self, line: bytes) -> None:
        try:
            self._path.touch(0o600)  # it holds prompts and replies
            with self._path.open("ab") as file:
                file.write(gzip.compress(line + b"\n", mtime=0))
        except OSError as error:
            raise cannot_write(self._path, error) from error


def read_recording(path: Path) -> Recording:
    remedy = "Give a file that this version's 'tuner record' wrote."
    try:
        lines = _whole_lines(path)
        header = Header.model_validate_json(next(lines, b""))
        launches = tuple(_with_prompts(map(_LAUNCH.validate_json, lines)))
    except (ValidationError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"{path} is not a recording, or it is damaged.", remedy) from error
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
    if not launches:
        raise BadInput(f"{path} was cut off before its first launch.", remedy)
    if header.format == "tuner recording 1":
        header = header.model_copy(update={"argv": tuple(public_argv(header.argv)), "env": scrubbed(header.env, "env")})
        baseline = header.baseline
        launches = tuple(_one_user_on_one_device(launch, baseline) for launch in launches)
    return Recording(header, launches)


def _one_user_on_one_device(launch: Launch, baseline: Baseline) -> Launch:
    config = baseline.parse(tuple(public_argv(launch.config.argv)))
    starts = accumulate((sample.reply.wall_s for sample in launch.samples), initial=0.0)
    samples = tuple(replace(one, planned_s=at, started_s=at) for one, at in zip(launch.samples, starts, strict=False))
    memory = {config.devices[0]: launch.peak_memory_mib}
    return replace(launch, config=config, samples=samples, peak_memory_by_device_mib=memory)


def _whole_lines(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as file, suppress(EOFError):
        while line := file.readline(MAX_LINE_BYTES):
            yield line


def _with_prompts(launches: Iterator[Launch]) -> Iterator[Launch]:
    prompts: dict[str, tuple[int, ...]] = {}
    for launch in launches:
        samples = []
        for sample in launch.samples:
            ids = prompts[sample.request_id] = sample.reply.prompt_ids or prompts.get(sample.request_id, ())
            samples.append(replace(sample, reply=replace(sample.reply, prompt_ids=ids)))
        yield replace(launch, samples=tuple(samples))
