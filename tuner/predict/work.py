"""What the server computes for a reply: the link between drafting, which is replayed, and time, which is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tuner.core.records import Round
from tuner.predict.speculation import Rollback


@dataclass
class Work:
    """`drafted` and `accepted` count as the server's own counters do."""

    prompt_tokens: int
    rollback: Rollback | None = None  # None where the model has no recurrent state
    passes: list[int] = field(default_factory=list)  # of the target, each as the drafted tokens that it checks
    drafter_steps: int = 0
    tokens: int = 0
    drafted: int = 0
    accepted: int = 0

    def add_plain(self, tokens: int) -> None:
        self.passes += [0] * tokens
        self.tokens += tokens

    def add_round(self, drafted: int, right: int) -> int:
        """Returns the drafted tokens that the round's last pass kept."""
        self.passes.append(drafted)
        self.drafted += drafted
        self.accepted += right
        if self.rollback and self.rollback.needs_second_pass(drafted, right):
            # The right tokens and the correction are run again as a draft, which passes and so earns a token more.
            right += 1
            self.passes.append(right)
            self.accepted += self.rollback.counts_correction
        self.tokens += right + 1
        return right


class CheckedDraft(NamedTuple):
    """What happened in one round, whichever way the engine counts it."""

    drafted: int
    right: int
    second_pass: bool
    ms: float

    @property
    def passes(self) -> list[int]:
        return [self.drafted, self.right + 1] if self.second_pass else [self.drafted]

    @property
    def tokens(self) -> int:
        return self.right + 1 + self.second_pass


def checked_drafts(rounds: Sequence[Round], rollback: Rollback | None) -> list[CheckedDraft]:
    """A second pass shows in a stream as one more accepted token, or else as a plain round before its draft."""
    found: list[CheckedDraft] = []
    for round_ in rounds:
        drafted, right, ms = round_.drafted, round_.accepted, round_.ms
        second_pass = False
        if rollback and rollback.needs_second_pass(drafted, right):
            if rollback.counts_correction:
                second_pass = right > 0
                right -= second_pass
            else:
                second_pass = True
                ms += found.pop().ms if found and not found[-1].drafted else 0
        found.append(CheckedDraft(drafted, min(right, drafted), second_pass, ms))
    return found
