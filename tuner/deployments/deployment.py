"""One server as a user runs it, whatever the shape it was written in."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

from tuner.deployments.request_filter import RequestFilter
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.flags import Flag, FlagTable, known_flags

# The server keeps every occurrence of these; of any other flag it keeps the last.
ADDS_UP = frozenset(
    {"--spec-type", "--override-tensor", "--override-kv", "--lora", "--lora-scaled", "--logit-bias", "--api-key"}
)
# Readers put this private-use character before a reference whose value the files do not give.
UNKNOWN = "\ue000"
REFERENCE = re.compile(rf"{UNKNOWN}([^{UNKNOWN}]*){UNKNOWN}")

Flags = dict[str, str | bool]
"""Long name to value, or to True for a switch."""


@dataclass(frozen=True)
class Deployment:
    name: str = "llama-server"
    program: tuple[str, ...] = ()  # with any prefix such as taskset; empty where the image's entrypoint is used
    argv: tuple[str, ...] = ()  # as spelled, with the flags that LLAMA_ARG_* variables stand for first
    folded: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # for each of those flags, its variable
    env: Mapping[str, str] = field(default_factory=dict)  # the other variables, unknown LLAMA_ARG_* among them
    is_config: bool = False  # argv spells out all that is in effect, as a study's configs do
    request_filter: RequestFilter | None = None
    image: str | None = None
    cwd: Path | None = None
    mounts: Mapping[str, str] = field(default_factory=dict)  # container path to host path
    memory_limit_bytes: int | None = None
    workload: Mapping[str, Any] | None = None  # the rendered Kubernetes object that holds the pod spec
    container: str | None = None  # the server's container in it
    objects: tuple[Mapping[str, Any], ...] = ()  # the other rendered objects
    unresolved: tuple[str, ...] = ()  # references left standing in argv, such as $(nproc) or a Secret's key
    undecided: tuple[str, ...] = ()  # why flags may be other than they read; then this is no baseline
    notes: tuple[str, ...] = ()  # what the reader had to assume

    @cached_property
    def flags(self) -> Flags:
        return in_effect(known_flags().split(self.argv))

    def settled(self) -> "Deployment":
        """Fold the variables into the flags, and account for the references that have no value."""
        table = known_flags()
        folded = _folded(self.env)
        words = [word for _, flag in folded for word in flag.words]
        for word in self.argv:
            # An unset $EXTRA_ARGS is nothing to the shell. As a flag's value it is a gap that the user should see.
            option = table.find(words[-1]) if words else None
            if REFERENCE.sub("", word) or not word or (option and option.arity):
                words.append(word)
        env = {name: value for name, value in self.env.items() if not _is_known(name)}
        unknown_flags = (value for name, value in env.items() if name.startswith("LLAMA_ARG_"))
        unresolved = [name for word in (*self.program, *words, *unknown_flags) for name in REFERENCE.findall(word)]
        return replace(
            self,
            program=_plain(self.program),
            argv=_plain(words),
            folded=(*((name, self.env[name].replace(UNKNOWN, "")) for name, _ in folded), *self.folded),
            env={name: value for name, value in env.items() if UNKNOWN not in value},
            image=self.image and self.image.replace(UNKNOWN, ""),
            mounts=dict(zip(_plain(self.mounts), _plain(self.mounts.values()), strict=True)),
            unresolved=tuple(dict.fromkeys(unresolved)),
        )

    def over(self, variables: Mapping[str, str]) -> "Deployment":
        """With the LLAMA_ARG_* variables of a shell or an image, for the flags that it does not set itself."""
        folded = [(name, flag) for name, flag in _folded(variables) if flag.name not in self.flags]
        unknown = {name: it for name, it in variables.items() if name.startswith("LLAMA_ARG_") and not _is_known(name)}
        return replace(
            self,
            argv=(*(word for _, flag in folded for word in flag.words), *self.argv),
            folded=(*((name, variables[name]) for name, _ in folded), *self.folded),
            env={**unknown, **self.env},
        )

    def with_config(self, argv: Sequence[str]) -> "Deployment":
        """A measured config in place of its flags. No variable and no config.ini is added to that."""
        return replace(self, argv=tuple(argv), folded=(), is_config=True)

    def places_of(self, path: str) -> list[Path]:
        """Where this machine may have the file that the server sees at that path."""
        return mounted_from(self.mounts, path) + ([] if self.image else [(self.cwd or Path()) / path])

    def without_working_directory(self) -> "Deployment":
        """A container's paths, written so that they hold wherever in it the server is started."""
        if not (self.image and self.cwd):
            return self
        inside = partial(posixpath.join, self.cwd.as_posix())
        flags = [
            replace(flag, values=tuple(map(inside, flag.values))) if flag.name in server_facts().files else flag
            for flag in known_flags().split(self.argv)
        ]
        program = (posixpath.normpath(inside(word)) if "/" in word else word for word in self.program)
        return replace(self, program=tuple(program), argv=Command(tuple(flags)).argv, cwd=None)


def mounted_from(mounts: Mapping[str, str], inside: str) -> list[Path]:
    """Where on the host a container's path may come from, the innermost mount first."""
    path, targets = PurePosixPath(inside), sorted(mounts, key=len, reverse=True)
    return [Path(mounts[target], path.relative_to(target)) for target in targets if path.is_relative_to(target)]


def unknown(reference: str) -> str:
    return f"{UNKNOWN}{reference.replace(UNKNOWN, '')}{UNKNOWN}"


def in_effect(flags: Sequence[Flag]) -> Flags:
    found: Flags = {}
    for flag in flags:
        value = " ".join(flag.values) if flag.values else True
        option = known_flags().find(flag.name)
        if option and option.opposite:
            found.pop(option.opposite, None)
        if flag.name in ADDS_UP and flag.name in found:
            value = f"{found[flag.name]},{value}"
        found[flag.name] = value
    return found


def differing(one: Flags, other: Flags) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]


@cache
def variables_of(table: FlagTable) -> frozenset[str]:
    """Those that stand for a flag. LLAMA_ARG_NO_X switches X off."""
    negatives = (option.env.replace("_ARG_", "_ARG_NO_") for option in table.options if option.env and option.opposite)
    return frozenset((*(option.env for option in table.options if option.env), *negatives))


def _is_known(variable: str) -> bool:
    return variable.startswith("LLAMA_ARG_") and variable in variables_of(known_flags())


def _folded(env: Mapping[str, str]) -> list[tuple[str, Flag]]:
    """The flags that variables stand for, each with its variable's name."""
    table, known = known_flags(), {name: value for name, value in env.items() if _is_known(name)}
    names = {flag: name for name, value in known.items() for flag in table.from_env({name: value})}
    return [(names[flag], flag) for flag in table.from_env(known)]


def _plain(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(word.replace(UNKNOWN, "") for word in words)
