"""What the checks found out about one config."""

from dataclasses import dataclass

from tuner.core.records import Finding


@dataclass(frozen=True)
class Depth:
    """A context that was filled and decoded from."""

    filled_tokens: int
    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    empty_decode_tokens_per_s: float
    peak_memory_mib: float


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
class Proof:
    findings: tuple[Finding, ...] = ()  # each one rules the config out
    notes: tuple[str, ...] = ()  # remarks, and what was not proved
    depth: Depth | None = None
