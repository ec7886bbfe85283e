"""The flags that an engine takes, and a command line split into them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ruamel.yaml import YAML

from tuner.core.errors import BadInput
from tuner.core.paths import shipped

TRUE_WORDS = frozenset({"on", "true", "1", "enabled"})
FALSE_WORDS = frozenset({"off", "false", "0", "disabled"})


@dataclass(frozen=True)
class Option:
    """One flag under all its spellings. `--mmap` and `--no-mmap` are two options, each the other's opposite."""

    name: str  # the long name
    spellings: tuple[str, ...]
    arity: int = 0
    env: str | None = None
    opposite: str | None = None
    choices: tuple[str, ...] = ()
    default: str | None = None


@dataclass(frozen=True)
class Flag:
    """One flag on a command line."""

    name: str  # the long name, or the spelling itself where no table knows it
    spelling: str
    values: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        return (self.spelling, *self.values)


class FlagTable:
    def __init__(self, options: Iterable[Option]) -> None:
        self.options = tuple(options)
        self._by_spelling = {spelling: option for option in self.options for spelling in option.spellings}
        self._by_env = {option.env: option for option in self.options if option.env}

    def find(self, spelling: str) -> Option | None:
        """The server reads underscores in a long flag as hyphens."""
        return self._by_spelling.get(spelling.replace("_", "-") if spelling.startswith("--") else spelling)

    def with_fallback(self, other: "FlagTable") -> "FlagTable":
        return FlagTable((*other.options, *self.options))

    def split(self, argv: Sequence[str]) -> list[Flag]:
        """Also reads `--name=value` and a bare `-fa`, which only some builds take."""
        flags: list[Flag] = []
        words = list(reversed(argv))
        while words:
            word = words.pop()
            if not _is_flag(word):
                after = f" after {flags[-1].spelling}" if flags else ""
                remedy = "Quote values that hold spaces."
                if re.search(r"[\xa0\u2010-\u2015\u2018\u2019\u201c\u201d]", word):
                    remedy = "It holds a dash, a curly quote or a no-break space; type the plain character."
                raise BadInput(f"The command has a stray word{after}.", remedy)
            spelling, equals, attached = word.partition("=")
            option = self.find(spelling)
            values = [attached] if equals else []
            if option is None or set(option.choices) >= {"on", "off"}:
                if not values and words and not _is_flag(words[-1]):
                    values.append(words.pop())
            elif not option.arity and not values and words and words[-1] in TRUE_WORDS | FALSE_WORDS | {"auto"}:
                values.append(words.pop())  # ik_llama.cpp gives a value to flags that are switches elsewhere
            else:
                while len(values) < option.arity:
                    if not words or self.find(words[-1]):
                        raise BadInput(f"{spelling} in the command has no value.", "Give it one, or remove it.")
                    values.append(words.pop())
            flags.append(Flag(option.name if option else spelling, spelling, tuple(values)))
        return flags

    def from_env(self, env: Mapping[str, str]) -> list[Flag]:
        """The flags that `LLAMA_ARG_*` variables stand for. Like the server, this passes over unknown names."""
        flags = []
        for variable, value in env.items():
            option = self._by_env.get(variable)
            if option is None:
                continue
            if option.arity:
                flags.append(Flag(option.name, option.name, (value,)))
            elif name := option.name if value.lower() in TRUE_WORDS else option.opposite:
                flags.append(Flag(name, name))
        # LLAMA_ARG_NO_MMAP and its like switch a flag off by being set at all.
        for variable, option in self._by_env.items():
            if option.opposite and variable.startswith("LLAMA_ARG_") and variable.replace("_ARG_", "_ARG_NO_") in env:
                flags.append(Flag(option.opposite, option.opposite))
        return flags


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z][^=\xa0]*(?:=|$)", word))


@cache
def known_flags() -> FlagTable:
    """Every flag of every dialect, for commands whose engine is not at hand."""
    options = []
    for line in YAML(typ="safe").load(shipped("engines") / "shared" / "flags.yaml"):
        options += options_from_signature(*line.split(" | "))
    return FlagTable(options)


def options_from_signature(signature: str, env: str | None = None, default: str | None = None) -> list[Option]:
    """Read `-fa, --flash-attn [on|off|auto]` or `--mmap, --no-mmap`, as --help and flags.yaml write them."""
    found = re.match(r"((?:-[\w.-]+,\s+)*-[\w.-]+)\s*(.*)", signature)
    if not found:
        return []
    spellings, hint = re.split(r",\s+", found[1]), found[2].strip()
    if hint:
        listed = re.fullmatch(r"[\[{]?([a-z][\w-]*(?:[|,][a-z][\w-]*)+)[\]}]?", hint)
        choices = tuple(re.split("[|,]", listed[1])) if listed else ()
        arity = 2 if re.fullmatch(r"[A-Z]+ [A-Z]+", hint) else 1
        return [Option(_long_name(spellings), tuple(spellings), arity, env, None, choices, default)]
    # The spellings that switch a flag off follow the first long spelling that switches it on.
    longs = [index for index, spelling in enumerate(spellings) if spelling.startswith("--")]
    negative = next((index for index in longs if spellings[index].startswith("--no-")), None)
    if negative is None or negative == longs[0]:
        return [Option(_long_name(spellings), tuple(spellings), 0, env, default=default)]
    cut = max(index for index in longs if index < negative) + 1
    on, off = spellings[:cut], spellings[cut:]
    return [
        Option(_long_name(on), tuple(on), 0, env, _long_name(off), default=default),
        Option(_long_name(off), tuple(off), 0, None, _long_name(on)),
    ]


def _long_name(spellings: Sequence[str]) -> str:
    """--help lists the current name first where that is a `--spec-` name, and otherwise last, with a few exceptions."""
    longs = [spelling for spelling in spellings if spelling.startswith("--")] or list(spellings)
    first_wins = longs[0].startswith(("--spec-", "--no-")) or longs[0] in {"--temp", "--ctx-checkpoints", "--verbose"}
    return longs[0] if first_wins else longs[-1]
