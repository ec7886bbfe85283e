"""Writes reference.md from the code: python3 run.py reference

The words come from the options' help, from docstrings, and from the comment at the end of each field's line.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest.mock import Mock

import typer
from pydantic import BaseModel

from tuner import api
from tuner.cli.main import app
from tuner.core import files, yaml_limits
from tuner.core.documents import load_document
from tuner.core.records import Outcome
from tuner.deliver.report import effects
from tuner.deployments import chart, compose, editor, scope, script, words
from tuner.deployments import files as deployment_files
from tuner.describe import gguf, gguf_header, knobs, placement, slots, space_file
from tuner.describe.dialect import Dialect, Knob, dialects
from tuner.describe.speculation import SpeculationType
from tuner.describe.workloads import BUILT_IN, entries, load_workload, sources
from tuner.machine.kubernetes import cluster, orphans, pod
from tuner.machine.profiles import profiles
from tuner.measure import live_testbed, wire
from tuner.measure.client import BodyLimits
from tuner.prove.figures import Figures
from tuner.service import access, jobs
from tuner.service.documents import Order
from tuner.service.routes import api_routes
from tuner.setup import recording
from tuner.setup.settings import MAX_USERS, Settings, presets

PAGE = Path(__file__).with_suffix(".md")
BAR = r"\|"  # within a cell
MAIN_DIALECT = "llama.cpp-v1"
SHARED_FROM = 4  # commands that take an option, for it to be described only once
SEVERAL_FLAGS = {
    "speculation": ("--spec-type", knobs.DRAFTER),
    "kv_type": knobs.KV_FLAGS,
    "context": ("--ctx-size",),
    "placement": (*sorted(placement.FLAGS), "--fit"),
    "split": ("--split-mode", "--device"),
    "shares": ("--tensor-split",),
    "draft_device": ("--spec-draft-device",),
    "parallel": ("--parallel",),
    "kv_unified": ("--kv-unified", slots.PER_SLOT),
}


def reference() -> str:
    sections = (commands, settings, shipped_studies, spaces, workloads, results, python_api, routes, engines, limits)
    blocks = [block for section in sections for block in section()]
    titles = [block.removeprefix("## ") for block in blocks if block.startswith("## ")]
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    opening = "This page is generated from the code by `python3 run.py reference`."
    return "\n\n".join(["# Reference", opening, contents, *blocks]) + "\n"


def commands() -> Iterator[str]:
    found = dict(all_commands(typer.main.get_command(app), "tuner"))
    takers = defaultdict(list)
    for name, command in found.items():
        for row in option_rows(command):
            takers[row].append(name)
    shared = [row for row, names in takers.items() if row[0].startswith("`-") and len(names) >= SHARED_FROM]
    yield "## Shared options"
    yield table(("Option", "Meaning"), shared)
    yield "## Commands"
    for name, command in found.items():
        rows = option_rows(command)
        yield f"### `{name}`"
        yield command.help.partition("\n")[0]
        if own := [row for row in rows if row not in shared]:
            yield table(("Option", "Meaning"), own)
        if taken := [re.findall(r"--[\w-]+", row[0])[0] for row in rows if row in shared]:
            yield f"[Shared options](#shared-options): {codes(taken)}."


def all_commands(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    inner = getattr(command, "commands", {})
    if command.params or not inner:
        yield name, command
    for word, one in inner.items():
        yield from all_commands(one, f"{name} {word}")


def option_rows(command: Any) -> list[tuple[str, str]]:
    rows = []
    for one in sorted(command.params, key=lambda one: one.param_type_name == "option"):
        written = one.metavar or one.name.upper()
        if one.param_type_name == "option":
            value = "" if one.is_flag else f" {'|'.join(choices(one.type_descriptor.annotation)) or written}"
            written = ", ".join((*one.opts, *one.secondary_opts)) + value
        default = f" By default `{one.default}`." if one.default else ""
        if not one.hidden:
            rows.append((f"`{written}`", plain(one.help) + default))
    return rows


def settings() -> Iterator[str]:
    options = {one.name: one for one in typer.main.get_command(app).commands["optimize"].params}
    said = comments(Settings)
    yield "## Settings"
    yield "These are the keys of a study file. Options override them, and relative paths start from the file's folder."
    yield table(
        ("Key", "Option", "Default", "Meaning"),
        (
            (
                f"`{field.alias or name}`",
                codes(options[name].opts) if name in options else "",
                default_of(field),
                plain(options[name].help) if name in options else said.get(name, ""),
            )
            for name, field in Settings.model_fields.items()
        ),
    )


def shipped_studies() -> Iterator[str]:
    studies = {name: load_document(path, Settings) for name, path in presets().items()}
    yield "## Presets"
    yield table(
        ("Preset", "Setup", "Default for"),
        (
            (f"`{name}`", one.description, codes(one.preset.default_for if one.preset else ()))
            for name, one in studies.items()
        ),
    )
    yield f"`--gpu` knows these cards even where they are absent: {codes(one.key for one in profiles())}."


def spaces() -> Iterator[str]:
    shipped = {name: space_file.load_space(name) for name in space_file.shipped_spaces()}
    main = dialects()[MAIN_DIALECT]

    def flags(name: str, knob: Knob) -> str:
        for dialect in (main, *dialects().values()):
            if found := dict.fromkeys(one.knobs[name] for one in dialect.types.values() if name in one.knobs):
                return codes(found) + ("" if dialect is main else f" in `{dialect.name}`")
        return codes([knob.flag] if knob.flag else SEVERAL_FLAGS.get(name, ()))

    def searched(name: str) -> str:
        found = shipped["default"].knobs.get(name, space_file.Choices())
        values = ({True: "on", False: "off"}[it] if isinstance(it, bool) else str(it) for it in found.values)
        conditions = [f"; if `{key}`" for key, value in found if value is True]
        return ", ".join(values) + "".join(conditions)

    yield "## Knobs"
    yield f"The flags are those of `{MAIN_DIALECT}`. A knob of speculation has the flag of the type in use."
    yield table(
        ("Knob", "Flags", "Affects", "In the default space"),
        ((f"`{name}`", flags(name, it), ", ".join(it.affects), searched(name)) for name, it in main.all_knobs.items()),
    )
    yield "## Spaces"
    yield table(("Space", "Searches"), ((f"`{name}`", one.description) for name, one in shipped.items()))
    yield keys("Key of a knob or flag", space_file.Choices)


def workloads() -> Iterator[str]:
    built_in = {name: load_workload(name) for name in BUILT_IN}
    yield "## Workloads"
    yield table(
        ("Name", "Tasks", "For the search", "For the confirmation"),
        ((f"`{name}`", BUILT_IN[name], len(one.search), len(one.confirm)) for name, one in built_in.items()),
    )
    in_a_log = {
        "The request, where it is not bare": entries.ENVELOPE_KEYS,
        "The API, where the request's shape does not tell": entries.ENDPOINT_KEYS,
        "The start": entries.START_KEYS,
        "The end, or the duration": (*entries.END_KEYS, *entries.DURATIONS),
    }
    yield table(("In a log's entry", "Keys"), ((what, codes(names)) for what, names in in_a_log.items()))


def results() -> Iterator[str]:
    said = comments(Figures)
    yield "## Figures"
    yield (
        "Each config in `--json` has these. An `Interval` is `value`, `low` and `high`, at 95%; "
        "`Percentiles` are `p50` and `p90`. Reasoning and tool calls count as output."
    )
    yield table(
        ("Key", "Type", "Meaning"),
        ((f"`{one.name}`", f"`{type_name(one.type)}`", said.get(one.name, "")) for one in fields(Figures)),
    )
    yield "## Outcomes"
    yield table(("Outcome of a trial", "Meaning"), ((f"`{it}`", comments(Outcome).get(it.name, "")) for it in Outcome))


def python_api() -> Iterator[str]:
    def call(function: Any) -> str:
        parameters = inspect.signature(function).parameters.values()
        return ", ".join(one.name + ("" if one.default is one.empty else "=…") for one in parameters)

    functions = [it for name in api.__all__ if inspect.isfunction(it := getattr(api, name))]
    yield "## Python"
    yield "`from tuner import api`. An argument with `=…` may be left out."
    yield table(("Function", "Does"), ((f"`{it.__name__}({call(it)})`", plain(it.__doc__)) for it in functions))


def routes() -> Iterator[str]:
    yield "## HTTP API"
    yield table(
        ("Request", "Query", "Answer"),
        (
            (
                f"`{min(route.methods)} {route.path_format}`",
                codes(one.name for one in route.dependant.query_params),
                route.description,
            )
            for route in api_routes(Mock(), Mock()).routes
        ),
    )
    yield table(
        ("Key of a new job", "Meaning"), ((f"`{key}`", it.description) for key, it in Order.model_fields.items())
    )


def engines() -> Iterator[str]:
    yield "## Dialects"
    yield table(
        ("Dialect", "Builds", "Speculation"),
        ((f"`{name}`", one.title, codes(one.types)) for name, one in dialects().items()),
    )
    yield "## Engine files"
    yield keys("Key of the file", Dialect)
    yield keys("Key of a type, under `speculation`", SpeculationType)
    yield keys("Key of a knob, under `knobs`", Knob)


def limits() -> Iterator[str]:
    mib, body, patience = 2**20, BodyLimits(), cluster.Patience()
    found = {
        "MiB of a workload, as a file or a folder": files.MAX_FILE_MIB,
        "MiB of a text file in such a folder; a larger one is skipped": sources.MAX_TEXT_FILE_MIB,
        "MiB of any YAML, with each alias counted as all that it stands for": yaml_limits.MAX_YAML_MIB,
        "Levels of nesting in YAML": yaml_limits.MAX_YAML_DEPTH,
        "MiB of a GGUF header": gguf_header._MAX_HEADER_BYTES // mib,
        "Keys, or tensors, in a GGUF header": gguf_header._MAX_ENTRIES,
        "Layers of a model": gguf._MAX_LAYERS,
        "Values of one knob": space_file.MAX_VALUES,
        "Users": MAX_USERS,
        "MiB of one launch in a recording": recording.MAX_LINE_BYTES // mib,
        "MiB of each file of a deployment": deployment_files.MAX_DEPLOYMENT_FILE_MIB,
        "Characters of a value or a command, with its variables filled in": words.MAX_VALUE_CHARS,
        "Commands in a script": words.MAX_COMMANDS,
        "Variables in a script": scope.MAX_VARIABLES,
        "Depth of a script's functions, wrappers and shells": script.MAX_CALL_DEPTH,
        "Depth of `extends` in Compose": compose.MAX_EXTENDS,
        "Seconds for `helm template`; then exit code 1": chart.RENDER_TIMEOUT_S,
        "Edits that `apply` tries for one step; then exit code 3": editor.MAX_TRIES,
        "MiB of a streamed reply; then the trial is `bad-output`": body.stream_mib,
        "Tokens of a reply; then the trial is `bad-output`": wire.MAX_OUTPUT_TOKENS,
        "MiB of any other reply; then the trial is `bad-output`": body.body_mib,
        "MiB of an error's body; then the trial is `bad-output`": body.error_mib,
        "Seconds for a server to load its model; then the trial is `hang`": live_testbed.LOAD_TIMEOUT_S,
        "Seconds for a pod to be scheduled and to find its image; then exit code 1": patience.obstacle_s,
        "Seconds for a pod's volumes to mount; then exit code 1": patience.warning_s,
        "Seconds for a pod to start; then exit code 1": pod.START_S,
        "Seconds of silence from the Kubernetes API; then exit code 1": patience.outage_s,
        "Seconds without a heartbeat; then another machine's study removes the pod": orphans.ABANDONED_S,
        "Trials in a report's sections on the search; beyond that, evenly spaced ones": effects.MAX_TRIALS,
        "Bytes of a request to the service; then status 413": access.MAX_BODY_BYTES,
        "Open jobs; then status 429": jobs.MAX_OPEN_JOBS,
    }
    yield "## Limits"
    yield "Input past a limit is refused with exit code 2, unless the row says otherwise."
    yield table(("What", "At most"), ((what, f"{most:,}") for what, most in found.items()))


def keys(title: str, model: type[BaseModel]) -> str:
    said = comments(model)
    return table(
        (title, "Values", "Default", "Meaning"),
        (
            (f"`{name}`", codes(choices(field.annotation)), default_of(field), said.get(name, ""))
            for name, field in model.model_fields.items()
        ),
    )


def comments(cls: type) -> dict[str, str]:
    """Each field's comment, as a sentence."""
    source = inspect.getsource(cls)
    lines, found = source.splitlines(), {}
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and (text := lines[node.end_lineno - 1].partition("  # ")[2]):
            found[re.match(r"\s*(\w+)", lines[node.lineno - 1])[1]] = f"{text[0].upper()}{text[1:]}."
    return found


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [one for inner in get_args(annotation) for one in choices(inner)]


def default_of(field: Any) -> str:
    shown = isinstance(field.default, int | float | str) and field.default != ""
    return f"`{str(field.default).lower()}`" if shown else ""


def type_name(annotation: Any) -> str:
    return " or ".join(one.__name__ for one in get_args(annotation) or [annotation]).replace("NoneType", "null")


def plain(text: str | None) -> str:
    return (text or "").replace("<", "&lt;").replace("$", r"\$")


def codes(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join(f"| {' | '.join(' '.join(str(it).split()).replace('|', BAR) for it in line)} |" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
