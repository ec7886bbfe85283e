"""A type of speculation as an engine's file describes it, and the names of chains of them."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from tuner.core.documents import Document
from tuner.core.records import Value
from tuner.describe.shape import ModelShape

Family = Literal["sequential", "block", "lookup"]
"""Its cost model: a drafter's pass for each token, one pass for the whole draft, or no model at all."""

MemoryTerm = Literal[
    "drafter_weights",  # of the drafter's file where one is used, and its compute buffer
    "drafter_cache",  # the drafter's KV for the target's whole context, in the drafter's own cache types
    "head_cache",  # a second context for the MTP head's layers: its KV and its compute buffer
    "rollback_states",  # on a hybrid, a further recurrent state for each slot and drafted token
    "hidden_states",  # a batch of the target's, from each layer that the drafter reads
    "sampled_logits",  # a second copy of the drafter's logits, where it samples them on the device
]


class DrafterFile(Document):
    """The file that a type drafts with. One with no marks is any plain model."""

    architectures: tuple[str, ...] = ()
    tensor: str | None = None  # how the name of a tensor outside its layers begins
    mtp_head: bool = False  # a file with an MTP head will do, and the model's own head will do without a file

    @property
    def marks(self) -> int:
        return sum(map(bool, (self.architectures or self.mtp_head, self.tensor)))

    def matches(self, shape: ModelShape) -> bool:
        if self.tensor and self.tensor not in shape.tensor_stems:
            return False
        return not self.marks or shape.architecture in self.architectures or (self.mtp_head and shape.has_mtp_head)


class Lookup(Document):
    """The rule by which an n-gram type drafts, for replaying it on recorded text."""

    rule: Literal["simple", "mod", "map-k", "map-k4v"]
    reset_streak: PositiveInt = 3  # mod empties its table after this many drafts in a row
    reset_share: float = Field(default=0.5, ge=0, le=1)  # of which less than this share was accepted
    reindexes_shorter_prompt: bool = False  # a map then forgets from an n-gram and a draft before the new prompt's end


class SpeculationType(Document):
    """What a dialect leaves out is taken from the type of the same name in shared/speculation.yaml."""

    type: str | None = None  # the value of --spec-type
    family: Family | None = None  # its cost: a pass for each token, one pass for a draft, or no model
    drafter: DrafterFile | None = None  # `true` for a plain model, or its `architectures`, `tensor`, `mtp_head`
    variant_of: str | None = None  # asking for that type with this one's drafter runs this one
    memory: tuple[MemoryTerm, ...] = ()  # what it adds to the server's memory
    rolls_back: bool = False  # on a hybrid, a partly rejected draft costs no second pass
    depth: Literal["block", "block-1", "heads"] | None = None  # what the drafter's file limits a draft to
    ngram: Lookup | None = None  # the `rule` by which its drafts are replayed, and that rule's constants
    knobs: dict[str, str] = {}  # knob -> flag
    mirrors: dict[str, str] = {}  # knob -> a second flag that must carry the same value
    flags: dict[str, str] = {}  # flags without which it does not work
    cpu_flags: dict[str, str] = {}  # flags without which it does not work on a CPU
    at_most: dict[str, int] = {}  # knob -> a limit that the server applies silently
    defaults: dict[str, int] = {}  # knob -> the default that this type gives it
    needs_tensor: dict[str, str] = {}  # knob -> the drafter's tensor without which the knob must stay at its default

    @field_validator("drafter", mode="before")
    @classmethod
    def _switch(cls, given: Any) -> Any:
        word = str(given).lower()
        return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else given

    def over(self, known: "SpeculationType") -> "SpeculationType":
        """`drafter: true` says only that it takes one, and leaves the known marks."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        if known.drafter and self.drafter == DrafterFile():
            del given["drafter"]
        return known.model_copy(update=given)

    def depth_limit(self, drafter: ModelShape) -> int | None:
        """`drafter` is the file that drafts, which is the model itself for its own MTP head."""
        if self.depth == "heads":  # one head drafts to any depth, and so do layers that share the model's cache
            return drafter.mtp_layers if drafter.mtp_layers > 1 and "nextn" not in drafter.tensor_stems else None
        if self.depth and drafter.dflash_block_size:
            return drafter.dflash_block_size - (self.depth == "block-1")
        return None


def chain(speculation: Value) -> list[str]:
    """The types in `ngram-mod+mtp`; none in `none`."""
    return [name for name in str(speculation).split("+") if name != "none"]


def chain_name(types: list[str]) -> str:
    """The engine fixes the order of a chain, n-gram types first, so one chain has one name."""
    return "+".join(sorted(set(types), key=lambda name: (not name.startswith("ngram"), name))) or "none"
