"""The files under engines/: what each family of builds calls its flags, and what all of them share."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from ruamel.yaml import YAML

from tuner.core.documents import Document, load_document
from tuner.core.errors import BadInput, suggest
from tuner.core.paths import at_home, shipped
from tuner.core.records import Outcome
from tuner.describe.speculation import SpeculationType

Effect = Literal["drafts", "memory", "decode", "prefill", "load", "cache"]


class Knob(Document):
    flag: str | None = None  # its flag; none where each type of speculation names its own, or where it takes several
    type: Literal["int", "probability", "switch", "text"] = "int"  # the kind of its values
    least: int = 1  # its lowest value
    not_above: str | None = None  # another knob that it may not exceed
    affects: tuple[Effect, ...]  # what the search expects it to change
    calibrate: tuple[Literal["highest", "lowest", "own"], ...] = ()  # its value in each calibrating launch
    longest_draft: bool = False  # its value is the most tokens that a type drafts at once
    always_written: bool = True  # a speculation knob is written at its default too, which differs between builds
    for_checkpoints: bool = False  # it matters only to a model with recurrent state or a sliding window
    for_experts: bool = False  # it matters only to a mixture of experts on a GPU
    words: str | None = None  # how a result describes it, with {} for the value
    quiet: str | None = None  # the value that goes without saying


class Detect(Document):
    """Of the dialects whose words all stand among the flags and values in --help, the highest rank is chosen."""

    rank: int
    words: tuple[str, ...]


class Dialect(Document):
    name: str = ""  # taken from the file's name
    title: str  # shown by `tuner engine list`
    extends: str | None = None  # the shipped dialect that gives what this file leaves out
    succeeds: str | None = None  # naming that dialect for a build with this one's marks gives this one
    detect: Detect  # `words` that must all stand in --help, and a `rank`: the highest that matches wins
    chains: bool = False  # --spec-type takes a list
    bare_drafter: str | None = None  # the type that any drafter switches on by itself, or `none`
    detected_types: tuple[str, ...] = ()  # those that the server reads off a drafter's file where no type is given
    counts_correction: bool = True  # after a hybrid's second pass, the correcting token is among the accepted
    rolls_back_in_chains: bool = False  # a type's rollback states are kept behind an n-gram type too
    spare_state: bool = True  # on a hybrid, speculation without rollback states keeps one more state on the device
    logits: Literal["ubatch", "drafts"] = "ubatch"  # reserved for a ubatch, or for slots x (1 + the longest draft)
    head_cache_type: Literal["target", "drafter"] = "target"  # whose cache types an MTP head's KV has
    loads_unused_head: bool = True  # an MTP head takes memory without MTP too
    yarn_lifts_context: bool = False  # a request may then use the original context times the scale
    attention_buffers: Literal["pool", "reserved"] = "pool"  # for CUDA's f16 copy of a quantized cache
    checkpoint_cells: Literal["cache", "window"] = "cache"  # what a checkpoint keeps of the sliding layers
    rollback_slots: int | None = None  # the most that can safely be busy at once, on a hybrid with rollback states
    rollback_architectures: tuple[str, ...] = ()  # the hybrids that can have rollback states; all, if none is named
    adds: tuple[str, ...] = ()  # flags that only it and what extends it have, for a build that is not at hand
    lacks: tuple[str, ...] = ()  # flags that it no longer has, for a build that is not at hand
    launch_flags: tuple[str, ...] = ()  # added to every trial, such as the log level that shows buffer sizes
    kv_types: tuple[str, ...] = ()  # the cache types, for a build that is not at hand
    kv_bits: dict[str, float] = {}  # bits for each cached value, where they differ from shared/server.yaml
    defaults: dict[str, str] = {}  # long name -> its default, for a build that is not at hand
    spellings: dict[str, str] = {}  # long name -> the spelling to write
    aliases: dict[str, str] = {}  # another dialect's long name -> the flag that it stands for here
    knobs: dict[str, Knob] = {}  # beside those in shared/knobs.yaml
    speculation: dict[str, SpeculationType | None] = {}  # its types by name; null removes an inherited one

    @cached_property
    def types(self) -> dict[str, SpeculationType]:
        known = shared_types()
        return {name: one.over(known.get(name, one)) for name, one in self.speculation.items() if one}

    @cached_property
    def all_knobs(self) -> dict[str, Knob]:
        of_types = {knob: Knob(affects=("drafts",)) for one in self.types.values() for knob in one.knobs}
        named = shared_knobs() | self.knobs
        return named | {name: knob for name, knob in of_types.items() if name not in named}


class Signature(Document):
    outcome: Outcome
    texts: tuple[str, ...]


class LogPatterns(Document):
    end_of_fitting: str
    buffer: str
    new_context: str
    host_device: str
    no_gpu: str
    offloaded: str
    graph_splits: str
    batch: str
    ubatch: str
    slots: str
    kv_types: str
    kv_replaced: str
    no_expert_cache: str
    config_file: str
    speculation_type: str
    other_vocabulary: str
    speculation_off: tuple[str, ...]


class ServerFacts(Document):
    launch_only: frozenset[str]
    secret: frozenset[str]
    muted: frozenset[str]
    files: frozenset[str]
    costless: frozenset[str]
    shapes_replies: frozenset[str]
    other_files: frozenset[str]
    written_files: frozenset[str]
    equivalents: tuple[tuple[str, ...], ...]
    refused: dict[str, str]
    merged: dict[str, dict[str, str | None]]
    unsearched: dict[str, str | None]
    kv_not_latent: frozenset[str]
    presets: dict[str, str]
    droppable: frozenset[str]
    kv_bits: dict[str, float]
    kv_block: dict[str, int]
    defaults: dict[str, str]
    failures: tuple[Signature, ...]
    port_taken: str
    request_errors: str
    log: LogPatterns


@cache
def server_facts() -> ServerFacts:
    return load_document(shipped("engines") / "shared" / "server.yaml", ServerFacts)


@cache
def shared_knobs() -> dict[str, Knob]:
    return TypeAdapter(dict[str, Knob]).validate_python(_shared("knobs"))


@cache
def shared_types() -> dict[str, SpeculationType]:
    return TypeAdapter(dict[str, SpeculationType]).validate_python(_shared("speculation"))


def _shared(name: str) -> Any:
    return YAML(typ="safe").load(shipped("engines") / "shared" / f"{name}.yaml")


@cache
def dialects() -> dict[str, Dialect]:
    """The shipped dialects, the most particular first."""
    found = sorted(map(_shipped, shipped("engines").glob("*.yaml")), key=lambda dialect: -dialect.detect.rank)
    return {dialect.name: dialect for dialect in found}


def find_dialect(reference: str) -> Dialect:
    """A shipped dialect by its name, or a user's file."""
    if reference in dialects():
        return dialects()[reference]
    if reference.lower().endswith((".yaml", ".yml")):
        return _load(at_home(reference))
    raise BadInput(f"Unknown engine '{reference}'.", suggest(reference, dialects()))


@cache
def _shipped(path: Path) -> Dialect:
    """Most dialects extend the same one, and YAML is slow to read."""
    return _load(path)


def _load(path: Path) -> Dialect:
    own = load_document(path, Dialect)
    fields: dict[str, Any] = own.model_dump(exclude_unset=True)
    if own.extends:
        parents = {file.stem: file for file in sorted(shipped("engines").glob("*.yaml"))}
        if own.extends not in parents:
            raise BadInput(f"{path} extends '{own.extends}', which is no engine.", suggest(own.extends, parents))
        parent = _shipped(parents[own.extends]).model_dump(exclude_unset=True, exclude={"succeeds"})
        for name, changes in fields.pop("speculation", {}).items():
            inherited = parent["speculation"].get(name) or {}
            parent["speculation"][name] = None if changes is None else inherited | changes
        fields = parent | fields | {"knobs": parent.get("knobs", {}) | fields.get("knobs", {})}
    if fields.get("bare_drafter") == "none":
        del fields["bare_drafter"]
    dialect = Dialect.model_validate(fields | {"name": path.stem})
    if (bare := dialect.bare_drafter) and bare not in dialect.types:
        raise BadInput(
            f"In {path}, bare_drafter is '{bare}', which is none of its types.", suggest(bare, dialect.types)
        )
    return dialect
