"""llama-swap's config: one command for each model, built from macros."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tuner.deployments.deployment import Deployment, unknown
from tuner.deployments.files import Files
from tuner.deployments.request_filter import MEASUREMENTS_OWN, RequestFilter
from tuner.deployments.script import TextAt, servers_in
from tuner.deployments.words import split_words, substituted
from tuner.deployments.yaml_text import dig, documents, items, mapping, scalar

DEFAULT_START_PORT = 5800
_MACRO = re.compile(r"\$\{([\w.-]+)\}")


def is_llama_swap(config: Mapping[str, Any]) -> bool:
    return any(dig(model, "cmd") for model in mapping(config, "models").values())


def behind_llama_swap(container: Deployment, words: Sequence[str], text_at: TextAt, files: Files) -> list[Deployment]:
    """The servers of the config that is mounted into a container of llama-swap."""
    command = " ".join(words)
    if "llama-swap" not in f"{container.image} {command}":
        return []
    named = re.search(r"(?<!\S)--?config[ =](\S+)", command)
    path = posixpath.join("/app", named[1] if named else "config.yaml")  # as in its image
    configs = documents(text_at(path) or "", path)
    return [server for config in configs for server in read_llama_swap(config, container, files)]


def read_llama_swap(config: Mapping[str, Any], base: Deployment, files: Files) -> list[Deployment]:
    port = config["startPort"] if isinstance(config.get("startPort"), int) else DEFAULT_START_PORT
    servers = []
    for name, model in sorted(mapping(config, "models").items(), key=str):
        macros = {**mapping(config, "macros"), **mapping(model, "macros"), "MODEL_ID": name}
        command = _substitute(scalar(dig(model, "cmd")), macros)
        uses_port = "${PORT}" in command
        command = command.replace("${PORT}", str(port))
        port += uses_port
        command = re.sub(r"(?m)^\s*#.*|\\[ \t]*$", "", _MACRO.sub(lambda found: unknown(found[0]), command))
        env = dict(_substitute(scalar(entry), macros).partition("=")[::2] for entry in items(model, "env"))
        found = servers_in(replace(base, env={**base.env, **env}), split_words(command), files)
        servers += [_filtered(replace(server, name=str(name)), model, macros) for server in found]
    return servers


def _filtered(server: Deployment, model: Any, macros: Mapping[str, Any]) -> Deployment:
    """llama-swap strips parameters, then sets some, then sets those of the name that the client asked for."""
    filters = _with_macros(mapping(model, "filters"), macros)
    by_name = mapping(filters, "setParamsByID")
    fixed = {**mapping(filters, "setParams"), **mapping(by_name, server.name)}
    stripped = scalar(dig(filters, "stripParams") or dig(filters, "strip_params")).replace(",", " ").split()
    found = RequestFilter(
        tuple(key for key in stripped if key not in MEASUREMENTS_OWN),
        {key: value for key, value in fixed.items() if key not in MEASUREMENTS_OWN},
    )
    does = [f"remove {key}" for key in found.removed]
    does += [f"set {key} to {json.dumps(value)}" for key, value in found.fixed.items()]
    notes = [f"llama-swap's filters {', '.join(does)} in every request. Trials do the same."] if does else []
    if others := [name for name in by_name if name != server.name]:
        notes.append(f"Trials leave out the filters that are only for {', '.join(others)}.")
    return replace(server, request_filter=found if does else None, notes=(*server.notes, *notes))


def _with_macros(node: Any, macros: Mapping[str, Any]) -> Any:
    """As plain JSON. A value that is one macro alone takes that macro's type."""
    if isinstance(node, Mapping):
        return {_substitute(str(key), macros): _with_macros(value, macros) for key, value in node.items()}
    if isinstance(node, list):
        return [_with_macros(item, macros) for item in node]
    if isinstance(node, str) and (alone := _MACRO.fullmatch(node)) and not isinstance(macros.get(alone[1], ""), str):
        node = macros[alone[1]]
    return node if node is None or isinstance(node, bool | int | float) else _substitute(scalar(node), macros)


def _substitute(text: str, macros: Mapping[str, Any]) -> str:
    """A macro may use those defined before it, so the last goes in first."""
    known = {f"${{{name}}}": value for name, value in macros.items()}
    for name in reversed(list(macros)):
        text = substituted(re.escape(f"${{{name}}}"), lambda found: scalar(known[found[0]]), text)
    return text
