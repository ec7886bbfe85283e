"""A search space narrowed to what one engine, model and drafter can do."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.core.records import Value
from tuner.describe.dialect import server_facts
from tuner.describe.engine import kv_pair
from tuner.describe.knobs import SPECULATION_KNOBS, Baseline, chain
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import LARGEST, OWN, SpaceFile

SYMBOLIC = frozenset({"context", "placement"})  # their `own` is known only once the user's command has run


@dataclass(frozen=True)
class Space:
    values: Mapping[str, tuple[Value, ...]]  # numbers in rising order; `speculation` is always there
    active: Mapping[Value, tuple[str, ...]]  # speculation -> the other knobs that are searched under it
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def size(self) -> int:
        return sum(math.prod(len(self.values[knob]) for knob in knobs) for knobs in self.active.values())


def derive(
    file: SpaceFile, base: Baseline, target: ModelShape, drafter: ModelShape | None, *, larger_than_card: bool
) -> Space:
    own = base.config.knobs
    values: dict[str, tuple[Value, ...]] = {"speculation": (own["speculation"],)}
    dropped: dict[str, list[str]] = {}
    for knob, choices in file.choices.items():
        if (choices.larger_than_card and not larger_than_card) or (knob == "placement" and base.on_cpu):
            continue
        kept = []
        for written in choices.values:
            value = own.get(knob) if written == OWN and knob not in SYMBOLIC else written
            why = "" if written == OWN else obstacle(knob, written, base, target, drafter)
            if why:
                dropped.setdefault(why, []).append(str(written))
            elif value is not None and value not in kept:
                kept.append(value)
        if kept:
            numbers = all(not isinstance(value, str) for value in kept)
            values[knob] = tuple(sorted(kept) if numbers else kept)
    active = {}
    for speculation in values["speculation"]:
        had = {knob for one in base.active(speculation) for knob in one.knobs}
        active[speculation] = tuple(
            knob
            for knob, choices in file.choices.items()
            if knob in values and knob != "speculation" and (knob in had or knob not in SPECULATION_KNOBS)
            if not choices.when or {speculation, *chain(speculation)} & set(choices.when)
        )
    used = {"speculation"}.union(*active.values())
    notes = tuple(f"Not searched: {', '.join(names)} ({why})." for why, names in dropped.items())
    return Space({knob: found for knob, found in values.items() if knob in used}, active, notes)


def obstacle(knob: str, value: Value, base: Baseline, target: ModelShape, drafter: ModelShape | None) -> str:
    """Why this value cannot run, or nothing."""
    engine = base.engine
    if knob == "speculation":
        types = chain(value)
        if any(name not in engine.speculation for name in types) or (len(types) > 1 and not engine.dialect.chains):
            return "not in this engine"
        if "mtp" in types and not target.has_mtp_head:
            return "the model has no MTP head"
        if "dflash" in types and not (drafter and drafter.is_dflash_drafter):
            return "no DFlash drafter is given"
        if "draft" in types and (not drafter or drafter.is_dflash_drafter):
            return "no draft model is given"
    if knob == "kv_type":
        for name in kv_pair(str(value)):
            block = next((size for start, size in server_facts().kv_block.items() if name.startswith(start)), 1)
            if name not in engine.kv_types:
                return "not in this engine"
            if target.head_size % block:
                return f"the model's head size of {target.head_size} is no multiple of their block"
    if knob == "context" and value != LARGEST and int(value) > target.trained_context:
        return f"beyond the model's trained context of {target.trained_context:,}"
    if knob == "placement":
        if value == "fit" and not engine.spelling("--fit"):
            return "not in this engine"
        if str(value).startswith("ffn" if target.is_moe else "experts"):
            return "the model has no such weights"
    if knob == "threads" and int(value) > (os.cpu_count() or 1):
        return "more threads than this machine has"
    return ""
