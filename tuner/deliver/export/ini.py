"""One section of the router's --models-preset file."""

import re
import shlex
from pathlib import PureWindowsPath

from tuner.core.errors import BadInput
from tuner.core.text import inert
from tuner.deliver.export.exported import Exported
from tuner.deliver.export.header import comments, header
from tuner.deployments.deployment import ADDS_UP
from tuner.describe.flags import Flag, known_flags

_NO_LIST = "--logit-bias"  # adds up when repeated, but takes no commas
_REMEDY = "Export it as command, compose or helm."


def render(exported: Exported) -> str:
    notes = header(exported)
    if exported.env:
        notes.append(f"A preset sets no variables. Start the router with: {shlex.join(exported.variables)}")
    if exported.directory and exported.has_relative_paths:
        notes.append(f"Relative paths start in {exported.directory}.")
    lines = [f"{key} = {value}" for key, value in _settings(exported.command.flags).values()]
    return comments(notes) + "\n".join([f"[{_section(exported)}]", *lines, ""])


def _settings(flags: tuple[Flag, ...]) -> dict[str, tuple[str, str]]:
    """The router keeps one value for each setting, so repeats are settled here as the command line settles them."""
    settings: dict[str, tuple[str, str]] = {}
    for flag in flags:
        value = flag.values[0] if flag.values else "true"
        if len(flag.values) > 1 or (flag.name == _NO_LIST and flag.name in settings):
            raise BadInput(f"A preset cannot give {flag.name} more than one value.", _REMEDY)
        if re.search(r"[;#\r\n]|^[ \t]|[ \t]$", value) or inert(value) != value:
            cause = f"A preset has no quoting, and {flag.name} holds ;, #, a control character or outer spaces."
            raise BadInput(cause, _REMEDY)
        if flag.name in ADDS_UP and flag.name in settings:
            value = f"{settings[flag.name][1]},{value}"
        if (option := known_flags().find(flag.name)) and option.opposite:
            settings.pop(option.opposite, None)
        settings[flag.name] = (flag.spelling.lstrip("-").replace("_", "-"), value)
    return settings


def _section(exported: Exported) -> str:
    """Clients ask the router for a model by this name."""
    command = exported.command
    file = PureWindowsPath(command.value("--model") or "").name.removesuffix(".gguf")
    name = (command.value("--alias") or "").split(",")[0] or file or command.value("--hf-repo") or "*"
    return re.sub(r"[\]\s]+", "-", name)
