"""The options of a `docker run` line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.paths import at_home
from tuner.deployments.deployment import Deployment
from tuner.deployments.files import Files, unseen

# Every other option of `docker run` takes a value.
_SWITCH = re.compile(
    r"-[ditPq]+(?:=\w+)?|--(?:rm|detach|interactive|tty|init|privileged|read-only|publish-all|quiet|replace"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket)"
)


def read_docker_run(
    words: Sequence[str], variables: Mapping[str, object], outer: Deployment, files: Files
) -> tuple[Deployment, list[str]]:
    """The container, and the words that it runs."""
    rest, cwd = list(words), outer.cwd
    env: dict[str, str] = {}
    env_files: list[Path] = []
    mounts: dict[str, str] = {}
    options: dict[str, str] = {}
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if _SWITCH.fullmatch(word):
            continue
        word = re.sub(r"^-[ditPq]+", "-", word)  # in -dp 80:80, the last letter takes the value
        option, value = (word[:2], word[2:].removeprefix("=")) if word[1:2] != "-" else word.partition("=")[::2]
        value = value or (rest.pop(0) if rest else "")
        if option in ("-e", "--env"):
            name, equals, given = value.partition("=")
            if equals or name in variables:
                env[name] = given if equals else str(variables[name])
        elif option == "--env-file":
            env_files.append((cwd or Path()) / value)
        elif option in ("-v", "--volume"):
            mounts |= bind_mount(value, cwd)
        elif option == "--mount":
            fields = dict(part.partition("=")[::2] for part in value.split(","))
            target = fields.get("target") or fields.get("dst") or fields.get("destination")
            mounts |= bind_mount(f"{fields.get('source') or fields.get('src', '')}:{target}", cwd)
        else:
            options[option] = value
    if not rest:
        raise BadInput("The docker run line names no image.", "Put the image after docker's own options.")
    files.note_bystander(options)
    folder = options.get("--workdir") or options.get("-w")
    container = Deployment(
        name=options.get("--name", outer.name),
        env={name: value for file in env_files for name, value in files.variables(file).items()} | env,
        image=rest[0],
        cwd=Path(folder) if folder else None,
        undecided=unseen(env_files),
        mounts=mounts,
        memory_limit_bytes=docker_bytes(options.get("--memory") or options.get("-m")),
    )
    return container, [*filter(None, [options.get("--entrypoint")]), *rest[1:]]


def bind_mount(volume: str, folder: Path | None) -> dict[str, str]:
    """Read `source:target[:mode]`. The source is a path, perhaps with a drive letter, or a volume's name."""
    found = re.match(r"(.+?):(/[^:]*)(?::[\w,]+)?$", volume)
    if not found:
        return {}
    source = found[1]
    if source.startswith((".", "~")):
        source = str(((folder or Path()) / at_home(source)).absolute())
    return {found[2]: source}


def docker_bytes(size: str | None) -> int | None:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*([kmgt]?)i?b?", (size or "").lower())
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else None
