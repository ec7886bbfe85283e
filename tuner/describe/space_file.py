"""A search space as it is written: the values that each knob may take."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from tuner.core.documents import Document, load_document
from tuner.core.errors import BadInput, suggest
from tuner.core.paths import at_home, shipped
from tuner.core.records import Value
from tuner.core.units import Tokens, parse_tokens
from tuner.describe.dialect import Dialect, Knob, dialects, shared_knobs
from tuner.describe.speculation import chain, chain_name

OWN = "own"
LARGEST = "largest"
BALANCED = "balanced"  # the shares that fill the devices alike
EACH = "each"  # stands for every device, alone
USERS = "users"  # as many slots as the load has users
MAX_VALUES = 1000
SWITCH = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(("off", "false", "no", "0"), False)
_WORDS = {
    "split": ("layer|tensor|row|each", "layer, tensor, row or each"),
    "shares": (r"balanced|free|(?=.*[1-9])\d+(/\d+)+", "balanced, free, or a share for each device such as 3/1"),
    "draft_device": ("same|each", "same or each"),
    "load_mode": (r"auto|none|mmap|mlock|mmap\+mlock|dio", "auto, none, mmap, mlock, mmap+mlock or dio"),
}

_Bound = Annotated[int, BeforeValidator(lambda given: 0 if str(given) == "0" else parse_tokens(given))]


class Choices(Document):
    values: tuple[Value, ...] = Field(default=(), max_length=MAX_VALUES)  # a bare list is short for this
    low: _Bound | None = None  # the start of a range, in place of `values`
    high: _Bound | None = None  # the end of that range
    step: Tokens = 1  # the distance between its values
    when: tuple[str, ...] = ()  # the speculation types under which it is searched; by default all that have it
    larger_than_card: bool = False  # searched only for a model that does not fit the card
    several_users: bool = False  # searched only under a load of several users
    conversations: bool = False  # searched only for a workload with conversations of several turns

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: Any) -> Any:
        fields = given if isinstance(given, dict) else {"values": given}
        lone = fields.get("values", ())
        if isinstance(lone, str) and re.search(r"[^,/+\s](?:,|\s+[^+/\s])", lone):
            raise ValueError(
                f"'{lone}' may be one value or several; list them in brackets, and write 32768 with no comma"
            )
        return fields | {"values": lone if isinstance(lone, list | tuple) else [lone]}


class SpaceFile(Document):
    description: str = ""
    exhaustive: bool = False  # it takes in every type of the engine, and what else the engine offers is named
    knobs: dict[str, Choices] = {}
    flags: dict[str, Choices] = {}  # their values are text until the engine says what each flag takes

    @property
    def choices(self) -> dict[str, Choices]:
        return self.knobs | self.flags


def shipped_spaces() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("search_spaces").glob("*.yaml"))}


def load_space(reference: str, dialect: Dialect | None = None) -> SpaceFile:
    """`dialect` is a user's own, whose knobs and types a space may name beside the shipped ones."""
    path = shipped_spaces().get(reference) or at_home(reference)
    if not path.suffix and not path.is_file():
        raise BadInput(
            f"Unknown search space '{reference}'.", f"{suggest(reference, shipped_spaces())} Or give a file."
        )
    written: Any = load_document(path, _model(dialect))
    knobs = {name: choices for name, choices in written.knobs or () if choices}
    space = SpaceFile(description=written.description, exhaustive=written.exhaustive, knobs=knobs, flags=written.flags)
    if not space.choices:
        raise BadInput(f"{path} searches nothing.", "List values under 'knobs' or 'flags'.")
    return space


def _model(dialect: Dialect | None) -> type[Document]:
    """With a field for each knob, so that a mistake is reported with its line and the nearest name."""
    known = [*dialects().values(), *([dialect] if dialect else [])]
    knobs = shared_knobs() | {name: knob for one in known for name, knob in one.all_knobs.items()}
    types = {word: name for one in known for name, it in one.types.items() for word in (name, it.type) if word}

    def checked(read: Callable[[str], Value]) -> AfterValidator:
        return AfterValidator(partial(_listed, read, types))

    fields: dict[str, Any] = {
        name: (Annotated[Choices | None, checked(partial(_value, name, knob, types))], None)
        for name, knob in knobs.items()
    }
    flags = dict[Annotated[str, AfterValidator(_flag_name)], Annotated[Choices, checked(str)]]
    named: Any = create_model("KnobChoices", __base__=Document, **fields)
    return create_model(
        "WrittenSpace",
        __base__=Document,
        description=(str, ""),
        exhaustive=(bool, False),
        knobs=(named | None, None),
        flags=(flags, {}),
    )


def _flag_name(name: str) -> str:
    if not re.fullmatch(r"--?[A-Za-z][\w.-]*", name):
        raise ValueError("write a flag as the server takes it, such as --cache-reuse")
    return name


def _listed(read: Callable[[str], Value], types: Mapping[str, str], choices: Choices | None) -> Choices:
    choices = choices or Choices()
    if (choices.low is None) != (choices.high is None):
        raise ValueError("a range needs both low and high")
    steps = range(choices.low or 0, 0 if choices.high is None else choices.high + 1, choices.step)
    if steps[MAX_VALUES:]:
        raise ValueError(f"the range has more than {MAX_VALUES} values; give it a larger step")
    values = tuple(read(str(value).strip()) for value in (*choices.values, *steps))
    if not values:
        raise ValueError("it has no values; give a list, or a low and a higher high")
    when = tuple(_speculation(speculation.lower(), types) for speculation in choices.when)
    return choices.model_copy(update={"values": values, "when": when, "low": None, "high": None, "step": 1})


def _speculation(text: str, known: Mapping[str, str]) -> str:
    types = chain("none" if SWITCH.get(text) is False else re.sub(r"\s*[,+]\s*", "+", text))
    if unknown := [name for name in types if name not in known]:
        raise ValueError(f"unknown type '{unknown[0]}'. {suggest(unknown[0], sorted(set(known.values())))}")
    return chain_name([known[name] for name in types])


def _value(name: str, knob: Knob, types: Mapping[str, str], written: str) -> Value:
    text = written.lower()
    if text == OWN or (name, text) in (("context", LARGEST), ("expert_cache", LARGEST), ("parallel", USERS)):
        return text
    if name == "speculation":
        return _speculation(text, types)
    if name == "kv_type":
        return "/".join(dict.fromkeys(re.split(r"\s*/\s*", text, maxsplit=1)))
    if name == "placement" and not re.fullmatch(r"gpu|fit|(layers|experts|ffn)(:\d+)?", text):
        raise ValueError(f"'{written}' is not own, gpu, fit, layers, experts or ffn, or one such as experts:20")
    if name in _WORDS and not re.fullmatch(_WORDS[name][0], text):
        raise ValueError(f"'{written}' is not own, {_WORDS[name][1]}")
    match knob.type:
        case "text":
            return text
        case "switch":
            if text not in SWITCH:
                raise ValueError(f"'{written}' is neither on nor off")
            return SWITCH[text]
        case "probability":
            if not re.fullmatch(r"0?\.\d+|0\.?|1(\.0*)?", text):
                raise ValueError(f"'{written}' is not a probability between 0 and 1")
            return float(text)
    number = int(text) if re.fullmatch(r"-?\d{1,9}", text) else parse_tokens(text)
    if number < knob.least or re.match(r"0\d", text):
        least = f" of at least {knob.least}" if number < knob.least else ""
        raise ValueError(f"'{written}' is not a number{least}. In a list a comma separates values: write 32768 or 32k")
    return number
