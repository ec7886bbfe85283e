"""Everything that an export says, whatever its format."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath

from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.deployments import read_command
from tuner.deployments.secrets import engine_variables, secret_flags
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.machine.launchers.local import device_files
from tuner.study.result import Result, Row

_ADAPTERS = ("--lora", "--control-vector")  # each takes a list, and in its -scaled form a list of FILE:SCALE


@dataclass(frozen=True)
class MeasuredRow:
    result: Result
    row: Row


@dataclass(frozen=True)
class Exported:
    argv: tuple[str, ...]
    env: Mapping[str, str]
    program: tuple[str, ...]  # inside the image if there is one, and then empty for its entrypoint
    image: str | None
    directory: str  # where relative paths start
    mounts: Mapping[str, str]  # container path to host path
    left_out: tuple[str, ...]  # by name: what the user has to add back
    measured: MeasuredRow | None = None

    @cached_property
    def command(self) -> Command:
        return Command.parse(self.argv)

    @property
    def files(self) -> list[str]:
        """The files and folders that the server reads."""
        return self._paths(server_facts().files | server_facts().other_files)

    @property
    def written_files(self) -> list[str]:
        return self._paths(server_facts().written_files)

    @property
    def has_relative_paths(self) -> bool:
        return any(not PureWindowsPath(path).root for path in (*self.files, *self.written_files))

    def _paths(self, names: Container[str]) -> list[str]:
        paths = []
        for flag in self.command.flags:
            if flag.name in names and flag.values:
                listed = flag.values[0].split(",") if flag.name.startswith(_ADAPTERS) else flag.values[:1]
                paths += [re.sub(r":[-+.\deE]+$", "", one) if flag.name.endswith("-scaled") else one for one in listed]
        return list(dict.fromkeys(filter(None, paths)))

    @property
    def card(self) -> Card:
        return self.measured.result.run.card if self.measured else Card("", 0)

    @property
    def gpu_count(self) -> int:
        """Of NVIDIA cards: all that the trials saw, since a config names a card by its place among them."""
        cuda = (one for one in self.card.members if one.backend == "CUDA")
        places = [1 + (int(one.name.removeprefix("CUDA")) if one.host_card is None else one.host_card) for one in cuda]
        return len(self.card.uuids) if self.card.uuid else max([len(self.card.uuids), *places])

    @property
    def device_files(self) -> list[str]:
        return device_files(self.card)

    @property
    def variables(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.env.items()]


def of_row(result: Result, chosen: Row) -> Exported:
    info = result.run.info.of(chosen.config.knobs)
    return Exported(
        argv=chosen.config.argv,
        env=info.env,
        program=info.program,
        image=info.image,
        directory=info.directory,
        mounts=info.mounts,
        left_out=info.left_out,
        measured=MeasuredRow(result, chosen),
    )


def of_flags(text: str) -> Exported:
    """Flags, or a whole pasted command. As in a study, its address and its secrets are no part of the config."""
    if not text.strip():
        raise BadInput("--flags is empty.", 'Give flags, as in: --flags "--model model.gguf --ubatch-size 128"')
    server, facts = read_command(text), server_facts()
    whole = Command.parse(server.argv)
    left_out = {flag.name for flag in whole.flags} & facts.launch_only | secret_flags(whole)
    env = engine_variables(server.env)
    return Exported(
        argv=whole.without(left_out).argv,
        env=env,
        program=server.program,
        image=server.image,
        directory=str(server.cwd or ""),
        mounts=server.mounts,
        left_out=tuple(sorted(left_out | (server.env.keys() - env.keys()))),
    )
