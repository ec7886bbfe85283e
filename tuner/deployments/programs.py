"""Which commands start the server, and which of their words are its flags."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PureWindowsPath

from tuner.core.errors import BadInput
from tuner.deployments.deployment import Deployment
from tuner.describe.flags import known_flags

FULL_IMAGE_SERVER = "/app/llama-server"  # what the entrypoint of upstream's `full` images starts for --server
# These decide where or how it runs, so they stay in front of it.
_PREFIXES = {"taskset", "numactl", "nice", "ionice", "chrt", "prime-run", "caffeinate", "systemd-inhibit", "timeout"}
_ADD_OR_MOVE = {"xargs", "parallel", "ssh"}  # they add flags of their input, or start it elsewhere
_NOT_SERVERS = re.compile(
    r"curl|wget|[hp]?grep|pkill|llama-(?!server).*|.*whisper.*|sd-.*|hf|huggingface-cli|vllm|kobold.*|ollama|local-ai"
    r"|ramalama|llamafile.*|convert.*"
)
_PRINTERS = re.compile(r"echo\W?|printf|write-\w+|logger|title|notify-send")
_OTHER_MODULES = re.compile(r"llama_cpp\.server|vllm.*|sglang.*|mlx.*")  # of `python -m`
# Images that hold the server, and start something else. The `full` image starts the server for --server.
_OTHER_IMAGES = re.compile(r"exporter|proxy|webui|llama-swap|cpp-python|vllm|kobold|ollama|whisper|:(?:light|full)\b")
_SERVER_FLAG = re.compile(
    r"-ngl|--(?:n-)?gpu-layers|--ctx-size|-ctk|--cache-type-k|-hf|--hf-repo|--models-(preset|dir)"
)


def may_serve(words: Sequence[str]) -> bool:
    """False for a command that is certainly no server."""
    if _NOT_SERVERS.fullmatch(program_name(words[0])) and not _is_serve_command(words):
        return False
    if {"--help", "-h", "--version", "--list-devices", "--cache-list"} & set(words):
        return False
    if any(flag == "-m" and _OTHER_MODULES.fullmatch(module) for flag, module in pairwise(words[:3])):
        return False
    return any(word.startswith("-") or is_server_name(word) for word in words)


def started(here: Deployment, words: list[str]) -> tuple[Deployment, bool]:
    """The command as a program and its flags, and whether that is recognised as the server."""
    start = 0
    if words[0] == "--server" or (words[0] == "-s" and ":full" in (here.image or "")):
        words = [FULL_IMAGE_SERVER, *words[1:]]
    if program_name(words[0]) in _PREFIXES:
        operands = (at for at, word in enumerate(words) if not re.fullmatch(r"-.*|[\d,.xa-f-]+[smh]?|all", word))
        start = next((at for at in operands if program_name(words[at]) not in _PREFIXES), 0)
        if not may_serve(words[start:]):
            return here, False
    end = next((index for index, word in enumerate(words) if index >= start and word.startswith("-")), len(words))
    end = start + 1 if is_server_name(words[start]) else end
    argv = tuple(word for word in words[end:] if word not in ("--", "--%"))
    by_variables = any(name.startswith("LLAMA_ARG_") for name in here.env)
    by_model = any(flag in ("-m", "--model") and ".gguf" in value for flag, value in pairwise(argv))
    by_flags = any(map(_SERVER_FLAG.fullmatch, argv)) or (by_model and "python" not in program_name(words[start]))
    if end:
        is_server = is_server_name(words[start]) or by_flags
        is_named = any(map(is_server_name, words[:end]))
        if program_name(words[start]) in _ADD_OR_MOVE if is_named else by_flags and _hands_on(argv):
            raise BadInput(
                f"The server is started through {program_name(words[start])}, whose options are not read.",
                "Give the server's own command with --command.",
            )
    else:  # the image's entrypoint
        image = (here.image or "").rpartition("/")[2]
        is_server = not _OTHER_IMAGES.search(image) and (is_server_image(here.image) or by_variables or by_flags)
    return replace(here, program=tuple(words[:end]), argv=argv), is_server


def program_name(word: str) -> str:
    return PureWindowsPath(word).name.lower().removesuffix(".exe").removeprefix("@")


def is_server_name(word: str) -> bool:
    name = program_name(word)
    is_other = "=" in word or "://" in word or re.search(r"exporter|proxy|wait|health|\.(?:log|pid|service)$", name)
    return not is_other and bool(re.fullmatch(r"[\w-]*llama[-_]server[\w.-]*", name))


def is_server_image(image: str | None) -> bool:
    return bool(re.search(r"llama[._-]?(?:cpp|server)", image or ""))


def only_prints(command: str) -> bool:
    return bool(_PRINTERS.fullmatch(command))


def _hands_on(argv: Sequence[str]) -> bool:
    """Whether the server's name stands among a program's options, and not as the value of one of the server's."""
    options = (known_flags().find(flag) for flag, word in pairwise(argv) if is_server_name(word))
    return any(not (option and option.arity) for option in options)


def _is_serve_command(words: Sequence[str]) -> bool:
    return program_name(words[0]).startswith("llama-") and list(words[1:2]) == ["serve"]
