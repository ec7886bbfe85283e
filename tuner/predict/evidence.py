"""What one launch tells about decoding: how long its work took, and what other configs would do on its text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from tuner.core.records import Reply
from tuner.predict.depth import can_predict, guesses
from tuner.predict.regression import Floats
from tuner.predict.replay import replay, work_of
from tuner.predict.round_time import Timing, count_each_pass, count_passes, with_steps
from tuner.predict.speculation import Rollback, Speculation
from tuner.predict.transcript import Transcript
from tuner.predict.work import Work, checked_drafts


@dataclass(frozen=True, slots=True)
class Tally:
    counts: Floats
    tokens: int
    accepted: int


class Evidence:
    def __init__(self, speculation: Speculation, replies: Sequence[Reply], is_recurrent: bool) -> None:
        self.speculation, self._is_recurrent = speculation, is_recurrent
        self._replies = [reply for reply in replies if reply.decoded_tokens and reply.decode_ms > 0]
        self._with_ids = [reply for reply in self._replies if reply.prompt_ids and reply.output_ids]
        self._transcript = Transcript(self._with_ids)
        self.text = hash(tuple(self._transcript.tokens))
        self.prompts = [hash(reply.prompt_ids or _depth(reply)) for reply in self._replies]
        self._tallies: dict[Speculation, Tally | None] = {}

    def tally(self, wanted: Speculation) -> Tally | None:
        """The work that this speculation would do on this launch's text, if the launch can tell."""
        if wanted not in self._tallies:
            works, family = self._works(wanted), wanted.drafter.family if wanted.drafter else None
            self._tallies[wanted] = _tally(works, family) if sum(work.tokens for work in works) else None
        return self._tallies[wanted]

    def _rollback(self, speculation: Speculation) -> Rollback | None:
        return speculation.rollback if self._is_recurrent else None

    def _works(self, wanted: Speculation) -> list[Work]:
        rollback = self._rollback(wanted)
        if not wanted.drafter:
            if wanted.ngram:
                return replay(wanted.ngram, self._transcript, rollback) if self._with_ids else []
            return [Work(_depth(r), None, [0] * r.decoded_tokens, tokens=r.decoded_tokens) for r in self._replies]
        seen = self.speculation
        if not seen.drafter or not can_predict(seen.drafter, wanted.drafter):
            return []
        if seen.ngram and not wanted.ngram:  # in a chain the drafter saw only the harder parts of the text
            return []
        replies = self._with_ids if wanted.ngram else self._replies
        checked = (checked_drafts(reply.rounds, self._rollback(seen)) for reply in replies)
        found = [guesses(rounds, seen.drafter, wanted.drafter) for rounds in checked]
        if wanted.ngram:
            return replay(wanted.ngram, self._transcript, rollback, fallbacks=found) if any(found) else []
        return [work_of(each, _depth(r), rollback) for each, r in zip(found, replies, strict=True)]

    @cached_property
    def replay_miss(self) -> float | None:
        """How far the n-gram rule is from this launch's own count of rounds, as a share of that count."""
        if not self.speculation.ngram or self.speculation.drafter:
            return None
        tally = self.tally(self.speculation)
        rounds = sum(reply.decoded_tokens - reply.accepted for reply in self._with_ids)
        return abs((tally.tokens - tally.accepted) / rounds - 1) if tally and rounds > 0 else None

    @cached_property
    def timings(self) -> list[Timing]:
        """By kind of round where the stream showed rounds, and otherwise by reply, where the rounds can be replayed."""
        speculation = self.speculation
        found = [timing for reply in self._replies for timing in self._round_timings(reply, speculation)]
        if not speculation.drafter:
            replies = self._with_ids if speculation.ngram else self._replies
            pairs = zip(replies, self._works(speculation), strict=True)
            found += [Timing(_tally([w], None).counts, r.decode_ms) for r, w in pairs if w.passes and not r.rounds]
        return found

    def _round_timings(self, reply: Reply, speculation: Speculation) -> Iterator[Timing]:
        drafter = speculation.drafter
        family = drafter.family if drafter else None
        passes: list[int] = []
        rows_of: dict[int, list[int]] = defaultdict(list)
        ms: dict[int, float] = defaultdict(float)
        steps: dict[int, int] = defaultdict(int)
        for round_ in checked_drafts(reply.rounds, self._rollback(speculation)):
            first, group = len(passes), round_.drafted.bit_length()
            passes += round_.passes
            rows_of[group] += range(first, len(passes))
            ms[group] += round_.ms
            if drafter and round_.drafted <= drafter.draft_max:
                steps[group] += drafter.steps(round_.drafted)
        rows = count_each_pass(passes, _depth(reply), family)
        for group, indices in rows_of.items():
            if ms[group] > 0:
                yield Timing(with_steps(rows[indices].sum(axis=0), family, steps[group]), ms[group])


def _depth(reply: Reply) -> int:
    return reply.prompt_tokens + reply.cached_tokens


def _tally(works: Sequence[Work], family: str | None) -> Tally:
    passes = list(chain.from_iterable(work.passes for work in works))
    depth = sum(len(work.passes) * work.prompt_tokens for work in works) // len(passes)
    counts = count_passes(passes, depth, family, sum(work.drafter_steps for work in works))
    return Tally(counts, sum(work.tokens for work in works), sum(work.accepted for work in works))
