"""One line for a POSIX shell: the binary that was measured, or `docker run` for an image."""

import re
import shlex
from pathlib import PureWindowsPath

from tuner.core.text import inert
from tuner.deliver.export.container import ADDRESS, PORT, container_for
from tuner.deliver.export.exported import Exported
from tuner.deliver.export.header import comments, header


def render(exported: Exported) -> str:
    if exported.image:
        notes = [*header(exported, ADDRESS), *container_for(exported).notes]
        line = _docker_run(exported)
    else:
        notes, line = header(exported), _process(exported)
    line = re.sub(".", _shown, line)
    # An interactive zsh knows no comments by default, and would act on these characters in a name.
    return re.sub(r"""[$`;&|<>'"\\!]""", "_", comments(notes)) + line + "\n"


def _shown(found: re.Match[str]) -> str:
    """A control character would drive the terminal that shows the line. shlex has put each within single quotes."""
    if inert(found[0]) or found[0] == "\x85":  # a line break, and as harmless as one
        return found[0]
    octal = "".join(f"\\{byte:03o}" for byte in found[0].encode())
    return f"'\"$(printf '{octal}')\"'"


def _process(exported: Exported) -> str:
    program = exported.program or ("llama-server",)
    line = shlex.join([*(["env", *exported.variables] if exported.env else []), *program, *exported.argv])
    is_relative = exported.has_relative_paths or any("/" in word and not PureWindowsPath(word).root for word in program)
    return f"cd {shlex.quote(exported.directory)} && {line}" if exported.directory and is_relative else line


def _docker_run(exported: Exported) -> str:
    container = container_for(exported)
    words = ["docker", "run", "--rm", "-p", f"127.0.0.1:{PORT}:{PORT}"]
    words += ["--gpus", str(exported.gpu_count)] if exported.gpu_count else []
    words += [word for node in exported.device_files for word in ("--device", node)]
    words += ["-w", container.directory] if container.directory else []
    words += [word for target, source in container.mounts.items() for word in ("-v", f"{source}:{target}:ro")]
    words += [word for variable in exported.variables for word in ("-e", variable)]
    words += ["--entrypoint", container.entrypoint[0]] if container.entrypoint else []
    return shlex.join([*words, container.image, *container.entrypoint[1:], *exported.argv, *ADDRESS])
