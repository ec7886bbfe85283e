"""One build of the server: its dialect, narrowed to the flags and values that it really has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.describe.command import Command
from tuner.describe.dialect import Dialect, Effect, Knob, dialects, server_facts
from tuner.describe.flags import Flag, FlagTable, known_flags
from tuner.describe.help_text import parse_help
from tuner.describe.shape import ModelShape
from tuner.describe.speculation import SpeculationType


@dataclass(frozen=True)
class Engine:
    dialect: Dialect
    table: FlagTable
    probed: bool  # false where the table is only what the dialect's file leads us to expect

    @classmethod
    def from_help(cls, help_text: str, dialect: Dialect | None = None) -> "Engine | None":
        """None where the text is not a llama-server's."""
        table = parse_help(help_text)
        words = {word for option in table.options for word in (*option.spellings, *option.choices)}
        matching = (one for one in dialects().values() if words >= set(one.detect.words))
        dialect = next((one for one in matching if not dialect or one.succeeds == dialect.name), dialect)
        return cls(dialect, table, probed=True) if dialect and words >= {"--port", "--ctx-size"} else None

    @classmethod
    def assumed(cls, dialect: Dialect) -> "Engine":
        foreign = {flag for other in dialects().values() for flag in (*speculation_flags(other), *other.adds)}
        foreign -= {*speculation_flags(dialect), *dialect.aliases, *dialect.adds}
        foreign |= set(dialect.lacks)
        options = [
            replace(option, spellings=tuple(_spellings(option.spellings, option.name, dialect)))
            for option in known_flags().options
            if option.name not in foreign
        ]
        return cls(dialect, FlagTable(options), probed=False)

    @classmethod
    def guessed(cls, argv: Sequence[str]) -> "Engine":
        """For an engine that cannot be probed: the dialect with the most of these flags and values.

        Of equals, today's upstream goes first, and then the plainest.
        """

        def fit(engine: Engine) -> tuple[int, int, bool, int]:
            command = engine.split(argv)
            types = {speculation.type for speculation in engine.dialect.types.values()}
            score = sum(engine.table.find(flag.spelling) is not None for flag in command.flags)
            score += sum(name in types for listed in command.all_values("--spec-type") for name in listed.split(","))
            score += sum(command.value(flag) in engine.kv_types for flag in ("--cache-type-k", "--cache-type-v"))
            dialect, rank = engine.dialect, engine.dialect.detect.rank
            return score, rank if dialect.succeeds else 0, dialect.extends is None and dialect.chains, -rank

        return max(map(cls.assumed, dialects().values()), key=fit)

    def split(self, argv: Sequence[str]) -> Command:
        """Flags get the same long name in every dialect, whether or not this build has them."""
        return Command(tuple(replace(flag, name=self.long_name(flag.spelling)) for flag in self._any_flag.split(argv)))

    @cached_property
    def _any_flag(self) -> FlagTable:
        return self.table.with_fallback(known_flags())

    def switch(self, name: str) -> tuple[str, str | None] | None:
        """A flag without a value, and the flag that undoes it. None for a flag that takes a value."""
        option = self._any_flag.find(name)
        return (name, option.opposite and self.long_name(option.opposite)) if option and not option.arity else None

    def spelling(self, name: str) -> str | None:
        """How to write a flag for this build; None if it lacks it."""
        known = known_flags().find(name)
        others = sorted(known.spellings, key=len, reverse=True) if known else []
        return next((word for word in (self.dialect.spellings.get(name, name), *others) if self.table.find(word)), None)

    def flag(self, name: str, *values: object) -> Flag:
        return Flag(name, self.spelling(name) or name, tuple(map(str, values)))

    def default(self, name: str) -> str | None:
        option = self.table.find(self.spelling(name) or name)
        return (option and option.default) or (server_facts().defaults | self.dialect.defaults).get(name)

    def choices(self, name: str) -> tuple[str, ...]:
        option = self.table.find(name)
        return option.choices if option else ()

    @cached_property
    def speculation(self) -> dict[str, SpeculationType]:
        """The types that this build has. One whose family is not known has no model, and is left out."""
        listed = self.choices("--spec-type")
        return {
            name: one.model_copy(update={"knobs": self._had(one.knobs)})
            for name, one in self.dialect.types.items()
            if one.family and (not self.probed or one.type is None or one.type in listed)
        }

    def types_for(self, drafter: ModelShape) -> list[str]:
        """The types that can draft with this file, the most particular first."""
        files = {name: one.drafter for name, one in self.speculation.items() if one.drafter}
        found = [name for name, file in files.items() if file.matches(drafter)]
        if not is_plain_model(drafter, self.dialect):
            found = [name for name in found if files[name].marks]
        found.sort(key=lambda name: -files[name].marks)
        driven = {self.speculation[name].variant_of for name in found}
        return [name for name in found if name not in driven]

    @cached_property
    def speculation_knobs(self) -> frozenset[str]:
        """The knobs that belong to types of speculation, without `speculation` itself."""
        return frozenset(knob for one in self.dialect.types.values() for knob in one.knobs)

    @cached_property
    def plain_flags(self) -> dict[str, str]:
        """The knobs that are one flag under any speculation, where this build has the flag."""
        return self._had({name: knob.flag for name, knob in self.dialect.all_knobs.items() if knob.flag})

    def knob(self, name: str) -> Knob:
        """A flag that a space searches is a knob too. Unless a named knob has that flag, it may affect anything."""
        knobs = self.dialect.all_knobs
        if name in knobs:
            return knobs[name]
        flag = self.long_name(name)
        same = self.knob_of(flag)
        anything: tuple[Effect, ...] = (
            ("drafts", "memory") if flag.startswith("--spec-") else ("decode", "prefill", "memory")
        )
        affects = knobs[same].affects if same else anything
        return Knob(flag=flag, type="switch" if self.switch(flag) else "text", affects=affects, always_written=False)

    def knob_of(self, flag: str) -> str | None:
        pairs = (*self.plain_flags.items(), *(pair for one in self.speculation.values() for pair in one.knobs.items()))
        return next((knob for knob, name in pairs if name == flag), None)

    def long_name(self, spelling: str) -> str:
        option = known_flags().find(spelling) or self.table.find(spelling)
        name = option.name if option else spelling
        return self.dialect.aliases.get(name, name)

    @property
    def kv_types(self) -> tuple[str, ...]:
        return self.choices("--cache-type-k") or self.dialect.kv_types

    def kv_bits(self, kv_type: str) -> tuple[float, float]:
        return kv_bits(kv_type, self.dialect)

    def _had(self, flags: dict[str, str]) -> dict[str, str]:
        return {knob: flag for knob, flag in flags.items() if self.spelling(flag)}


def is_plain_model(shape: ModelShape, dialect: Dialect | None = None) -> bool:
    """Whether it writes text by itself, unlike a drafter that reads another model's states or a head alone."""
    types = (one for known in (*dialects().values(), dialect) if known for one in known.types.values())
    is_head = shape.has_mtp_head and not all(shape.layer_mib)
    return not is_head and not any(one.drafter and shape.architecture in one.drafter.architectures for one in types)


def kv_bits(kv_type: str, dialect: Dialect | None = None) -> tuple[float, float]:
    """Bits of K and of V, for `q8_0` or `q8_0/q4_0`. A type of unknown size is taken as 8 bits."""
    bits = server_facts().kv_bits | (dialect.kv_bits if dialect else {})
    key, value = kv_pair(kv_type)
    return bits.get(key, 8), bits.get(value, 8)


def kv_pair(kv_type: str) -> tuple[str, str]:
    key, _, value = kv_type.partition("/")
    return key, value or key


def speculation_flags(dialect: Dialect) -> set[str]:
    """Every flag that carries a speculation knob in this dialect, with the opposites of switches."""
    names = {flag for one in dialect.types.values() for flag in (*one.knobs.values(), *one.mirrors.values())}
    options = filter(None, map(known_flags().find, names))
    return names | {option.opposite for option in options if option.opposite}


def _spellings(spellings: Sequence[str], name: str, dialect: Dialect) -> list[str]:
    """A dialect that spells a flag in its own way is older than the flag's long name."""
    return [word for word in spellings if word != name or name not in dialect.spellings]
