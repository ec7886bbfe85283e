"""One flag as a value: a number, a word, or on or off for a switch."""

import re
from collections.abc import Mapping

from tuner.core.records import Value
from tuner.describe.command import Command
from tuner.describe.engine import Engine
from tuner.describe.flags import TRUE_WORDS

UNSET = "unset"  # the value of a searched flag that is not in the command and has no known default


def given_value(engine: Engine, command: Command, name: str, *, is_text: bool) -> Value | None:
    if switch := engine.switch(name):
        last = command.last(*filter(None, switch))
        return None if last is None else last.name == name
    return typed(command.value(name)) if is_text else command.number(name)


def default_value(engine: Engine, name: str) -> Value | None:
    default = engine.default(name)
    switch = engine.switch(name)
    if switch and switch[1] and default is None:  # --help gives a pair's default only for the one that is on
        return (other := engine.default(switch[1])) and other not in TRUE_WORDS
    return default in TRUE_WORDS if switch else typed(default)


def value_in_effect(engine: Engine, command: Command, spelling: str) -> Value:
    name = engine.long_name(spelling)
    value = given_value(engine, command, name, is_text=True)
    default = default_value(engine, name)
    if isinstance(default, str) and default not in engine.choices(name):
        default = None  # such as "same as --threads"
    return next((one for one in (value, default) if one is not None), UNSET)


def with_value(engine: Engine, command: Command, name: str, value: Value) -> Command:
    switch = engine.switch(name)
    if value == UNSET:
        return command.without(set(filter(None, switch or (name,))))
    if not switch:
        return command.with_flag(engine.flag(name, value))
    on, off = switch if value else switch[::-1]
    command = command.without({off} if off else ())
    return command.with_flag(engine.flag(on)) if on else command


def restated(before: Mapping[str, Value], after: Mapping[str, Value], defaults: Mapping[str, Value]) -> set[str]:
    """The flags to which `after` gives the value that they had, as written or by default."""
    had = {**defaults, **before}
    return {name for name, value in after.items() if name in had and typed(str(value)) == typed(str(had[name]))}


def typed(text: str | None) -> Value | None:
    """A flag's value as a number where it is one, so that 0.50 and 0.5 are the same."""
    if text is None or not re.fullmatch(r"-?(\d+|\d*\.\d+)", text):
        return text
    return float(text) if "." in text else int(text)
