"""The speculation that a config's knobs amount to on an engine, without the knobs that have no effect on it."""

from dataclasses import dataclass, replace

from tuner.core.records import Knobs, Value
from tuner.describe.engine import Engine
from tuner.describe.flag_values import typed
from tuner.describe.speculation import Family, Lookup, SpeculationType, chain

_LONGEST_DRAFT = 1024  # that any type of llama.cpp makes


@dataclass(frozen=True)
class Ngram:
    """A drafter whose guesses follow from the text alone."""

    kind: str
    lookup: Lookup
    size: int
    draft_max: int
    draft_min: int = 0
    min_hits: int = 1


@dataclass(frozen=True)
class Drafter:
    """A drafter whose guesses are known only from watching it."""

    kind: str
    family: Family
    draft_max: int
    draft_min: int = 0
    only_as_seen: bool = False  # a launch of it says nothing about another depth
    stops_early: bool = False  # at a token that it does not trust
    is_whole_model: bool = False  # which reads the text alone, and not the target's hidden states
    settings: tuple[tuple[str, Value], ...] = ()  # they change its guesses in ways that are not modelled

    @property
    def can_be_pinned(self) -> bool:
        """Whether its rounds follow from the text. They do not where drafts are sampled, or depth adapts to timings."""
        return not self.only_as_seen and "probabilistic" not in dict(self.settings).values()

    def steps(self, drafted: int) -> int:
        """A draft that stops short has also computed the token that it did not trust.

        A block is computed whole. So is a draft that the end of a reply cuts short.
        """
        if self.family == "lookup":
            return 1
        is_whole = not self.only_as_seen and (self.family == "block" or not self.stops_early)
        return self.draft_max if is_whole else min(drafted + 1, self.draft_max)


@dataclass(frozen=True)
class Rollback:
    """What a partly rejected draft costs a model with recurrent state, which cannot be cut back to a prefix."""

    free_tokens: int = 0  # the engine keeps the states of drafts up to this long
    counts_correction: bool = False  # among the accepted tokens, after a second pass

    def needs_second_pass(self, drafted: int, right: int) -> bool:
        return right < drafted and drafted > self.free_tokens


@dataclass(frozen=True)
class Speculation:
    """In a chain the n-gram drafter goes first, and the other drafts where it finds nothing."""

    ngram: Ngram | None = None
    drafter: Drafter | None = None
    rollback: Rollback = Rollback()

    @property
    def can_be_counted(self) -> bool:
        """A chain runs for real, and a table that outlives the request would learn from all of the counted text."""
        return not (self.drafter and self.ngram and self.ngram.lookup.rule == "mod")


def speculation_of(knobs: Knobs, engine: Engine, architecture: str | None = None) -> Speculation:
    """A type or a chain that has no model here is one drafter, known only as it was seen.

    `architecture` is the target's. Without it, a hybrid is taken to be one that the engine can roll back.
    """
    names = chain(knobs.get("speculation", "none"))
    if not names:
        return Speculation()
    types = {name: engine.speculation[name] for name in names if name in engine.speculation}
    flags = {knob: flag for one in types.values() for knob, flag in one.knobs.items()}
    given = {knob: knobs[knob] if knob in knobs else typed(engine.default(flag)) for knob, flag in flags.items()}
    values = {knob: value for knob, value in given.items() if value is not None}
    searched = {name: it for name, it in knobs.items() if name[0] == "-" and "drafts" in engine.knob(name).affects}
    is_free = rolls_back(names, engine, architecture)
    rollback = Rollback(int(values.get("draft_max", 0)) * is_free, engine.dialect.counts_correction)

    ngrams = [ngram for name, one in types.items() if (ngram := _ngram(name, one, values))]
    drafters = [drafter for name, one in types.items() if (drafter := _drafter(name, one, values, searched))]
    file = f" {knobs['drafter']}" if "drafter" in knobs else ""  # what one file drafts says nothing of another
    drafters = [replace(one, kind=one.kind + file) for one in drafters]
    if max(len(ngrams), len(drafters)) == 1 and len(ngrams) + len(drafters) == len(names):
        return Speculation(next(iter(ngrams), None), next(iter(drafters), None), rollback)
    family: Family = next((one.family for one in types.values() if one.family and one.drafter), "lookup")
    settings = tuple(sorted((values | searched).items()))
    watched = Drafter("+".join(names) + file, family, _LONGEST_DRAFT, only_as_seen=True, settings=settings)
    return Speculation(None, watched, rollback)


def rolls_back(names: list[str], engine: Engine, architecture: str | None) -> bool:
    """Whether the engine takes back a partly rejected draft of these types' drafter without a second pass."""
    dialect = engine.dialect
    able = dialect.rollback_architectures
    if (architecture and able and architecture not in able) or (len(names) > 1 and not dialect.rolls_back_in_chains):
        return False
    return any(engine.speculation[name].rolls_back for name in names if name in engine.speculation)


def _ngram(name: str, one: SpeculationType, values: Knobs) -> Ngram | None:
    own = {knob: values[knob] for knob in one.knobs if knob in values}
    size, draft_max = int(own.get("ngram_size", 0)), int(own.get("ngram_draft_max", 0))
    if not one.ngram or min(size, draft_max) < 1:
        return None
    return Ngram(
        name, one.ngram, size, draft_max, int(own.get("ngram_draft_min", 0)), int(own.get("ngram_min_hits", 1))
    )


def _drafter(name: str, one: SpeculationType, values: Knobs, searched: Knobs) -> Drafter | None:
    own = {knob: values[knob] for knob in one.knobs if knob in values}
    draft_max, draft_min = int(own.pop("draft_max", 0)), int(own.pop("draft_min", 0))
    if one.ngram or not one.family or draft_max < 1:
        return None
    return Drafter(
        name,
        one.family,
        draft_max,
        max(draft_min, 1),
        only_as_seen=bool(own.get("adaptive_depth")),
        stops_early=bool(own.get("draft_p_min")),
        is_whole_model=bool(one.drafter and not one.drafter.marks),
        settings=tuple(sorted({**own, **searched}.items())),
    )
