"""Dockerfiles: what the image that one builds starts, and with which variables."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.deployments.deployment import Deployment
from tuner.deployments.files import Files, is_file
from tuner.deployments.script import servers_in
from tuner.deployments.words import Variables, interpolate, split_words

NAME = re.compile(r"(?i)(?:.*\.)?(?:docker|container)file(?:[.-](?!ya?ml$|sh$).*)?")
_HEREDOC = re.compile(r"""(?ms)^(?i:RUN|COPY) [^\n]*<<-?["']?(\w+).*?^\s*\1$""")


@dataclass
class Stage:
    base: str  # the image that it is built on
    env: dict[str, str] = field(default_factory=dict)
    entrypoint: list[str] | None = None  # None for that of the base
    command: list[str] = field(default_factory=list)
    folder: str = ""
    copied: dict[str, str] = field(default_factory=dict)  # a path in the image, and the one that it is copied from

    def words(self, entrypoint: Sequence[str] | None = None, command: Sequence[str] = ()) -> list[str]:
        """A container's own entrypoint also does away with the image's command."""
        if entrypoint is not None:
            return [*entrypoint, *command]
        return [*(self.entrypoint or ()), *(command or self.command)]


def read_dockerfile(path: Path, files: Files) -> list[Deployment]:
    stage = built_stage(path, path.parent, files)
    note = f"The image is the one that {path.name} builds on. If the server needs what is added to it, give --image."
    base = Deployment(
        name=path.parent.name,
        env=stage.env,
        image=stage.base,
        cwd=Path(stage.folder) if stage.folder else None,
        notes=(note,),
    )
    return servers_in(base, stage.words(), files, lambda inside: files.mounted(stage.copied, inside))


def built_stage(
    path: Path, context: Path, files: Files, arguments: Mapping[str, str] | None = None, target: str = ""
) -> Stage:
    """The last stage, or the one named."""
    text = files.text(path)
    if re.match(r"(?:#.*\n)*# *escape *= *`", text):
        raise BadInput(f"{path} is a Dockerfile for Windows containers, which is not read.", "Give --command.")
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*(?:#.*)?\n", "", _HEREDOC.sub("", text)))
    stages: dict[str, Stage] = {}
    stage, has_command = Stage(""), False
    build: Variables = {}
    for keyword, rest in re.findall(r"(?m)^[ \t]*(\S+)[ \t]*(.*?)[ \t]*$", text):
        if not (keyword.isalpha() and rest):
            raise BadInput(f"In {path}, the line that starts with {keyword[:20]} is no instruction.", "Correct it.")
        variables: Variables = {**build, **stage.env}
        match keyword.upper():
            case "FROM":
                if stages.get(target) is stage:
                    break
                base, *alias = [word for word in interpolate(rest, build).split() if not word.startswith("--")] or [""]
                parent, has_command = stages.get(base.lower(), Stage(base)), False
                stage = replace(parent, env=dict(parent.env), copied=dict(parent.copied))
                stages |= {name.lower(): stage for name in alias[1:]}
            case "ARG":
                build.update(_pairs(rest, variables))
                declared = re.findall(r"(?:^| )(\w+)", rest)
                build.update({name: value for name, value in (arguments or {}).items() if name in declared})
            case "ENV":
                name, _, value = rest.partition(" ")
                stage.env |= _pairs(
                    rest if "=" in name else f"{name}={value.strip()}", variables, whole="=" not in name
                )
            case "WORKDIR":
                stage.folder = posixpath.join(stage.folder or "/", interpolate(rest, variables))
            case "ENTRYPOINT":
                stage.entrypoint, stage.command = _command(rest), stage.command if has_command else []
            case "CMD":
                stage.command, has_command = _command(rest), True
            case "COPY" | "ADD" if "--from" not in rest:
                stage.copied |= _copies(interpolate(rest, variables), stage.folder, context)
    return stage


def _pairs(text: str, variables: Variables, *, whole: bool = False) -> dict[str, str]:
    words = [" ".join(split_words(text))] if whole else split_words(text)
    return dict(interpolate(word, variables).partition("=")[::2] for word in words if "=" in word)


def _command(text: str) -> list[str]:
    """What is no JSON list is given to the shell."""
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(text), list):
            return [str(word) for word in words]
    return ["/bin/sh", "-c", text]


def _copies(text: str, folder: str, context: Path) -> dict[str, str]:
    *sources, target = [word for word in re.findall(r'[^\s"\[\],]+', text) if not word.startswith("--")] or [""]
    into_folder = target.endswith(("/", "."))
    places = ((Path(source).name if into_folder and is_file(context / source) else "", source) for source in sources)
    return {posixpath.normpath(posixpath.join(folder or "/", target, name)): str(context / one) for name, one in places}
