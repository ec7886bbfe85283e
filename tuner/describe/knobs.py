"""Knobs to flags and back. `render` is the one place where a config becomes argv, for measuring and for export."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.core.records import Config, Knobs, Value, lone_device
from tuner.describe import placement
from tuner.describe.command import Command
from tuner.describe.dialect import Speculation
from tuner.describe.engine import Engine, kv_pair, speculation_flags
from tuner.describe.flags import TRUE_WORDS, known_flags

DRAFTER = "--spec-draft-model"
FILE_FLAGS = {"model": "--model", "drafter": DRAFTER, "projector": "--mmproj"}
SPECULATION_KNOBS = (
    *("draft_max", "draft_min", "draft_p_min", "cross_context", "adaptive_depth"),
    *("ngram_size", "ngram_draft_max", "ngram_draft_min", "ngram_min_hits"),
)
KNOBS = ("speculation", *SPECULATION_KNOBS, "batch", "ubatch", "kv_type", "context", "threads", "placement")
PLAIN_FLAGS = {"batch": "--batch-size", "ubatch": "--ubatch-size", "threads": "--threads"}
KV_FLAGS = ("--cache-type-k", "--cache-type-v")
UNQUANTIZED = frozenset({"f32", "f16", "bf16"})


def chain(speculation: Value) -> list[str]:
    """The types in `ngram-mod+mtp`; none in `none`."""
    return [name for name in str(speculation).split("+") if name != "none"]


def chain_name(types: list[str]) -> str:
    """The engine fixes the order of a chain, n-gram types first, so one chain has one name."""
    return "+".join(sorted(set(types), key=lambda name: (not name.startswith("ngram"), name))) or "none"


def slots(command: Command) -> tuple[int, bool]:
    """How many slots there are, and whether they share one cache. Without -np there are four that do."""
    count = int(command.number("--parallel") or -1)
    if count < 1:
        return 4, True
    switch = command.last("--kv-unified", "--no-kv-unified")
    return count, bool(switch and switch.name == "--kv-unified")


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

    @cached_property
    def config(self) -> Config:
        return self._config(self.command)

    def parse(self, argv: tuple[str, ...]) -> Config:
        return replace(self._config(self.engine.split(argv)), argv=argv)

    def _config(self, command: Command) -> Config:
        files = {role: path for role, flag in FILE_FLAGS.items() if (path := command.value(flag))}
        devices = self.devices or (lone_device(self.on_cpu),)
        return Config(command.argv, self.read(command), self.build, files, devices)

    def active(self, speculation: Value) -> list[Speculation]:
        known = self.engine.speculation
        return [known[name] for name in chain(speculation) if name in known]

    def read(self, command: Command) -> dict[str, Value]:
        """The knobs in effect. `context` is what one request can use, and is absent where the server chooses it."""
        knobs: dict[str, Value] = {"speculation": self._speculation(command)}
        active = self.active(knobs["speculation"])
        for knob, flag in [pair for one in active for pair in one.knobs.items()] + list(PLAIN_FLAGS.items()):
            value = _given(command, flag)
            if value is None:
                changed = next((one.defaults[knob] for one in active if knob in one.defaults), None)
                value = changed or _typed(self.engine.default(flag))
            if value is not None and value != -1:
                knobs[knob] = value
        if knobs.get("batch") and "ubatch" in knobs:
            knobs["ubatch"] = min(int(knobs["ubatch"]), int(knobs["batch"]))  # as the server clips it
        key, value = (command.value(flag) or "f16" for flag in KV_FLAGS)
        knobs["kv_type"] = key if key == value else f"{key}/{value}"
        if context := int(command.number("--ctx-size") or 0):
            knobs["context"] = context // _shares(command)
        if not self.on_cpu:
            knobs["placement"] = placement.read(command, self.layers, fits=bool(self.engine.spelling("--fit")))
        return knobs

    def render(self, wanted: Knobs) -> Config:
        """Knobs that are left out stay as the user has them, and so does every flag that is no knob."""
        own = self.read(self.command)
        knobs = _consistent({**own, **wanted})
        command = self.command
        if any(knobs.get(knob) != own.get(knob) for knob in ("speculation", *SPECULATION_KNOBS)):
            command = self.with_speculation(command, knobs)
        now = self.read(command)
        changed = {knob: value for knob, value in knobs.items() if now.get(knob) != value}
        if "batch" in changed and "ubatch" in now and now["ubatch"] == now.get("batch"):
            changed["ubatch"] = knobs["ubatch"]  # the old batch may have been all that held it down
        for knob in PLAIN_FLAGS.keys() & changed.keys():
            changed[PLAIN_FLAGS[knob]] = changed[knob]
        if "context" in changed:
            changed["--ctx-size"] = int(changed["context"]) * _shares(command)
        if "kv_type" in changed:
            pair = kv_pair(str(changed["kv_type"]))
            changed |= dict(zip(KV_FLAGS, pair, strict=True))
            if pair[1] not in UNQUANTIZED and command.is_off("--flash-attn"):
                changed["--flash-attn"] = "on"  # a quantized V cache crashes without it
        for name in (*PLAIN_FLAGS.values(), "--ctx-size", *KV_FLAGS, "--flash-attn"):
            if name in changed:
                command = command.with_flag(self.engine.flag(name, changed[name]))
        if "placement" in changed:
            command = placement.write(command, str(changed["placement"]), self.engine)
        return self._config(command)

    def with_speculation(self, command: Command, knobs: Knobs) -> Command:
        """Speculation knobs are always spelled out, since their defaults differ from build to build."""
        active = self.active(knobs["speculation"])
        flags: dict[str, Value] = {}
        known = self.engine.dialect.types
        if types := [known[name].type if name in known else name for name in chain(knobs["speculation"])]:
            flags |= {"--spec-type": ",".join(filter(None, types))} if any(types) else {}
        if self.drafter and any(one.drafter for one in active):
            flags[DRAFTER] = self.drafter
        for one in active:
            flags |= {**one.flags, **one.cpu_flags} if self.on_cpu else one.flags
            for knob, flag in (*one.knobs.items(), *one.mirrors.items()):
                if knob in knobs and self.engine.spelling(flag):
                    flags[flag] = min(int(knobs[knob]), one.at_most[knob]) if knob in one.at_most else knobs[knob]
        stale = {"--spec-type", "--spec-default", "--spec-dflash-default", DRAFTER}
        if known.keys() >= set(chain(knobs["speculation"])):  # a type that we do not know may need any of them
            command = command.without((stale | speculation_flags(self.engine.dialect)) - flags.keys())
        for name, value in flags.items():
            option = known_flags().find(name)
            if option and option.opposite:
                command = command.without({name}).with_flag(self.engine.flag(name if value else option.opposite))
            else:
                command = command.with_flag(self.engine.flag(name, value))
        return command

    def _speculation(self, command: Command) -> str:
        dialect = self.engine.dialect
        listed = command.all_values("--spec-type")
        spelled = ",".join(listed if dialect.chains else listed[-1:]).split(",")
        names = {one.type: name for name, one in dialect.types.items()}
        types = [names.get(word, word) for word in spelled if word not in ("", "none")]
        if command.last("--spec-default"):
            types.append("ngram-mod")
        if command.last(DRAFTER) and dialect.bare_drafter and all(name.startswith("ngram") for name in types):
            types.append(dialect.bare_drafter)
        return chain_name(types)


def _consistent(knobs: dict[str, Value]) -> dict[str, Value]:
    """A least length above the greatest would switch drafting off, and the server clips ubatch to batch."""
    for least, most in (("draft_min", "draft_max"), ("ngram_draft_min", "ngram_draft_max")):
        if least in knobs and most in knobs:
            knobs[least] = min(int(knobs[least]), int(knobs[most]))
    if "batch" in knobs and "ubatch" in knobs:
        knobs["batch"] = max(int(knobs["batch"]), int(knobs["ubatch"]))
    return knobs


def _shares(command: Command) -> int:
    count, unified = slots(command)
    return 1 if unified else count


def _given(command: Command, name: str) -> Value | None:
    option = known_flags().find(name)
    if option and option.opposite:
        switch = command.last(name, option.opposite)
        return None if switch is None else switch.name == name
    return command.number(name)


def _typed(default: str | None) -> Value | None:
    if default is None:
        return None
    if re.fullmatch(r"-?[\d.]+", default):
        return float(default) if "." in default else int(default)
    return default in TRUE_WORDS
