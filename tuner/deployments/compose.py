"""Compose files, with their .env and their override file."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.deployments.deployment import Deployment
from tuner.deployments.docker_run import bind_mount, docker_bytes
from tuner.deployments.dockerfile import Stage, built_stage
from tuner.deployments.files import Files, is_file, unseen
from tuner.deployments.llama_swap import behind_llama_swap
from tuner.deployments.script import servers_in
from tuner.deployments.words import Variables, interpolate, split_words
from tuner.deployments.yaml_text import Replacing, dig, documents, items, mapping, scalar

MAX_EXTENDS = 50


def read_compose(config: Mapping[str, Any], path: Path, files: Files) -> list[Deployment]:
    variables: Variables = {"HOME": str(Path.home()), "PWD": str(path.parent)}
    variables["COMPOSE_PROJECT_NAME"] = re.sub(r"[^\w-]", "", scalar(config.get("name")) or path.parent.name)
    for name, value in files.variables(path.with_name(".env")).items():
        variables[name] = interpolate(value, variables)
    overrides = [path.with_name(f"{path.stem}.override{suffix}") for suffix in (".yml", ".yaml")]
    layers = [config]
    for override in [file for file in overrides if is_file(file)][:1]:
        layers += documents(files.text(override), override)
    if "include" in config:
        files.unread.append(f"{path.name} has an `include` of other Compose files")
    servers = []
    for name in dict.fromkeys(name for layer in layers for name in mapping(layer, "services")):
        parts = _with_parents([mapping(layer, "services", name) for layer in layers], layers, path, files)
        servers += _service(str(name), parts, variables, path.parent, files)
    return servers


def _with_parents(parts: list[Any], layers: Sequence[Any], path: Path, files: Files) -> list[Any]:
    """A service's parts, after those of the services that it extends."""
    parents, own = parts, path
    for _ in range(MAX_EXTENDS):
        extends = next(filter(None, (dig(part, "extends") for part in reversed(parents))), None)
        if not extends:
            return parts
        if file := scalar(dig(extends, "file")):
            path = Path(os.path.normpath(path.parent / file))
            if not is_file(path):
                raise BadInput(f"A service extends {path}, which is not there.", "Correct its 'extends'.")
            layers = documents(files.text(path), path)
        parents = [mapping(layer, "services", scalar(dig(extends, "service") or extends)) for layer in layers]
        parts = [*(_from_folder(parent, path.parent) if path != own else parent for parent in parents), *parts]
    raise BadInput(f"In {path}, a service extends itself or over {MAX_EXTENDS} others.", "Correct its 'extends'.")


def _from_folder(service: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Another file's relative paths start in its own folder."""
    return service | {
        "env_file": [
            {**mapping(entry), "path": str(folder / scalar(dig(entry, "path") or entry))}
            for entry in items(service, "env_file")
        ],
        "volumes": [f"{folder}/{one}" if str(one).startswith(".") else one for one in items(service, "volumes")],
    }


def _adding_up(parts: list[Any], key: str) -> list[Any]:
    """The parts that count for a key: those from the last that replaces it."""
    return parts[max((at for at, part in enumerate(parts) if isinstance(part.get(key), Replacing)), default=0) :]


def _service(name: str, parts: list[Any], variables: Variables, folder: Path, files: Files) -> list[Deployment]:
    """Later parts add to the variables and volumes of earlier ones, and replace the rest."""

    def text(value: Any) -> str:
        return interpolate(scalar(value), variables)

    def words(value: Any) -> list[str]:
        return split_words(text(value)) if isinstance(value, str) else [text(word) for word in items(value)]

    env: dict[str, str] = {}
    mounts: dict[str, str] = {}
    entries = [entry for part in _adding_up(parts, "env_file") for entry in items(part, "env_file")]
    env_files = [folder / text(dig(entry, "path") or entry) for entry in entries]
    for file in env_files:
        env |= files.variables(file)
    for part in _adding_up(parts, "environment"):
        pairs = mapping(part, "environment").items() or [
            (key, value if equals else None)
            for key, equals, value in (
                entry.partition("=") for entry in items(part, "environment") if isinstance(entry, str)
            )
        ]
        for key, value in pairs:
            if isinstance(value, Replacing):
                env.pop(str(key), None)
                value = value.value
            if value is not None or key in variables:
                env[str(key)] = text(f"${{{key}}}" if value is None else value)
    for part in _adding_up(parts, "volumes"):
        for volume in items(part, "volumes"):
            short = f"{volume.get('source', '')}:{volume.get('target')}" if isinstance(volume, dict) else volume
            mounts |= bind_mount(text(short), folder)
    service = {key: dig(part, key) for part in parts for key in part}
    for key in service.keys() - {"command", "entrypoint", "environment", "env_file", "build"}:
        files.note_bystander(interpolate(str(service[key]), variables))
    stage = _built(service.get("build"), text, folder, files)
    limit = dig(service, "deploy", "resources", "limits", "memory") or service.get("mem_limit")
    container = Deployment(
        name=name,
        env=stage.env | env,
        image=text(service.get("image")) or stage.base or None,
        cwd=Path(directory) if (directory := text(service.get("working_dir")) or stage.folder) else None,
        mounts=mounts,
        undecided=unseen(
            file for file, one in zip(env_files, entries, strict=True) if dig(one, "required") is not False
        ),
        memory_limit_bytes=docker_bytes(text(limit)),
    )
    entrypoint = None if service.get("entrypoint") is None else words(service["entrypoint"])
    command, text_at = (
        stage.words(entrypoint, words(service.get("command"))),
        partial(files.mounted, stage.copied | mounts),
    )
    found = behind_llama_swap(container, command, text_at, files) or servers_in(container, command, files, text_at)
    if stage.base and not service.get("image"):  # Compose names the image that it builds
        return [replace(server, image=f"{variables['COMPOSE_PROJECT_NAME']}-{name}".lower()) for server in found]
    return found


def _built(build: Any, text: Callable[[Any], str], folder: Path, files: Files) -> Stage:
    """What the service's own Dockerfile sets, if it is here."""
    context = folder / text(dig(build, "context") if isinstance(build, dict) else build)
    path = context / (text(dig(build, "dockerfile")) or "Dockerfile")
    if not build or not is_file(path):
        return Stage("")
    listed = (str(entry).partition("=")[::2] for entry in items(build, "args"))
    arguments = {str(name): text(value) for name, value in mapping(build, "args").items() or listed}
    return built_stage(path, context, files, arguments, text(dig(build, "target")).lower())
