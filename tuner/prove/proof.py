"""What the checks found out about one config."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from tuner.core.records import Finding


class Check(StrEnum):
    """What a proof vouches for."""

    CONTEXT = "context"
    IMAGE = "image"
    LOAD = "load"
    STEADY_SPEED = "steady-speed"
    OUTPUT = "output"
    KV_QUALITY = "kv-quality"
    PROMPT_CACHE = "prompt-cache"


@dataclass(frozen=True)
class Unchecked:
    """A check that was left out or cut short. It is no finding, and no pass either."""

    check: Check
    message: str


@dataclass(frozen=True)
class Depth:
    """A context that was filled and decoded from."""

    filled_tokens: int
    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    empty_decode_tokens_per_s: float
    peak_memory_mib: float
    context_tokens: int | None = None  # what there was to fill; version 0.1.0 did not store it


@dataclass(frozen=True)
class Quality:
    """A cache type's loss against a more precise one, at depth."""

    kv_type: str
    reference: str
    depth_tokens: int
    divergence: float  # mean Kullback-Leibler divergence of the next token, in nats
    same_top_token: float  # share of positions
    recall: float  # share of planted facts
    reference_recall: float


@dataclass(frozen=True)
class Divergence:
    """Another model against the user's own, on replies to the user's prompts."""

    nats: float  # mean Kullback-Leibler divergence of the next token
    same_top_token: float  # share of positions
    prompts: int
    positions: int


@dataclass(frozen=True)
class Proof:
    findings: tuple[Finding, ...] = ()  # each one rules the config out
    notes: tuple[str, ...] = ()  # remarks, which ask for no further check
    depth: Depth | None = None
    unchecked: tuple[Unchecked, ...] = ()

    @classmethod
    def without(cls, *checks: Check, why: str) -> "Proof":
        return cls(unchecked=tuple(Unchecked(check, why) for check in checks))

    def __add__(self, other: "Proof") -> "Proof":
        return Proof(
            self.findings + other.findings,
            self.notes + other.notes,
            self.depth or other.depth,
            self.unchecked + other.unchecked,
        )

    def after(self, earlier: "Proof", tried: Iterable[Check]) -> "Proof":
        """What an earlier run found out stands, until the same check has been made again in full."""
        made = set(tried) - {one.check for one in self.unchecked}
        redone = {"depth": Check.CONTEXT in made}
        standing = [
            one for one in earlier.findings if not redone.get(one.kind, {Check.STEADY_SPEED, Check.OUTPUT} <= made)
        ]
        proof = replace(self, findings=self.findings or tuple(standing))
        was_filled = earlier.depth and earlier.depth.context_tokens and not earlier.lacks(Check.CONTEXT)
        if not (was_filled and self.lacks(Check.CONTEXT)):
            return proof
        return replace(
            proof, depth=earlier.depth, unchecked=tuple(one for one in self.unchecked if one.check != Check.CONTEXT)
        )

    def lacks(self, check: Check) -> bool:
        return any(one.check == check for one in self.unchecked)

    @property
    def all_notes(self) -> tuple[str, ...]:
        """The remarks, then why each check was not made."""
        return (*self.notes, *dict.fromkeys(one.message for one in self.unchecked))
