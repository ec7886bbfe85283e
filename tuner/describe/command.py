"""A server's flags in the user's order and spelling, and small edits of them."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from tuner.core.errors import BadInput
from tuner.describe.flags import FALSE_WORDS, Flag, known_flags


@dataclass(frozen=True)
class Command:
    flags: tuple[Flag, ...] = ()

    @classmethod
    def parse(cls, argv: Sequence[str]) -> "Command":
        """By every dialect's flags, where the engine is not at hand."""
        return cls(tuple(known_flags().split(argv)))

    @property
    def argv(self) -> tuple[str, ...]:
        return tuple(word for flag in self.flags for word in flag.words)

    def last(self, *names: str) -> Flag | None:
        """Of repeated flags, the server obeys the last."""
        return next((flag for flag in reversed(self.flags) if flag.name in names), None)

    def value(self, name: str) -> str | None:
        flag = self.last(name)
        return flag.values[0] if flag and flag.values else None

    def number(self, name: str) -> int | float | None:
        text = self.value(name)
        if text is not None and not re.fullmatch(r"-?\d+|\d*\.\d+", text):
            raise BadInput(
                f"{name} is '{text}' in the command, and the server reads only its leading digits.",
                "Write a plain number, such as 131072.",
            )
        return None if text is None else float(text) if "." in text else int(text)

    def is_off(self, name: str) -> bool:
        return self.value(name) in FALSE_WORDS

    def all_values(self, name: str) -> list[str]:
        return [value for flag in self.flags if flag.name == name for value in flag.values]

    def without(self, names: Container[str]) -> "Command":
        return Command(tuple(flag for flag in self.flags if flag.name not in names))

    def with_flag(self, new: Flag) -> "Command":
        """A flag that is already there keeps its place and its spelling."""
        old = self.last(new.name)
        if old is None:
            return Command((*self.flags, new))
        place = max(index for index, flag in enumerate(self.flags) if flag is old)
        before = Command(self.flags[:place]).without({new.name})
        return Command((*before.flags, replace(old, values=new.values), *self.flags[place + 1 :]))
