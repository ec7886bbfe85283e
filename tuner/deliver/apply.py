"""Puts a config into a deployment: which flags to set there, the edit that sets them, and what to know about it."""

import difflib
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tuner.core.errors import BadInput, did_you_mean, suggest
from tuner.deployments.chart_version import bumped
from tuner.deployments.deployment import Deployment, Flags, differing, in_effect
from tuner.deployments.editor import Draft, set_flags
from tuner.deployments.files import lines, shown_path
from tuner.deployments.ini import option_of
from tuner.deployments.mentions import YAML_SUFFIXES
from tuner.deployments.pasted import read_command
from tuner.deployments.secrets import masked, masked_value
from tuner.deployments.source import Source
from tuner.deployments.yaml_text import dig, mapping
from tuner.describe.command import Command
from tuner.describe.dialect import dialects, server_facts
from tuner.describe.engine import Engine, speculation_flags
from tuner.describe.flags import Flag, known_flags
from tuner.describe.knobs import KV_FLAGS, Baseline
from tuner.describe.translate import changes, translate


@dataclass(frozen=True)
class Target:
    """All the flags that the deployment should end up with."""

    command: Command
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Change:
    """An edit that exists in memory. It is proved if nothing is left to do by hand."""

    draft: Draft
    by_hand: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def summary(self) -> list[str]:
        return list(differences(self.draft.source.server.flags, self.draft.server.flags))

    @property
    def diff(self) -> str:
        files, servers = self.draft.files, (*self.draft.source.servers.values(), self.draft.server)
        shown = []
        for path, new in files.edits.items():
            old = files.original(path)
            hidden = {
                line: safe
                for text in (old, new)
                for line, safe in zip(lines(text), lines(masked(text, *servers)), strict=True)
                if line != safe
            }
            # Only in YAML does a value stand apart from its flag. Among variables, a neighbour may be anyone's secret.
            context = int(path.suffix in YAML_SUFFIXES and not re.search(r"kind\W+Secret\b", old))
            for line in difflib.unified_diff(lines(old), lines(new), shown_path(path), shown_path(path), n=context):
                shown.append(line[0] + hidden.get(line[1:], line[1:]).removesuffix("\n"))
        return "\n".join(shown)

    def write(self) -> None:
        self.draft.files.write()


def read_flags(text: str) -> tuple[str, ...]:
    """The words of --flags, which may be a whole pasted command."""
    if not text.strip():
        raise BadInput("--flags is empty.", 'Give flags, as in: --flags "--ubatch-size 128"')
    return read_command(text).argv


def with_flags(server: Deployment, words: Sequence[str], engine: Engine, remove: Sequence[str] = ()) -> Target:
    """Set just these flags, and take away those named in `remove`."""
    own, given = engine.split(server.argv), engine.split(words)
    for word in remove:
        option = option_of(word, known_flags())
        if not option and word not in server.flags:
            raise BadInput(f"There is no flag {word} to remove.", suggest(word, server.flags))
        name = option.name if option else word
        own = own.without({engine.dialect.aliases.get(name, name)})
    Baseline(engine, given, layers=0, on_cpu=True).read(given)  # refuses a number that the server would misread
    notes = [] if engine.probed else [note for flag in given.flags for note in _doubts(flag, own, engine)]
    types = [word for listed in merged(own, given).all_values("--spec-type") for word in listed.split(",")]
    renamed = Command(tuple(new for flag in given.flags for new in _for_same_knob(flag, types, engine)))
    # Translation spells out the defaults of a type that it renames, which would undo the deployment's own values.
    command = translate(renamed, engine).without(_speculation_flags() - {flag.name for flag in renamed.flags})
    if command != given:
        notes.append(f"Put into this engine's words: {', '.join(changes(given, command))}.")
    return Target(merged(own.without({"--spec-type"}) if given.last("--spec-type") else own, command), tuple(notes))


def plan_change(source: Source, target: Target, engine: Engine, *, bump: bool = False) -> Change:
    wanted, notes = known_flags().split(target.command.argv), list(target.notes)
    draft = set_flags(source, wanted, engine.table)
    # A flag that other servers share cannot be taken away for one of them, but it can be set back to its default.
    stuck = [name for name in draft.server.flags if name not in in_effect(wanted)]
    if defaults := [engine.flag(name, value) for name in stuck if (value := engine.default(name))]:
        wanted += known_flags().split(Command(tuple(defaults)).argv)
        draft = set_flags(source, wanted, engine.table)
        notes.append(
            f"Set to the default, for want of a way to remove it: {shlex.join(Command(tuple(defaults)).argv)}."
        )
    goal = in_effect(wanted)
    if draft.server.flags != goal:
        by_hand = [*differences(source.server.flags, goal)]
        obstacles = differing(draft.server.flags, goal)
        reason = "is not in these files, or has other users" if source.path else "is fixed when a container is created"
        return Change(draft, tuple(by_hand), (*notes, f"What sets {', '.join(obstacles)} {reason}."))
    if bump and draft.files.edits:
        draft, version = bumped(draft)
        notes.append(f"The chart's version becomes {version}.")
    if draft.files.edits:
        notes += _restart_notes(source.server, draft.server)
    return Change(draft, (), tuple(notes))


def _speculation_flags() -> set[str]:
    switches = {"--spec-type", *server_facts().presets}
    return switches.union(*map(speculation_flags, dialects().values()))


def merged(own: Command, new: Command) -> Command:
    """A flag that is already there keeps its spelling."""
    respelled = (replace(flag, spelling=(own.last(flag.name) or flag).spelling) for flag in new.flags)
    return Command((*own.without({flag.name for flag in new.flags}).flags, *respelled))


def _for_same_knob(flag: Flag, types: Sequence[str], engine: Engine) -> list[Flag]:
    """What this engine calls another dialect's speculation flag, which can depend on the type of speculation."""
    if engine.spelling(flag.name) or flag.name not in _speculation_flags():
        return [flag]
    meanings = {
        (one.type, own.knobs[knob])
        for dialect in dialects().values()
        for name, one in dialect.types.items()
        for knob, spelled in one.knobs.items()
        if spelled == flag.name and (own := engine.speculation.get(name)) and knob in own.knobs
    }
    names = {name for kind, name in meanings if kind in types} or {
        name for kind, name in meanings if "ngram" not in str(kind)
    }
    if not names:
        raise BadInput(
            f"This engine ({engine.dialect.name}) has nothing for {flag.spelling} to set.",
            "Give its --spec-type too, or name another engine with --engine, --binary or --image.",
        )
    return [engine.flag(name, *flag.values) for name in sorted(names)]


def _doubts(flag: Flag, own: Command, engine: Engine) -> Iterator[str]:
    """With no --help to ask, a name that no dialect has is a slip or a fork's own flag."""
    if not known_flags().find(flag.spelling) and not own.last(flag.name):
        if hint := did_you_mean(flag.spelling, [option.name for option in known_flags().options]):
            raise BadInput(f"No known engine has {flag.spelling}.", f"{hint}If yours does, give --binary or --image.")
        yield f"No known engine has {flag.spelling}; it is written as given."
    if flag.name in KV_FLAGS and not any(flag.values[0] in one.kv_types for one in dialects().values()):
        raise BadInput(f"No known engine has the cache type '{flag.values[0]}'.", f"Use: {', '.join(engine.kv_types)}.")


def differences(old: Flags, new: Flags) -> Iterator[str]:
    def shown(name: str, value: str | bool | None) -> str:
        return masked_value(name, value) if isinstance(value, str) else "set" if value else "not set"

    for name in differing(old, new):
        yield f"{name}: {shown(name, old.get(name))} -> {shown(name, new.get(name))}"


def _restart_notes(before: Deployment, after: Deployment) -> list[str]:
    if not after.workload:
        return [
            "A running server keeps its old flags until it is started anew"
            + " (a container: recreated)" * bool(after.image)
            + "."
        ]
    kind, name = str(after.workload.get("kind")).lower(), dig(after.workload, "metadata", "name")
    if (
        kind not in ("deployment", "statefulset", "daemonset")
        or dig(after.workload, "spec", "updateStrategy", "type") == "OnDelete"
    ):
        return [f"The pod will not restart by itself: delete it once the new {kind} is applied."]
    reloads = any("reloader.stakater.com" in key for key in mapping(after.workload, "metadata", "annotations"))
    if reloads or dig(before.workload, "spec", "template") != dig(after.workload, "spec", "template"):
        return []
    return [
        "The pod will not restart by itself, since the edit leaves its template as it was. "
        f"After deploying, run: kubectl rollout restart {kind}/{name}"
    ]
