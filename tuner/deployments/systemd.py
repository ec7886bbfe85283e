"""systemd units and Podman quadlets, with their drop-ins and environment files."""

import re
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.paths import at_home
from tuner.deployments.deployment import UNKNOWN, Deployment, unknown
from tuner.deployments.docker_run import docker_bytes
from tuner.deployments.files import Files, unseen
from tuner.deployments.script import servers_in
from tuner.deployments.unread import REMEDY
from tuner.deployments.words import split_words, substituted

# A quadlet's keys, and the options of `podman run` that they become.
_PODMAN_OPTIONS = {
    "ContainerName": "--name",
    "EnvironmentFile": "--env-file",
    "Memory": "--memory",
    "Mount": "--mount",
    "Volume": "--volume",
    "WorkingDir": "--workdir",
}


def read_unit(path: Path, files: Files) -> list[Deployment]:
    drop_ins = sorted(path.with_name(f"{path.name}.d").glob("*.conf"))
    text = re.sub(r"(?m)^\s*[#;].*\n", "", "".join(f"{files.text(part)}\n" for part in (path, *drop_ins)))
    specifiers = {"%%": "%", "%h": str(Path.home()), "%i": path.stem.partition("@")[2]}
    text = re.sub(r"\\[ \t]*\n", " ", text)
    text = re.sub("%[A-Za-z%]", lambda found: specifiers.get(found[0]) or unknown(found[0]), text)
    settings = _section(text, "Service")
    env = dict(word.partition("=")[::2] for line in settings.get("Environment", ()) for word in split_words(line))
    env_files = {path.parent / one.lstrip("-").replace(UNKNOWN, ""): one for one in settings.get("EnvironmentFile", ())}
    for file in env_files:
        env |= files.variables(file)
    if "Image" in (container := _section(text, "Container")):
        return _quadlet(path, container, env, files)
    last = {key: values[-1] for key, values in settings.items()}
    base = Deployment(
        env=env,
        cwd=at_home(last["WorkingDirectory"].lstrip("-")) if "WorkingDirectory" in last else None,
        memory_limit_bytes=docker_bytes(last.get("MemoryMax")),
        notes=unseen(file for file, written in env_files.items() if written.startswith("-")),
        undecided=unseen(file for file, written in env_files.items() if not written.startswith("-")),
    )
    words = [part for word in split_words(last.get("ExecStart", "").lstrip("-+!:")) for part in _expand(word, env)]
    for key in settings.keys() - {"ExecStart", "Environment"}:
        files.note_bystander([_expand(word, env) for line in settings[key] for word in line.split()])
    if words and words[-1].endswith(".sh") and not base.cwd:
        words[-1] = str(path.parent / words[-1])
    servers = servers_in(base, words, files)
    return [replace(server, name=path.stem) for server in servers]


def _section(text: str, name: str) -> dict[str, list[str]]:
    """Each key's values. An empty one clears those before it."""
    body = "".join(re.findall(rf"(?ms)^[ \t]*\[{name}\](.*?)(?=^[ \t]*\[|\Z)", text))
    settings: dict[str, list[str]] = {}
    for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", body):
        if value:
            settings.setdefault(key, []).append(value)
        else:
            settings.pop(key, None)
    return settings


def _quadlet(path: Path, settings: dict[str, list[str]], env: dict[str, str], files: Files) -> list[Deployment]:
    """The `podman run` line that is generated from it. systemd expands the service's `env` in that line."""
    image = settings["Image"][-1]
    if image.endswith((".image", ".build")):
        raise BadInput(f"{path.name} takes its image from the quadlet {image}, which is not read.", REMEDY)
    variables = [word for line in settings.get("Environment", ()) for word in split_words(line)]
    options = [f"{option}={value}" for key, option in _PODMAN_OPTIONS.items() for value in settings.get(key, ())]
    options += [f"--env={variable}" for variable in variables]
    options += [word for line in settings.get("PodmanArgs", ()) for word in split_words(line)]
    options += [f"--entrypoint={program}" for program in settings.get("Entrypoint", ())]
    written = [*options, image, *split_words(settings.get("Exec", [""])[-1])]
    words = [part for word in written for part in _expand(word, env)]
    return servers_in(Deployment(name=path.stem, cwd=path.parent), ["podman", "run", *words], files)


def _expand(word: str, env: dict[str, str]) -> list[str]:
    """A lone $NAME is split into words; ${NAME} never is."""
    if re.fullmatch(r"\$\w+", word):
        return split_words(env.get(word[1:], unknown(word)))
    return [substituted(r"\$\$|\$\{(\w+)\}", lambda at: env.get(at[1], unknown(at[0])) if at[1] else "$", word)]
