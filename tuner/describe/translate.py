"""A command written for one build, rewritten for another."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tuner.core.errors import BadInput, did_you_mean
from tuner.core.records import Value
from tuner.describe.command import Command
from tuner.describe.dialect import dialects, server_facts
from tuner.describe.engine import Engine, speculation_flags
from tuner.describe.flag_values import typed
from tuner.describe.flags import FALSE_WORDS, Flag
from tuner.describe.knobs import DRAFTER, KV_FLAGS, Baseline, chain
from tuner.describe.shape import ModelShape


class NoCounterpart(BadInput):
    """The engine lacks something that the command asks for."""


def translate(command: Command, engine: Engine, drafter: ModelShape | None = None) -> Command:
    """The same config in the engine's own words. A command that it already takes comes back unchanged."""
    foreign = {name for dialect in dialects().values() for name in speculation_flags(dialect)}
    foreign = {name for name in foreign if command.last(name) and not engine.spelling(name)}
    taken = {None, "none", *engine.choices("--spec-type"), *(one.type for one in engine.speculation.values())}
    spelled = {word for listed in command.all_values("--spec-type") for word in listed.split(",")}
    every_type = {one.type for dialect in dialects().values() for one in dialect.types.values()}
    strange = spelled - taken if engine.probed else (spelled - taken) & every_type
    if foreign or strange or (len(spelled - {"none"}) > 1 and not engine.dialect.chains):
        command = _respelled_speculation(command, engine, foreign, drafter)
    for name, values in server_facts().merged.items():
        command = (
            _merged(command, name, values, engine) if engine.spelling(name) else _split(command, name, values, engine)
        )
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


def _merged(command: Command, name: str, values: Mapping[str, str | None], engine: Engine) -> Command:
    """Switches that this engine has lost become the one flag that stands for them all."""
    pairs = {pair for words in values for word in words.split() if (pair := engine.switch(word))}
    given = [flag for pair in sorted(pairs, key=str) if (flag := command.last(*filter(None, pair)))]
    if all(engine.spelling(flag.name) for flag in given):
        return command
    words, value = next(line for line in values.items() if set(line[0].split()) <= {flag.name for flag in given})
    if value is None:
        raise NoCounterpart(
            f"This engine ({engine.dialect.name}) has {name} in place of {' and '.join(words.split())}, "
            "and no value of it says both.",
            f"Write {name} with one of: {', '.join(filter(None, values.values()))}.",
        )
    command = command.without({word for pair in pairs for word in pair if word})
    return command if command.last(name) else command.with_flag(engine.flag(name, value))


def _split(command: Command, name: str, values: Mapping[str, str | None], engine: Engine) -> Command:
    words = next((words for words, value in values.items() if value and value == command.value(name)), None)
    if words is None:
        return command
    return Command((*command.without({name}).flags, *map(engine.flag, words.split())))


def _respelled_speculation(command: Command, engine: Engine, foreign: set[str], drafter: ModelShape | None) -> Command:
    """Read the knobs in the dialect that the command was written in, and write them in the engine's."""
    source = Engine.guessed(command.argv)
    written = source.split(command.argv)
    target = Baseline(engine, command, layers=0, drafter=command.value(DRAFTER), drafter_shape=drafter)
    knobs = dict(Baseline(source, written, layers=0, drafter_shape=drafter).config.knobs)
    words = {word for listed in command.all_values("--spec-type") for word in listed.split(",")} - {"none"}
    is_mixed = not words <= {one.type for one in source.speculation.values()} or not all(map(source.spelling, foreign))
    names = {one.type: name for dialect in dialects().values() for name, one in dialect.types.items()}
    types = [names.get(name, name) for name in chain(knobs["speculation"])]
    if (bare := source.dialect.bare_drafter) in set(types) - set(map(names.get, words)):
        types.remove(bare)  # no type names it, so the drafter is the other types', or else what its file is
        usable = engine.types_for(drafter) if drafter else []
        if not any(one.drafter for one in target.active("+".join(types))):
            types.append(usable[0] if usable and bare not in usable else bare)
    for name in types:
        if name not in engine.speculation and name not in engine.choices("--spec-type"):
            raise NoCounterpart(
                f"This engine ({engine.dialect.name}) has no '{name}' speculation.",
                f"Give a build that has it with --binary or --image. This one has: {', '.join(engine.speculation)}.",
            )
    if (
        sum(name not in engine.speculation or bool(engine.speculation[name].type) for name in types) > 1
        and not engine.dialect.chains
    ):
        raise NoCounterpart(
            f"This engine ({engine.dialect.name}) takes one --spec-type, and the command has {len(types)}.",
            "Keep one of them, or use a build that chains them.",
        )
    if is_mixed:  # then no one dialect's defaults are the command's
        plain = target.with_speculation(Command(), {"speculation": "+".join(types)})
        knobs = target.read(plain)
    knobs |= _given_knobs(written, types, engine, is_mixed=is_mixed)
    return target.with_speculation(command.without(foreign), knobs | {"speculation": "+".join(types) or "none"})


def _given_knobs(command: Command, types: list[str], engine: Engine, *, is_mixed: bool) -> dict[str, Value]:
    """People mix dialects in one command, so any dialect's flag for a knob counts, and the engine's own comes last.

    All types that draft with a model share their flags. An old flag that also served n-gram types is the model's.
    """
    known = [(name, one) for dialect in (*dialects().values(), engine.dialect) for name, one in dialect.types.items()]
    has_model = any(one.drafter for name, one in known if name in types)
    of_models = [pair for _, one in known if has_model and one.drafter for pair in one.knobs.items()]
    taken = {flag for _, flag in of_models} if is_mixed else set()
    of_others = [pair for name, one in known if name in types for pair in one.knobs.items() if pair[1] not in taken]
    return {knob: value for knob, flag in (*of_others, *of_models) if (value := typed(command.value(flag))) is not None}


def _respelled(flag: Flag, engine: Engine) -> Iterator[Flag]:
    spelling = flag.spelling if engine.table.find(flag.spelling) else engine.spelling(flag.name)
    if spelling:
        option = engine.table.find(spelling)
        if option and not option.arity and flag.values and engine.probed:  # as ik_llama.cpp writes a switch
            word = option.opposite if flag.values[0] in FALSE_WORDS else spelling
            yield from engine.split([word] if word else []).flags
            return
        bare_switch = option and option.arity and not flag.values
        yield replace(flag, spelling=spelling, values=("on",) if bare_switch else flag.values)
        return
    if flag.values and " ".join((flag.name, *flag.values)) in server_facts().droppable:
        return
    for group in server_facts().equivalents:
        for words in group if flag.name in group or " ".join((flag.name, *flag.values)) in group else ():
            name, *values = words.split()
            if engine.spelling(name):
                yield engine.flag(name, *(values or (flag.values if flag.name in group else ())))
                return
    if not engine.probed and not (flag.name in engine.dialect.lacks and flag.name in server_facts().droppable):
        yield flag
    elif flag.name not in server_facts().droppable:
        valid = [word for option in engine.table.options for word in option.spellings]
        nearest = did_you_mean(flag.spelling, valid)
        raise NoCounterpart(
            f"This engine ({engine.dialect.name}) has no flag {flag.spelling}.",
            f"{nearest}Remove it, or give the build it was written for with --binary or --image.",
        )
