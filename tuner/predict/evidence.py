"""What one launch tells about drafting: the rounds that any other config would make on its text."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from tuner.core.records import Reply, Round
from tuner.predict.depth import Guess, can_predict, guesses
from tuner.predict.passes import expected_counts, steps_of
from tuner.predict.regression import Floats
from tuner.predict.replay import replay, work_of
from tuner.predict.speculation import Drafter, Rollback, Speculation
from tuner.predict.transcript import Transcript
from tuner.predict.work import CheckedDraft, Work, checked_drafts

USUAL_ACCEPTANCE = 0.7  # of a drafter's next token, before it has been seen
IMAGINED_DEPTH = 16  # where a type's own is not known


@dataclass(frozen=True, slots=True)
class Tally:
    counts: Floats
    tokens: int
    accepted: int


class Evidence:
    def __init__(
        self, speculation: Speculation, replies: Sequence[Reply], is_recurrent: bool, per_launch: int | None = None
    ) -> None:
        self.speculation, self.is_recurrent, self._per_launch = speculation, is_recurrent, per_launch
        self.replies = tuple(reply for reply in replies if reply.decoded_tokens and reply.decode_ms > 0)
        self._with_ids = [reply for reply in self.replies if reply.prompt_ids and reply.output_ids]
        self._transcript = Transcript(self._with_ids)
        self.text = hash(tuple(self._transcript.tokens))
        self.prompts = [hash(reply.prompt_ids or _depth(reply)) for reply in self.replies]
        self._tallies: dict[tuple[Speculation, int], Tally | None] = {}

    def tally(self, wanted: Speculation, slots: int = 1) -> Tally | None:
        """The work that this speculation would do on this text, if the launch can tell."""
        if (wanted, slots) not in self._tallies:
            works = self.works(wanted)
            tokens, accepted = sum(work.tokens for work in works), sum(work.accepted for work in works)
            found = Tally(expected_counts(works, wanted.drafter, slots), tokens, accepted) if tokens else None
            self._tallies[wanted, slots] = found
        return self._tallies[wanted, slots]

    def works(self, wanted: Speculation) -> list[Work]:
        """For each reply, or none at all."""
        rollback, seen = self.rollback_of(wanted), self.speculation
        if not wanted.drafter:
            if wanted.ngram:
                return (
                    replay(wanted.ngram, self._transcript, rollback, None, self._per_launch) if self._with_ids else []
                )
            return [Work(_depth(r), None, [0] * r.decoded_tokens, tokens=r.decoded_tokens) for r in self.replies]
        if wanted == seen:
            made = ([Guess(0, it.drafted, it.right, steps_of(it, seen.drafter)) for it in one] for one in self.rounds)
            return [work_of(each, _depth(reply), rollback) for each, reply in zip(made, self.replies, strict=True)]
        if not seen.drafter or not can_predict(seen.drafter, wanted.drafter):
            return []
        if seen.ngram and not wanted.ngram:  # in a chain the drafter saw only the harder parts of the text
            return []
        found = [guesses(rounds, seen.drafter, wanted.drafter) for rounds in self.rounds]
        if not wanted.ngram:
            return [work_of(each, _depth(reply), rollback) for each, reply in zip(found, self.replies, strict=True)]
        can_replay = any(found) and len(self._with_ids) == len(self.replies)
        return replay(wanted.ngram, self._transcript, rollback, found, self._per_launch) if can_replay else []

    def rollback_of(self, speculation: Speculation) -> Rollback | None:
        return speculation.rollback if self.is_recurrent else None

    @cached_property
    def rounds(self) -> list[list[CheckedDraft]]:
        return [checked_drafts(reply.rounds, self.rollback_of(self.speculation)) for reply in self.replies]

    @cached_property
    def rounds_ratio(self) -> float:
        """The rounds that the server counted over those of the n-gram rule. Far from 1, it drafts by another."""
        tally = self.tally(self.speculation) if self.speculation.ngram and not self.speculation.drafter else None
        rounds = sum(reply.decoded_tokens - reply.accepted for reply in self._with_ids)
        return rounds / (tally.tokens - tally.accepted) if tally and rounds > 0 else 1


evidence_of = lru_cache(maxsize=256)(Evidence)


def imagined(wanted: Speculation, evidence: Sequence[Evidence]) -> Evidence:
    """For what no launch can tell: rounds drawn by chance, at the acceptance that the drafter has shown so far."""
    drafter = wanted.drafter or Drafter("", "lookup", 1)
    alike = [one for one in evidence if (it := one.speculation.drafter) and it.kind == drafter.kind and any(one.rounds)]
    drafts = [one for seen in alike for rounds in seen.rounds for one in rounds if one.drafted]
    right, wrong = sum(one.right for one in drafts), sum(one.right < one.drafted for one in drafts)
    chance = round((right + 10 * USUAL_ACCEPTANCE) / (right + wrong + 10), 2) if drafter.family != "lookup" else 0
    return _drawn(wanted, evidence[0], chance)


@lru_cache(maxsize=256)
def _drawn(wanted: Speculation, text: Evidence, chance: float) -> Evidence:
    """Each drafted token is right by the same chance. An n-gram type that cannot be replayed drafts nothing."""
    depth = min(wanted.drafter.draft_max, IMAGINED_DEPTH) if wanted.drafter and chance else 0
    rng, replies = random.Random(0), []
    for reply in text.replies:
        runs = (
            next(n for n in range(depth + 1) if n == depth or rng.random() > chance)
            for _ in range(reply.decoded_tokens)
        )
        replies.append(replace(reply, rounds=tuple(Round(depth, run, 0) for run in runs)))
    alone = Evidence(replace(wanted, ngram=None), replies, text.is_recurrent)
    return alone if alone.tally(wanted) else Evidence(wanted, replies, text.is_recurrent)


def _depth(reply: Reply) -> int:
    return reply.prompt_tokens + reply.cached_tokens
