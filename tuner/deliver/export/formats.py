"""The formats by name, and the one call that writes any of them."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.core.errors import BadInput, suggest
from tuner.deliver.export import command, compose, document, helm, ini
from tuner.deliver.export.exported import Exported, of_flags, of_row
from tuner.study.result import Result


@dataclass(frozen=True)
class Format:
    render: Callable[[Exported], str]
    title: str
    file_name: str
    media_type: str


FORMATS = {
    "command": Format(command.render, "Command", "llama-server.sh", "text/plain"),
    "helm": Format(helm.render, "Helm", "values.yaml", "application/yaml"),
    "compose": Format(compose.render, "Compose", "compose.yaml", "application/yaml"),
    "ini": Format(ini.render, "Router preset", "models.ini", "text/plain"),
    "json": Format(document.render, "JSON", "config.json", "application/json"),
}


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise BadInput(f"Unknown format '{name}'.", suggest(name, FORMATS))
    return FORMATS[name]


def export(source: Result | str, format: str, *, row: int | None = None, key: str | None = None) -> str:
    found = find_format(format)
    if isinstance(source, str) and row is not None:
        raise BadInput("--row needs a stored study, and --flags exports flags without one.", "Give one of them.")
    if key is not None and format != "helm":
        raise BadInput(f"--key is a path in Helm values, and {format} has none.", "Leave it out.")
    exported = of_flags(source) if isinstance(source, str) else of_row(source, source.chosen(row))
    return found.render(exported) if key is None else helm.render_at(exported, key)
