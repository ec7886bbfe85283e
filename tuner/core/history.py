"""What a study leaves behind. Fronts, verdicts and models are all derived from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from tuner.core.records import ONE_USER, Config, Load, Outcome, Reply, Request


class Purpose(StrEnum):
    SEARCH = "search"
    SIZING = "sizing"
    COUNT = "count"  # on many slots, for the tokens per round
    TEXT = "text"  # likewise, on the search's prompts
    CONFIRM = "confirm"
    PROVE = "prove"
    QUALITY = "quality"
    DISTURBED = "disturbed"  # set aside, and taken again


@dataclass(frozen=True, slots=True)
class Sample:
    """One request of a launch."""

    request_id: str
    kind: str
    reply: Reply
    timed: bool = True
    continues: bool = False
    seed: int | None = None
    flaw: str = ""
    load: Load = ONE_USER
    planned_s: float = 0.0  # when it was due, on a clock that runs while the launch serves this load
    started_s: float = 0.0  # when it was sent
    pinned: bool = False  # its text was dictated, so its counts hold and its times do not
    reread_tokens: int = 0  # of its conversation's history, which the server had read before
    reread_cause: str = ""
    stretch: float = 1.0  # latency over time in a slot, of all requests that were served with it under a load

    @classmethod
    def of(cls, request: Request, reply: Reply) -> "Sample":
        return cls(request.id, request.kind, reply, request.timed, request.continues, request.seed)

    @property
    def counts(self) -> bool:
        return self.timed and not self.flaw

    @property
    def ttft_s(self) -> float:
        """From the planned start, so that no queue hides."""
        return self.started_s - self.planned_s + self.reply.first_token_s

    @property
    def latency_s(self) -> float:
        return self.started_s - self.planned_s + self.reply.wall_s

    @property
    def tpot_s(self) -> float | None:
        """The time for each output token after the first, by the client's clock."""
        reply = self.reply
        return (reply.wall_s - reply.first_token_s) / reply.decoded_tokens if reply.decoded_tokens else None


@dataclass(frozen=True)
class Launch:
    config: Config
    purpose: Purpose
    samples: tuple[Sample, ...] = ()
    outcome: Outcome = Outcome.OK
    message: str = ""
    round: int = 0  # launches of one round of one run answered the same prompts
    engine: str = ""
    load_s: float = 0.0
    total_s: float = 0.0
    context_tokens: int = 0
    peak_memory_mib: float = 0.0  # on all devices together
    log_path: str = ""
    log_tail: str = ""  # of a failed launch
    load: Load = ONE_USER  # the one that its figures are of: the first that it was timed under
    peak_memory_by_device_mib: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def counted(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.counts and sample.load == self.load]

    @property
    def loads(self) -> list[Load]:
        return list(dict.fromkeys(sample.load for sample in self.samples if sample.counts))

    def under(self, load: Load) -> "Launch":
        """The same launch, for its figures under another of its loads."""
        return replace(self, load=load)

    @property
    def serves(self) -> bool:
        """In effect or not. One launch has too few replies to prove bad output."""
        return bool(self.counted) and self.outcome in (Outcome.OK, Outcome.NOT_IN_EFFECT, Outcome.BAD_OUTPUT)

    @property
    def disturbance(self) -> str:
        return next((sample.reply.disturbance for sample in self.counted if sample.reply.disturbance), "")


@dataclass(frozen=True)
class Trial:
    config: Config
    outcome: Outcome
    message: str = ""
    seconds: float = 0.0
    launch: Launch | None = None  # none where the fit check ruled it out
    run_id: int = 0


@dataclass(frozen=True)
class Study:
    id: int
    name: str
    spec: Mapping[str, Any]
    sizing: Mapping[str, Any] | None
    created_at: float


def build_of(engine: str) -> str:
    """An engine's identity is a path or a tag, then a digest. Two machines may keep one build in different places."""
    return engine.rpartition(" (")[2].removesuffix(")")
