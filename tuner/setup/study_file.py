"""A commented study file, for `tuner init`."""

import io
import shlex
from typing import Any

from ruamel.yaml import YAML

from tuner.deployments import Deployment, read_command
from tuner.deployments.secrets import engine_variables, masked_value, secret_flags
from tuner.describe.command import Command
from tuner.describe.engine import Engine
from tuner.setup.settings import OTHERS, Settings

# What each key is for, and how it might look where it is not set.
GUIDE = {
    "command": ("The command that you run today. It is the baseline, and flags that are not searched are kept.", None),
    "from": ("The deployment that the command is read from.", None),
    "model": ("A GGUF path or a hub reference.", None),
    "draft": ("A drafter to try, if the command has none.", "user/repo:Q8_0"),
    "gpu": ("A profile, name, index or device such as Vulkan0, a list, or cpu. By default the command's.", "5090m"),
    "workload": ("coding, chat, json, long-context, or a JSON Lines file of your prompts.", "coding"),
    "binary": ("The server to run, if not the command's own.", "~/llama.cpp/build/bin/llama-server"),
    "image": ("Or a container image.", "ghcr.io/ggml-org/llama.cpp:server-cuda"),
    "space": ("A shipped search space, or a file.", "default"),
    "budget": ("Time for the search, the confirmation and the proofs together.", "15m"),
    "min_context": ("The context that you need. By default all that you have now.", "128k"),
    "vram_limit": ("The most memory that a server may take.", "22GiB"),
    "max_quality_loss": ("Allow a cache type with up to this much more divergence than yours, in nats.", 0.01),
}


def study_file(settings: Settings) -> str:
    given = settings.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    given.pop("storage", None)  # a URL may hold a password
    for key, others in OTHERS.items():
        if (listed := given.pop(others, None)) and key in given:
            given[key] = [given[key], *listed]
    if settings.command:
        given["command"] = _without_secrets(settings.command)
    if settings.sets:
        given["set"] = [one for one in settings.sets if not _sets_a_secret(one)]
    if "budget" in given:
        given["budget"] = f"{settings.budget:g}s" if settings.budget % 60 else f"{settings.budget / 60:g}m"
    blocks = ["# Run this study with 'tuner optimize'. Options on the command line override it.\n"]
    for key, (purpose, example) in GUIDE.items():
        if key in given:
            blocks.append(f"# {purpose}\n{_yaml({key: given.pop(key)})}")
        elif example:
            blocks.append(f"# {purpose}\n# {_yaml({key: example})}")
    return "\n".join([*blocks, _yaml(given)] if given else blocks)


def secret_names(server: Deployment) -> list[str]:
    """Any variable that the engine does not read may be one."""
    command = Command.parse(server.argv)
    return sorted(secret_flags(command) | (server.env.keys() - engine_variables(server.env).keys()))


def _sets_a_secret(assignments: str) -> bool:
    """A chart that requires the value is rendered with a placeholder."""
    pairs = (assignment.partition("=")[::2] for assignment in assignments.split(","))
    return any(masked_value(key, value) != value for key, value in pairs)


def _without_secrets(text: str) -> str:
    """A trial needs no key of the user's, and a study file gets committed."""
    server = read_command(text)
    if not secret_names(server):
        return text
    command = Engine.guessed(server.argv).split(server.argv)
    command, env = command.without(secret_flags(command)), engine_variables(server.env)
    mounts = [word for inside, outside in server.mounts.items() for word in ("-v", f"{outside}:{inside}")]
    if server.image:
        variables = [word for name, value in env.items() for word in ("-e", f"{name}={value}")]
        entry = ["--entrypoint", server.program[0]] if server.program else []
        entry += ["-w", server.cwd.as_posix()] if server.cwd else []
        entry += ["--memory", str(server.memory_limit_bytes)] if server.memory_limit_bytes else []
        return shlex.join(
            ["docker", "run", *mounts, *variables, *entry, server.image, *server.program[1:], *command.argv]
        )
    prefix = f"cd {shlex.quote(str(server.cwd))} && " if server.cwd else ""
    prefix += "".join(f"{name}={shlex.quote(value)} " for name, value in env.items())
    return prefix + shlex.join([*server.program, *command.argv])


def _yaml(data: dict[str, Any]) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 120
    writer.dump(data, text)
    return text.getvalue()
