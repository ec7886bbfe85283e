"""A command written for one build, rewritten for another."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.errors import BadInput, did_you_mean
from tuner.describe.command import Command
from tuner.describe.dialect import dialects, server_facts
from tuner.describe.engine import Engine, speculation_flags
from tuner.describe.flags import Flag
from tuner.describe.knobs import DRAFTER, KV_FLAGS, Baseline, chain


class NoCounterpart(BadInput):
    """The engine lacks something that the command asks for."""


def translate(command: Command, engine: Engine) -> Command:
    """The same config in the engine's own words. A command that it already takes comes back unchanged."""
    foreign = {name for dialect in dialects().values() for name in speculation_flags(dialect)}
    foreign = {name for name in foreign if command.last(name) and not engine.spelling(name)}
    taken = {None, "none", *engine.choices("--spec-type"), *(one.type for one in engine.speculation.values())}
    spelled = {word for listed in command.all_values("--spec-type") for word in listed.split(",")}
    every_type = {one.type for dialect in dialects().values() for one in dialect.types.values()}
    strange = spelled - taken if engine.probed else (spelled - taken) & every_type
    if foreign or strange or (len(spelled - {"none"}) > 1 and not engine.dialect.chains):
        command = _respelled_speculation(command, engine, foreign)
    for name in KV_FLAGS:
        kv_type = command.value(name)
        if kv_type and kv_type not in engine.kv_types and (engine.probed or kv_type in server_facts().kv_bits):
            raise NoCounterpart(
                f"This engine ({engine.dialect.name}) has no cache type '{kv_type}'.",
                f"Run the command with the fork it was written for, or use one of: {', '.join(engine.kv_types)}.",
            )
    return Command(tuple(new for flag in command.flags for new in _respelled(flag, engine)))


def changes(before: Command, after: Command) -> list[str]:
    """What was removed and what was added, a flag a line."""
    old, new = (Counter(shlex.join(flag.words) for flag in command.flags) for command in (before, after))
    return [f"- {words}" for words in old - new] + [f"+ {words}" for words in new - old]


def _respelled_speculation(command: Command, engine: Engine, foreign: set[str]) -> Command:
    """Read the knobs in the dialect that the command was written in, and write them in the engine's."""
    source = Engine.guessed(command.argv)
    written = source.split(command.argv)
    target = Baseline(engine, command, layers=0, drafter=command.value(DRAFTER))
    knobs = dict(Baseline(source, written, layers=0).config.knobs)
    names = {one.type: name for dialect in dialects().values() for name, one in dialect.types.items()}
    types = [names.get(name, name) for name in chain(knobs["speculation"])]
    for name in types:
        if name not in engine.speculation and name not in engine.choices("--spec-type"):
            raise NoCounterpart(
                f"This engine ({engine.dialect.name}) has no '{name}' speculation.",
                f"Give a build that has it with --binary or --image. This one has: {', '.join(engine.speculation)}.",
            )
    if sum(name != "draft" for name in types) > 1 and not engine.dialect.chains:
        raise NoCounterpart(
            f"This engine ({engine.dialect.name}) takes one --spec-type, and the command has {len(types)}.",
            "Keep one of them, or use a build that chains them.",
        )
    # People mix dialects in one command, so a flag that is present beats another dialect's default.
    for dialect in dialects().values():
        for name in types:
            for knob, flag in dialect.types[name].knobs.items() if name in dialect.types else ():
                if value := written.value(flag):
                    knobs[knob] = value
    return target.with_speculation(command.without(foreign), knobs | {"speculation": "+".join(types) or "none"})


def _respelled(flag: Flag, engine: Engine) -> Iterator[Flag]:
    spelling = flag.spelling if engine.table.find(flag.spelling) else engine.spelling(flag.name)
    if spelling:
        option = engine.table.find(spelling)
        bare_switch = option and option.arity and not flag.values
        yield replace(flag, spelling=spelling, values=("on",) if bare_switch else flag.values)
        return
    for group in server_facts().equivalents:
        for words in group if flag.name in group or " ".join((flag.name, *flag.values)) in group else ():
            name, *values = words.split()
            if engine.spelling(name):
                yield engine.flag(name, *(values or (flag.values if flag.name in group else ())))
                return
    if not engine.probed:
        yield flag
    elif flag.name not in server_facts().droppable:
        valid = [word for option in engine.table.options for word in option.spellings]
        nearest = did_you_mean(flag.spelling, valid)
        raise NoCounterpart(
            f"This engine ({engine.dialect.name}) has no flag {flag.spelling}.",
            f"{nearest}Remove it, or give the build it was written for with --binary or --image.",
        )
