"""What a running study tells whoever watches it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.core.records import Knobs
from tuner.describe.dialect import shared_knobs
from tuner.describe.flag_values import typed


@dataclass(frozen=True)
class Progress:
    stage: str  # start, search, confirm or prove
    message: str
    trials: int = 0
    best: str = ""  # the best config so far, in words
    left_s: float | None = None


Watcher = Callable[[Progress], None]
Consent = Callable[[Sequence[str]], bool]
"""Shown what would be downloaded, says whether to go on."""


def label(knobs: Knobs, reference: Knobs) -> str:
    """A config in a few words: its speculation, and whatever else differs from the reference."""
    words = ["no speculation" if knobs["speculation"] == "none" else str(knobs["speculation"])]
    for name, value in knobs.items():
        knob = shared_knobs().get(name)
        shown = ("on" if value else "off") if isinstance(value, bool) else value
        is_of_speculation = knob and knob.calibrate
        is_said = typed(knob.quiet) != value if knob and is_of_speculation else value != reference.get(name)
        if name != "speculation" and is_said:
            words.append(knob.words.format(shown) if knob and knob.words else f"{name} {shown}")
    return ", ".join(words)
