"""Knobs to flags and back. `render` is the one place where a config becomes argv, for measuring and for export."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tuner.core.records import Config, ConfigKey, Knobs, Value, choice_of, lone_device
from tuner.describe import placement, split
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.engine import Engine, kv_pair, speculation_flags
from tuner.describe.flag_values import default_value, given_value, value_in_effect, with_value
from tuner.describe.shape import ModelShape
from tuner.describe.slots import PER_SLOT, Slots
from tuner.describe.speculation import SpeculationType, chain_name
from tuner.describe.speculation import chain as chain

DRAFTER = "--spec-draft-model"
FILE_FLAGS = {"model": "--model", "drafter": DRAFTER, "projector": "--mmproj"}
KV_FLAGS = ("--cache-type-k", "--cache-type-v")
UNQUANTIZED = frozenset({"f32", "f16", "bf16"})


@dataclass(frozen=True)
class Baseline:
    """The user's command on one engine: every config is an edit of it."""

    engine: Engine
    command: Command
    layers: int
    drafter: str | None = None  # added to the configs that need one
    on_cpu: bool = False
    build: str = ""  # the engine's digest
    devices: tuple[str, ...] = ()  # by the engine's names, where there are several or it is no CUDA card
    target_shape: ModelShape | None = None
    drafter_shape: ModelShape | None = None  # some engines take the type of speculation from it
    searched_flags: tuple[str, ...] = ()  # a space's `flags`, which are knobs under these names
    choice: ConfigKey = ()  # the files and the build in which it differs from the user's own
    others: Mapping[ConfigKey, "Baseline"] = field(default_factory=dict, compare=False)  # by their choice

    def of(self, knobs: Knobs) -> "Baseline":
        return self.others.get(choice_of(knobs), self)

    def covers(self, config: Config) -> bool:
        """Whether a config has these files and this build. One that loads no drafter goes with any."""
        ours = [pair for pair in self.choice if pair[0] != "drafter" or "drafter" in config.files]
        return choice_of(config.knobs) == tuple(ours)

    @cached_property
    def config(self) -> Config:
        return self._config(self.command)

    @property
    def defaults(self) -> dict[str, Value]:
        """Those in effect that a config may spell out. One that a type of speculation changes has to be written."""
        engine, own = self.engine, self.active(self.config.knobs["speculation"])
        unsteady = {knob for one in engine.speculation.values() for knob in one.defaults}
        pairs = [*engine.plain_flags.items(), *(it for one in own for it in (*one.knobs.items(), *one.mirrors.items()))]
        flags = [flag for knob, flag in pairs if knob not in unsteady] + [*KV_FLAGS, "--fit"]
        unset = [flag for flag in flags if given_value(engine, self.command, flag, is_text=True) is None]
        return {flag: value for flag in unset if (value := default_value(engine, flag)) is not None}

    def parse(self, argv: tuple[str, ...]) -> Config:
        return replace(self._config(self.engine.split(argv)), argv=argv)

    def _config(self, command: Command) -> Config:
        files = {role: path for role, flag in FILE_FLAGS.items() if (path := command.value(flag))}
        devices = self.devices or (lone_device(self.on_cpu),)
        chosen = {knob: name for knob, name in self.choice if knob != "drafter" or knob in files}
        return Config(command.argv, self.read(command) | chosen, self.build, files, devices)

    def active(self, speculation: Value) -> list[SpeculationType]:
        known = self.engine.speculation
        return [known[name] for name in chain(speculation) if name in known]

    def variant(self, speculation: Value) -> str:
        """What runs when this is asked for: `dflash` with a DSpark file is `dspark`."""
        variants = {self.engine.speculation[name].variant_of: name for name in self._drafter_types}
        return chain_name([variants.get(name, name) for name in chain(speculation)])

    def uses_drafter(self, speculation: Value) -> bool:
        """Whether the drafter's file is loaded for it. A model's own MTP head goes before a file of another use."""
        for name in chain(speculation):
            if (one := self.engine.speculation.get(name)) and one.drafter and self.drafter:
                if not one.drafter.mtp_head:
                    return True
                own = chain(self.config.knobs["speculation"]) if self.command.last(DRAFTER) else []
                has_own_head = self.target_shape is None or self.target_shape.has_mtp_head
                is_only_a_head = self._drafter_types == [name]
                if name in self._drafter_types and (name in own or is_only_a_head or not has_own_head):
                    return True
                if name in own and not self.drafter_shape:
                    return True
        return False

    def depth_limit(self, speculation: Value) -> int | None:
        shape = self.drafter_shape if self.uses_drafter(speculation) else self.target_shape
        limits = [one.depth_limit(shape) for one in self.active(speculation)] if shape else []
        return min(filter(None, limits), default=None)

    def longest_draft(self, knobs: Knobs) -> int:
        names = self.speculation_flags(knobs["speculation"])
        return max((int(knobs.get(name, 0)) for name in names if self.engine.knob(name).longest_draft), default=0)

    def never_drafts(self, knobs: Knobs) -> dict[str, str]:
        """Each least length that is above its greatest, which switches drafting off."""
        names = self.speculation_flags(knobs["speculation"]).keys() & knobs.keys()
        bounds = {name: most for name in sorted(names) if (most := self.engine.knob(name).not_above) and most in names}
        return {least: most for least, most in bounds.items() if int(knobs[least]) > int(knobs[most])}

    def speculation_flags(self, speculation: Value) -> dict[str, str]:
        """Each knob of a chain and its flag. One that two of its types have under different flags is no knob."""
        stems = self.drafter_shape.tensor_stems if self.drafter_shape else ()
        pairs = [
            (knob, flag)
            for one in self.active(speculation)
            for knob, flag in one.knobs.items()
            if knob not in one.needs_tensor or not stems or one.needs_tensor[knob] in stems
        ]
        return {knob: flag for knob, flag in pairs if all(flag == other for same, other in pairs if same == knob)}

    def read(self, command: Command) -> dict[str, Value]:
        """The knobs in effect. `context` is what one request can use, and is absent where the server chooses it."""
        knobs: dict[str, Value] = {"speculation": self._speculation(command)}
        command = self._after_presets(command)
        changed = {knob: value for one in self.active(knobs["speculation"]) for knob, value in one.defaults.items()}
        for name, flag in (self.speculation_flags(knobs["speculation"]) | self.engine.plain_flags).items():
            knob = self.engine.knob(name)
            if knob.for_experts and (self.on_cpu or not (self.target_shape and self.target_shape.is_moe)):
                continue
            value = given_value(self.engine, command, flag, is_text=knob.type == "text")
            value = changed.get(name, default_value(self.engine, flag)) if value is None else value
            if knob.type == "probability" and value is not None:
                knobs[name] = float(value)
            elif value is not None and (value != -1 or knob.least < 0):
                knobs[name] = value
        if knobs.get("batch") and "ubatch" in knobs:
            knobs["ubatch"] = min(int(knobs["ubatch"]), int(knobs["batch"]))  # as the server clips it
        key, value = (command.value(flag) or "f16" for flag in KV_FLAGS)
        knobs["kv_type"] = key if key == value else f"{key}/{value}"
        slots = Slots.read(command)
        knobs |= {"context": slots.context_tokens} if slots.context_tokens else {}
        if not self.on_cpu:
            knobs["placement"] = placement.read(command, self.layers, fits=bool(self.engine.spelling("--fit")))
        knobs |= split.read(command, self.devices) if len(self.devices) > 1 else {}
        knobs |= {"parallel": slots.count, "kv_unified": slots.unified}
        return knobs | {name: value_in_effect(self.engine, command, name) for name in self.searched_flags}

    def render(self, wanted: Knobs) -> Config:
        """Knobs that are left out stay as the user has them, and so does every flag that is no knob."""
        if (other := self.of(wanted)) is not self:
            return other.render(wanted)
        own, command = self.config.knobs, self.command
        knobs = {**own, **wanted}
        knobs["speculation"] = self.variant(knobs["speculation"])
        differs = any(knobs.get(name) != own.get(name) for name in ("speculation", *self.engine.speculation_knobs))
        if differs or self.never_drafts(knobs):
            command = self.with_speculation(command, knobs)
        command = self._with_slots(command, knobs)
        now = self.read(command)
        if "batch" in knobs and "ubatch" in knobs:
            # The server clips ubatch to batch, and aborts if a batch cannot hold every slot's draft.
            needed = int(now["parallel"]) * (1 + self.longest_draft(now))
            is_touched = command != self.command or knobs["batch"] != own["batch"]
            if is_touched and int(knobs["batch"]) < needed:
                knobs["batch"] = 1 << (needed - 1).bit_length()
            knobs["batch"] = max(int(knobs["batch"]), int(knobs["ubatch"]))
        if knobs.get("expert_cache") == 0:
            knobs["expert_cache_cpu_share"] = own.get("expert_cache_cpu_share", 0.0)
        changed = {knob: value for knob, value in knobs.items() if now.get(knob) != value}
        if "batch" in changed and "ubatch" in now and now["ubatch"] == now.get("batch"):
            changed["ubatch"] = knobs["ubatch"]  # the old batch may have been all that held it down
        for knob, flag in self.engine.plain_flags.items():
            command = with_value(self.engine, command, flag, changed[knob]) if knob in changed else command
        if "kv_type" in changed:
            pair = kv_pair(str(changed["kv_type"]))
            for flag, kv_type in zip(KV_FLAGS, pair, strict=True):
                command = with_value(self.engine, command, flag, kv_type)
            if pair[1] not in UNQUANTIZED and command.is_off("--flash-attn"):
                command = with_value(
                    self.engine, command, "--flash-attn", "on"
                )  # a quantized V cache crashes without it
        if "placement" in changed:
            command = placement.write(command, str(changed["placement"]), self.engine, self.layers)
        if "split" in own:
            unplaced = {} if self.uses_drafter(knobs["speculation"]) else {"draft_device": own["draft_device"]}
            command = split.write(command, knobs | unplaced, self.devices, self.engine)
        for name, value in wanted.items():
            if name.startswith("-") and value != value_in_effect(self.engine, command, name):
                command = with_value(self.engine, command, self.engine.long_name(name), value)
        return self._config(command)

    def with_speculation(self, command: Command, knobs: Knobs) -> Command:
        """Speculation knobs are spelled out, since their defaults differ from build to build."""
        speculation, known = knobs["speculation"], self.engine.dialect.types
        types, active = chain(speculation), self.active(speculation)
        flags: dict[str, Value] = {}
        if spelled := list(filter(None, (known[name].type if name in known else name for name in types))):
            flags["--spec-type"] = ",".join(spelled)
        if self.drafter and self.uses_drafter(speculation):
            flags[DRAFTER] = self.drafter
        values = self._within_limits(knobs)
        for one in active:
            flags |= {**one.flags, **one.cpu_flags} if self.on_cpu else one.flags
            for name, flag in (*one.knobs.items(), *one.mirrors.items()):
                if name in values and self.engine.spelling(flag):
                    is_idle = values[name] == default_value(self.engine, flag) and not command.last(flag)
                    flags |= {} if is_idle and not self.engine.knob(name).always_written else {flag: values[name]}
        if len(active) == len(types):  # a type that we do not know may need any of them
            stale = {"--spec-type", DRAFTER, *server_facts().presets}
            if speculation != self._speculation(command):  # else a flag that is no knob here may still be obeyed
                stale |= speculation_flags(self.engine.dialect) - self._kept_flags(command, speculation)
            command = command.without(stale - flags.keys())
        for name, value in flags.items():
            command = with_value(self.engine, command, name, value)
        return command

    def _kept_flags(self, command: Command, speculation: Value) -> set[str]:
        """A drafter that stays keeps its flags, since they all share one set."""
        staying = set(chain(speculation)) & set(chain(self._speculation(command)))
        if not any(one.drafter for one in self.active("+".join(staying))):
            return set()
        return {flag for one in self.engine.speculation.values() if one.drafter for flag in one.knobs.values()}

    def _within_limits(self, knobs: Knobs) -> dict[str, Value]:
        """The server caps some values silently."""
        speculation = knobs["speculation"]
        values = {name: knobs[name] for name in self.speculation_flags(speculation) if name in knobs}
        limits = {name: most for one in self.active(speculation) for name, most in one.at_most.items()}
        if depth := self.depth_limit(speculation):
            limits["draft_max"] = min(depth, limits.get("draft_max", depth))
        values |= {name: min(int(values[name]), limits[name]) for name in limits.keys() & values.keys()}
        given = {
            name: default_value(self.engine, flag) or 0 for name, flag in self.speculation_flags(speculation).items()
        } | values
        return values | {least: given[most] for least, most in self.never_drafts({**knobs, **given}).items()}

    def _with_slots(self, command: Command, knobs: Knobs) -> Command:
        own, count = Slots.read(self.command), int(knobs["parallel"])
        is_forced = any("--kv-unified" in one.flags for one in self.active(knobs["speculation"]))
        unified = is_forced or (own.unified if count == 1 else bool(knobs["kv_unified"]))
        context = int(knobs.get("context", 0)) or None
        if (count, unified, context) == (own.count, own.unified, own.context_tokens):
            return command
        slots = own.resized(count, unified, context, can_cap=bool(self.engine.spelling(PER_SLOT)))
        return slots.write(command, self.engine)

    @cached_property
    def _drafter_types(self) -> list[str]:
        return self.engine.types_for(self.drafter_shape) if self.drafter_shape else []

    def _after_presets(self, command: Command) -> Command:
        """--spec-default overwrites what the flags before it have said about its type."""
        for index, flag in reversed(list(enumerate(command.flags))):
            if name := server_facts().presets.get(flag.name):
                before = Command(command.flags[:index]).without(set(self.speculation_flags(name).values()))
                return Command((*before.flags, *command.flags[index:]))
        return command

    def _speculation(self, command: Command) -> str:
        dialect = self.engine.dialect
        listed = command.all_values("--spec-type")
        spelled = ",".join(listed if dialect.chains else listed[-1:]).split(",")
        names = {one.type: name for name, one in dialect.types.items()}
        types = [names.get(word, word) for word in spelled if word not in ("", "none")]
        types += [name for flag, name in server_facts().presets.items() if command.last(flag)]
        if command.last(DRAFTER):
            if dialect.bare_drafter and all(name.startswith("ngram") for name in types):
                types.append(dialect.bare_drafter)
            elif not types and not listed:
                detected = map(self.variant, dialect.detected_types)
                types = [name for name in detected if name in self._drafter_types][:1]
        return self.variant(chain_name(types))
