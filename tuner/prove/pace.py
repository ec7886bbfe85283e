"""How fast a launch has been so far, by which the checks size their steps."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.history import Sample

RECENT = 4  # speed falls with depth, so older requests say little about the next
MIN_SECONDS = 1e-6


@dataclass(frozen=True)
class Pace:
    """By the client's clock, which is the one that a budget is charged by."""

    prompt_token_s: float
    output_token_s: float

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Pace":
        read = [sample.reply for sample in samples][-RECENT:]
        written = [sample.reply for sample in samples if sample.reply.decoded_tokens][-RECENT:]
        return cls(
            _each(sum(one.first_token_s for one in read), sum(one.prompt_tokens for one in read)),
            _each(sum(one.wall_s - one.first_token_s for one in written), sum(one.decoded_tokens for one in written)),
        )

    def seconds(self, prompt_tokens: float, output_tokens: float) -> float:
        return prompt_tokens * self.prompt_token_s + output_tokens * self.output_token_s

    def output_tokens(self, seconds: float, least: int, most: int) -> int:
        return min(max(int(seconds / self.output_token_s), least), most)


def _each(seconds: float, tokens: int) -> float:
    return max(seconds / max(tokens, 1), MIN_SECONDS)
