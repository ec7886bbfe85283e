"""The files under engines/: what each family of builds calls its flags, and what all of them share."""

from functools import cache
from pathlib import Path
from typing import Any

from tuner.core.documents import Document, load_document
from tuner.core.errors import BadInput, suggest
from tuner.core.paths import at_home, shipped
from tuner.core.records import Outcome


class Speculation(Document):
    """How a dialect spells one type of speculation."""

    type: str | None = None  # the value of --spec-type
    drafter: bool = False
    knobs: dict[str, str] = {}  # knob -> flag
    mirrors: dict[str, str] = {}  # knob -> a second flag that must carry the same value
    flags: dict[str, str] = {}  # what it needs in order to run
    cpu_flags: dict[str, str] = {}  # and what it needs on a CPU
    at_most: dict[str, int] = {}
    defaults: dict[str, int] = {}  # of knobs whose default this type changes


class Detect(Document):
    """Of the dialects whose words all stand among the flags and values in --help, the highest rank is chosen."""

    rank: int
    words: tuple[str, ...]


class Dialect(Document):
    name: str = ""
    title: str
    extends: str | None = None
    detect: Detect
    chains: bool = False
    bare_drafter: str | None = None  # the type that a drafter switches on by itself
    launch_flags: tuple[str, ...] = ()
    kv_types: tuple[str, ...] = ()
    kv_bits: dict[str, float] = {}
    defaults: dict[str, str] = {}
    spellings: dict[str, str] = {}  # long name -> the spelling to write
    aliases: dict[str, str] = {}  # another dialect's long name -> the flag that it stands for here
    speculation: dict[str, Speculation | None] = {}  # null removes an inherited type

    @property
    def types(self) -> dict[str, Speculation]:
        return {name: speculation for name, speculation in self.speculation.items() if speculation}


class Signature(Document):
    outcome: Outcome
    texts: tuple[str, ...]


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
    droppable: frozenset[str]
    kv_bits: dict[str, float]
    kv_block: dict[str, int]
    defaults: dict[str, str]
    failures: tuple[Signature, ...]
    port_taken: str
    request_errors: str
    speculation_off: tuple[str, ...]
    kv_replaced: str


@cache
def server_facts() -> ServerFacts:
    return load_document(shipped("engines") / "shared" / "server.yaml", ServerFacts)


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
        parent = _shipped(parents[own.extends]).model_dump()
        for name, changes in fields.pop("speculation", {}).items():
            inherited = parent["speculation"].get(name) or {}
            parent["speculation"][name] = None if changes is None else inherited | changes
        fields = parent | fields
    dialect = Dialect.model_validate(fields | {"name": path.stem})
    if (bare := dialect.bare_drafter) and bare not in dialect.types:
        raise BadInput(
            f"In {path}, bare_drafter is '{bare}', which is none of its types.", suggest(bare, dialect.types)
        )
    return dialect
