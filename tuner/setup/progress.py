"""What a running study tells whoever watches it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.core.records import Knobs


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

_SHORT = {
    "draft_max": "n-max",
    "draft_min": "n-min",
    "draft_p_min": "p-min",
    "cross_context": "cross",
    "adaptive_depth": "adaptive",
    "ngram_size": "n",
    "ngram_draft_max": "draft",
    "ngram_draft_min": "least",
    "ngram_min_hits": "hits",
    "kv_type": "KV",
}


def label(knobs: Knobs, reference: Knobs) -> str:
    """A config in a few words: its speculation, and whatever else differs from the reference."""
    words = ["no speculation" if knobs["speculation"] == "none" else str(knobs["speculation"])]
    for knob, value in knobs.items():
        is_default = knob in ("draft_min", "draft_p_min") and not value
        of_speculation = knob in _SHORT and knob != "kv_type"
        if knob != "speculation" and not is_default and (of_speculation or value != reference.get(knob)):
            shown = ("on" if value else "off") if isinstance(value, bool) else value
            words.append(f"{_SHORT.get(knob, knob)} {shown}")
    return ", ".join(words)
