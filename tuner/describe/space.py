"""A search space narrowed to what one engine, model and drafter can do."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tuner.core.errors import BadInput, did_you_mean
from tuner.core.records import Value
from tuner.describe.dialect import server_facts
from tuner.describe.engine import Engine, is_plain_model, kv_pair
from tuner.describe.flag_values import UNSET, typed
from tuner.describe.flags import known_flags
from tuner.describe.knobs import Baseline
from tuner.describe.placement import PINNING_MODES
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import EACH, LARGEST, OWN, SWITCH, USERS, Choices, SpaceFile
from tuner.describe.speculation import chain
from tuner.describe.split import MODES

NOT_IN_ENGINE = "not in this engine"
UNDESCRIBED = "no engine file describes it"
ON_REQUEST = "list it under a space's flags to search it"
TOO_MUCH_CACHE = "a prompt cache that the host's memory may not hold"
PROMPT_CACHE_SHARE = 0.5  # of the host's memory, which the server does not have to itself
SYMBOLIC = frozenset({"context", "placement"})  # their `own` is known only once the user's command has run


@dataclass(frozen=True)
class Space:
    values: Mapping[str, tuple[Value, ...]]  # numbers in rising order; `speculation` is always there
    active: Mapping[Value, tuple[str, ...]]  # speculation -> the other knobs that are searched under it
    notes: tuple[str, ...] = field(default=(), compare=False)
    calibrations: tuple[Mapping[str, Value], ...] = field(default=(), compare=False)  # points to launch first

    @property
    def size(self) -> int:
        return sum(math.prod(len(self.values[knob]) for knob in knobs) for knobs in self.active.values())


def derive(
    file: SpaceFile,
    base: Baseline,
    target: ModelShape,
    drafter: ModelShape | None,
    *,
    larger_than_card: bool,
    fits_without_experts: bool = False,
    users: int = 1,
    conversations: bool = False,
    host_mib: float | None = None,
) -> Space:
    """`users` is the most requests at once that the load has, and `host_mib` bounds the prompt cache."""
    base = replace(base, target_shape=target, drafter_shape=drafter, searched_flags=tuple(file.flags))
    engine, own = base.engine, base.config.knobs
    values: dict[str, tuple[Value, ...]] = {"speculation": (own["speculation"],)}
    dropped: dict[str, list[str]] = {}
    searched = {
        knob: _flag_choices(knob, choices, engine) if knob in file.flags else choices
        for knob, choices in file.choices.items()
        if (larger_than_card or not choices.larger_than_card) and not (knob == "placement" and base.on_cpu)
        if (users > 1 or not choices.several_users) and (conversations or not choices.conversations)
    }
    for flag in file.flags:
        searched.pop(engine.knob_of(engine.long_name(flag)) or "", None)
    if file.exhaustive and (listed := searched.get("speculation")):
        further = (name for name, one in engine.dialect.types.items() if not one.variant_of)
        searched["speculation"] = listed.model_copy(update={"values": tuple(dict.fromkeys((*listed.values, *further)))})
    for knob, choices in searched.items():
        if engine.knob(knob).for_checkpoints and not (target.is_recurrent or target.window):
            continue
        if knob not in own and knob not in (*SYMBOLIC, *engine.speculation_knobs, *engine.plain_flags):
            continue
        if engine.knob(knob).for_experts and knob not in own:
            continue
        kept = []
        for written in (one for value in choices.values for one in (base.devices if value == EACH else [value])):
            value = own.get(knob) if written == OWN and knob not in SYMBOLIC else written
            if knob == "placement" and value in ("layers", "fit") and file.exhaustive and fits_without_experts:
                continue  # one moves attention to the CPU too, and the other moves experts with more memory to spare
            if knob == "speculation":
                value = base.variant(str(value))
            if (knob, value) == ("load_mode", "none") and file.exhaustive:
                value = _pinned(own[knob])
            if knob == "parallel" and written != OWN:
                value = users if written == USERS else min(int(written), users) if choices.several_users else written
            why = "" if written == OWN or value is None else obstacle(knob, value, base, target, drafter, host_mib)
            if why:
                dropped.setdefault(why, []).extend(_noteworthy(knob, written, why, file, base))
            elif value is not None and value not in kept:
                kept.append(value)
        if kept:
            numbers = all(not isinstance(value, str) for value in kept)
            values[knob] = tuple(sorted(kept) if numbers else kept)
    active = {
        speculation: tuple(
            knob for knob in values if knob != "speculation" and _applies(knob, searched[knob], speculation, base)
        )
        for speculation in values["speculation"]
    }
    used = {"speculation"}.union(*active.values())
    values = {knob: found for knob, found in values.items() if knob in used}
    for name, why in _left_out(file, base).items():
        dropped.setdefault(why, []).append(name)
    named = [f"{', '.join(dict.fromkeys(names))} ({why})" for why, names in dropped.items() if names]
    notes = (f"Not searched: {'; '.join(named)}.",) if named else ()
    return Space(values, active, notes, _calibrations(values, active, base))


def _pinned(load_mode: Value) -> Value:
    """The mode that pins the experts and keeps the lock or the direct reads of this one."""
    return load_mode if load_mode in PINNING_MODES else "mlock" if load_mode == "mmap+mlock" else "none"


def with_drafter(space: Space, base: Baseline) -> Space:
    """The part of it in which the drafter's file is used."""
    active = {name: knobs for name, knobs in space.active.items() if base.uses_drafter(name)}
    calibrations = tuple(one for one in space.calibrations if one["speculation"] in active)
    return Space({**space.values, "speculation": tuple(active)}, active, (), calibrations)


def _noteworthy(knob: str, value: Value, why: str, file: SpaceFile, base: Baseline) -> list[str]:
    """A chain goes without saying where its type is named, and so does what only other engines have."""
    if why == NOT_IN_ENGINE and file.exhaustive:
        return []
    others = (one for one in base.others.values() if "model" not in dict(one.choice))
    if any(it.target_shape and not obstacle(knob, value, it, it.target_shape, it.drafter_shape) for it in others):
        return []
    if knob == "speculation" and why != NOT_IN_ENGINE and len(chain(value)) > 1:
        return [name for name in chain(value) if any(one.drafter for one in base.active(name))] or [str(value)]
    return [f"{knob} {value}" if knob in ("cache_ram", "threads") else str(value)]


def _left_out(file: SpaceFile, base: Baseline) -> dict[str, str]:
    """What this build offers, or the command uses, that no space can reach or that this one passes over, and why."""
    engine, reasons = base.engine, server_facts().unsearched
    own = [name for name in chain(base.config.knobs["speculation"]) if name not in engine.speculation]
    left_out = {f"the settings of {name}": UNDESCRIBED for name in own}
    if file.exhaustive and engine.probed:
        described = {"none", *own, *(one.type for one in engine.dialect.types.values())}
        types = [word for word in engine.choices("--spec-type") if word not in described]
        listed = set(map(engine.long_name, file.flags))
        flags = [option.name for option in engine.table.options if option.name not in listed]
        left_out |= {word: reasons.get(word) or UNDESCRIBED for word in types}
        left_out |= {flag: reasons[flag] or ON_REQUEST for flag in flags if flag in reasons}
        is_new = (flag for flag in flags if flag.startswith("--spec-") and not known_flags().find(flag))
        left_out |= dict.fromkeys(is_new, ON_REQUEST)
    return left_out


def _flag_choices(flag: str, choices: Choices, engine: Engine) -> Choices:
    name, facts = engine.long_name(flag), server_facts()
    if not engine.spelling(name):
        nearest = did_you_mean(flag, [word for option in engine.table.options for word in option.spellings])
        raise BadInput(f"The space searches {flag}, which this engine does not have.", f"{nearest}See its --help.")
    if name in facts.launch_only | facts.secret | facts.muted | facts.files | facts.refused.keys() | {"--spec-type"}:
        remedy = "List types under 'speculation'." if name == "--spec-type" else "Remove it from the space."
        raise BadInput(f"The space searches {flag}, which cannot differ from trial to trial.", remedy)
    allowed = SWITCH if engine.switch(name) else {word: word for word in engine.choices(name)}
    values: list[Value] = []
    for text in map(str, choices.values):
        word = text.lower()
        if allowed and word not in (*allowed, OWN, UNSET):
            listed = "on, off" if allowed is SWITCH else ", ".join(allowed)
            raise BadInput(f"The space gives {flag} the value '{text}', which it does not take.", f"Use: {listed}.")
        value = word if word in (OWN, UNSET) else allowed[word] if allowed else typed(text)
        values.append(text if value is None else value)
    return choices.model_copy(update={"values": tuple(values)})


def _applies(knob: str, choices: Choices, speculation: Value, base: Baseline) -> bool:
    engine, types = base.engine, chain(speculation)
    if choices.when and not {speculation, *types} & set(map(base.variant, choices.when)):
        return False
    if knob == "draft_device":  # a drafter that borrows its target's output has to stay with it
        shape = base.drafter_shape
        return base.uses_drafter(speculation) and bool(
            shape and (shape.output_mib or shape.tied_output_mib) and is_plain_model(shape)
        )
    flag = engine.long_name(knob)
    named = engine.knob_of(flag) or knob
    if named in engine.speculation_knobs:
        return named in base.speculation_flags(speculation)
    return bool(types) or not flag.startswith("--spec-")


def _calibrations(
    values: Mapping[str, tuple[Value, ...]], active: Mapping[Value, tuple[str, ...]], base: Baseline
) -> tuple[dict[str, Value], ...]:
    """For each type alone, the launches that its knobs ask for. A chain is calibrated only if a type is in no other."""
    points: list[dict[str, Value]] = []
    seen: set[str] = set()
    for speculation in sorted(active, key=lambda one: len(chain(one))):
        if seen >= set(chain(speculation)):
            continue
        seen |= set(chain(speculation))
        asked = {knob: ends for knob in active[speculation] if (ends := base.engine.knob(knob).calibrate)}
        for launch in range(max(map(len, asked.values()), default=1)):
            point = {"speculation": speculation}
            for knob, ends in asked.items():
                own = base.render({"speculation": speculation}).knobs.get(knob, values[knob][0])
                by_end = {"lowest": values[knob][0], "highest": values[knob][-1]}
                nearest_own = own if own in values[knob] else values[knob][0]
                point[knob] = by_end.get(ends[min(launch, len(ends) - 1)], nearest_own)
            points += [] if point in points else [point]
    return tuple(points)


def obstacle(
    knob: str,
    value: Value,
    base: Baseline,
    target: ModelShape,
    drafter: ModelShape | None,
    host_mib: float | None = None,
) -> str:
    """Why this value cannot run, or nothing."""
    engine = base.engine
    if knob == "speculation":
        types = chain(value)
        if len(types) > 1 and not engine.dialect.chains:
            return NOT_IN_ENGINE
        return next(filter(None, (_type_obstacle(name, engine, target, drafter) for name in types)), "")
    if knob == "cache_ram":
        own_mib = int(base.config.knobs.get(knob, 0))
        most_mib = max(
            PROMPT_CACHE_SHARE * (host_mib or 0),
            own_mib if not host_mib or own_mib <= host_mib else 0,
            int(engine.default("--cache-ram") or 0) * (not host_mib),
        )
        return "" if 0 <= int(value) <= most_mib else TOO_MUCH_CACHE
    if knob == "kv_type":
        for name in kv_pair(str(value)):
            block = next((size for start, size in server_facts().kv_block.items() if name.startswith(start)), 1)
            if name not in engine.kv_types:
                return NOT_IN_ENGINE
            if name in server_facts().kv_not_latent and any(target.key_width) and not any(target.value_width):
                return "the model has latent attention"
            if target.head_size % block:
                return f"the model's head size of {target.head_size} is no multiple of their block"
    if knob == "context" and value != LARGEST and int(value) > target.trained_context:
        return f"beyond the model's trained context of {target.trained_context:,}"
    if knob == "placement":
        if value == "fit" and not engine.spelling("--fit"):
            return NOT_IN_ENGINE
        if str(value).startswith("ffn" if target.is_moe else "experts"):
            return "the model has no such weights"
    if knob == "split" and value in MODES and value not in (engine.choices("--split-mode") or MODES):
        return NOT_IN_ENGINE
    if knob == "shares" and "/" in str(value) and str(value).count("/") + 1 != len(base.devices):
        return f"there are {len(base.devices)} devices"
    if knob == "threads" and int(value) > (os.cpu_count() or 1):
        return "more threads than this machine has"
    return ""


def _type_obstacle(name: str, engine: Engine, target: ModelShape, drafter: ModelShape | None) -> str:
    if name not in engine.speculation:
        described = engine.dialect.types.get(name)
        return "the engine's file gives no family" if described and not described.family else NOT_IN_ENGINE
    file = engine.speculation[name].drafter
    if not file or (file.mtp_head and target.has_mtp_head):
        return ""
    usable = engine.types_for(drafter) if drafter else []
    if name in usable or name in (engine.speculation[other].variant_of for other in usable):
        return ""
    return "the model has no MTP head" if file.mtp_head else "no drafter of that kind is given"
