"""A model's dimensions: all that planning needs, and short enough for a preset to carry."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Annotated, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from tuner.core.documents import Document

T = TypeVar("T")
Pattern = Annotated[tuple[T, ...], Field(min_length=1)]
"""One value for each layer, repeated if it is shorter than the model: [0, 0, 0, 1024] is every fourth layer."""


class ModelShape(Document):
    name: str
    architecture: str
    fingerprint: str = ""  # of the file's header; empty where the shape was not read from a file
    weights_digest: str = ""  # of a sample of them; empty where the file is not on this machine
    file_bytes: NonNegativeInt
    layers: NonNegativeInt  # without the MTP head
    trained_context: NonNegativeInt
    vocabulary: NonNegativeInt
    width: NonNegativeInt
    heads: NonNegativeInt
    head_size: NonNegativeInt
    ffn_width: NonNegativeInt  # that one token passes through, so over its active experts

    weights_mib: NonNegativeFloat  # every tensor
    embedding_mib: NonNegativeFloat = 0  # lookup tables, which stay on the host
    output_mib: NonNegativeFloat = 0
    tied_output_mib: NonNegativeFloat = 0  # the embedding, where it doubles as the output: a GPU gets a copy
    layer_mib: Pattern[NonNegativeFloat] = (0,)
    ffn_mib: Pattern[NonNegativeFloat] = (0,)  # the dense feed-forward part of layer_mib
    experts_mib: Pattern[NonNegativeFloat] = (0,)  # the routed experts' part of layer_mib

    key_width: Pattern[NonNegativeInt] = (0,)  # cached values a token
    value_width: Pattern[NonNegativeInt] = (0,)
    sliding: Pattern[bool] = (False,)
    window: NonNegativeInt = 0
    state_mib: Pattern[NonNegativeFloat] = (0,)  # recurrent state of one sequence

    mtp_layers: NonNegativeInt = 0
    mtp_mib: NonNegativeFloat = 0
    dflash_block_size: int | None = None
    target_layers: NonNegativeInt = 1  # of its target, whose hidden states a drafter reads
    tensor_stems: tuple[str, ...] = ()  # the first words of the tensors outside its layers, which tell drafters apart

    @property
    def has_mtp_head(self) -> bool:
        return self.mtp_layers > 0

    @property
    def is_recurrent(self) -> bool:
        return any(self.state_mib)

    @property
    def is_moe(self) -> bool:
        return any(self.experts_mib)

    def per_layer(self, pattern: Sequence[T]) -> list[T]:
        return list(islice(cycle(pattern), self.layers))


def other_weights(before: str | None, now: str | None) -> bool:
    """By two files' digests. One that was not taken shows no change."""
    return bool(before and now and before != now)


def shortest_pattern(values: Sequence[T]) -> tuple[T, ...]:
    """The inverse of `per_layer`."""
    periods = range(1, len(values) + 1)
    return next(tuple(values[:period]) for period in periods if values[period:] == values[:-period])
