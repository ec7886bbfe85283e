"""What one night leaves behind."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict

from tuner.core.history import Study, build_of
from tuner.core.records import ONE_USER, Finding, Knobs, Load, Value
from tuner.core.statistics import Interval
from tuner.describe.shape import other_weights
from tuner.prove.estimate import Argv
from tuner.prove.proof import Depth, Unchecked
from tuner.setup.sizing import Sizing
from tuner.store.store import Store

NIGHTLY = "nightly"


class Status(StrEnum):
    REFERENCE = "reference"  # the first night of a server, or an accepted one: later nights are held to it
    OK = "ok"
    NOISY = "noisy"  # the measurements cannot tell whether anything was lost
    REGRESSION = "regression"
    FAILED = "failed"  # the config does not run, or does not pass its proofs


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Circumstances(_Frozen):
    """What can change from night to night."""

    engine: str
    driver: str | None = None
    power_limit_w: float | None = None
    model: str = ""  # the files' fingerprints
    drafter: str | None = None
    model_weights: str = ""  # and the digests of their weights
    drafter_weights: str = ""
    flags: tuple[str, ...] = ()  # as deployed, each with its value
    env: dict[str, str] = {}

    @property
    def config(self) -> list[str]:
        return [*self.flags, *(f"{name}={value}" for name, value in self.env.items())]

    def has_config_of(self, other: "Circumstances") -> bool:
        return set(self.config) == set(other.config)

    def has_server_of(self, other: "Circumstances") -> bool:
        return self.has_config_of(other) and build_of(self.engine) == build_of(other.engine)

    def differences(self, before: "Circumstances") -> list[str]:
        found = []
        if not self.has_config_of(before):
            added = " ".join(one for one in self.config if one not in before.config)
            removed = " ".join(one for one in before.config if one not in self.config)
            edit = f"{added} in place of {removed}" if added and removed else added
            found.append(f"the config, with {edit}" if edit else f"the config, without {removed}")
        if build_of(self.engine) != build_of(before.engine):
            found.append(f"the engine, from {before.engine} to {self.engine}")
        return found + self.other_differences(before)

    def other_differences(self, before: "Circumstances") -> list[str]:
        """Those that running the earlier server again does not undo."""
        found = {
            f"the driver, from {before.driver} to {self.driver}": self.driver != before.driver,
            f"the power limit, from {before.power_limit_w or 0:g} to {self.power_limit_w or 0:g} W": (
                self.power_limit_w != before.power_limit_w
            ),
            "the model file": self.model != before.model or other_weights(before.model_weights, self.model_weights),
            "the drafter's file": (
                self.drafter != before.drafter or other_weights(before.drafter_weights, self.drafter_weights)
            ),
        }
        return [name for name, differs in found.items() if differs]


class Comparison(_Frozen):
    """Tonight over something earlier. Every ratio is a speed, so below 1 is worse."""

    against: str
    rounds: int
    ratios: dict[str, Interval]
    best_round: dict[str, float]
    pinned_replies: int = 0  # that tokens per round were compared on; 0 where those are of the timed replies


class TextCounts(_Frozen):
    """The deployed drafter's rounds on a pinned text."""

    text_run_id: int  # the night whose last counting launch holds the text
    terms: dict[str, Value]  # that the text and its counts depend on, other than the drafter's file and the engine
    tokens: int
    rounds: dict[str, int]  # by request

    @property
    def tokens_per_round(self) -> float:
        return self.tokens / max(sum(self.rounds.values()), 1)

    def holds_for(self, terms: Knobs) -> bool:
        """A knob that only one of two engines has is no difference."""
        return all(terms.get(name, value) == value for name, value in self.terms.items())


class Offer(_Frozen):
    """A config that the night's search confirmed and proved to be better."""

    argv: Argv
    diff: tuple[str, ...]
    speedup: Interval | None


class Night(_Frozen):
    run_id: int
    started_at: float
    watched: str  # the same for nights of one card and one workload, which alone can be compared
    status: Status
    surroundings: Circumstances
    argv: Argv  # in that engine's words
    program: tuple[str, ...] = ()  # with links resolved, so that it still names this build when they have moved
    image: str | None = None  # by its digest
    sizing: Sizing | None = None
    load: Load = ONE_USER  # that it was timed under
    disturbed: bool = False

    seconds_per_request: float | None = None  # the figures are None where it served nothing
    decode_tokens_per_s: float | None = None
    prefill_tokens_per_s: float | None = None
    seconds_per_round: float | None = None
    tokens_per_round: float | None = None  # of `counts`, or else of the timed replies
    counts: TextCounts | None = None
    acceptance: float | None = None
    peak_memory_mib: float | None = None
    context_tokens: int | None = None
    depth: Depth | None = None

    comparisons: tuple[Comparison, ...] = ()
    findings: tuple[Finding, ...] = ()
    gains: tuple[str, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    explanation: str = ""
    notes: tuple[str, ...] = ()
    offer: Offer | None = None

    def having(self, **fields: Any) -> "Night":
        return self.model_copy(update=fields)

    @property
    def engine(self) -> str:
        return self.surroundings.engine

    @property
    def is_good(self) -> bool:
        return self.status in (Status.REFERENCE, Status.OK)


def nights(store: Store, study: Study) -> list[Night]:
    """The oldest first. A night that was interrupted is not among them."""
    return [Night.model_validate(run.conclusion) for run in store.runs(study) if run.kind == NIGHTLY and run.conclusion]
