"""What each of llama.cpp's n-gram drafters would propose on a known text.

Positions are the transcript's. "At" a position, its token has just been sampled and the draft is for those after it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from tuner.predict.speculation import Ngram
from tuner.predict.transcript import Span, Transcript

Proposal = tuple[int, int]
"""How many tokens are drafted, and how many of them are right."""

_NOTHING = (0, 0)


class NgramRule(ABC):
    def __init__(self, ngram: Ngram, transcript: Transcript) -> None:
        self.ngram, self.transcript = ngram, transcript
        self.grams = transcript.grams(ngram.size)
        self.next_chance = self.grams.next_repeat_in_request  # before it there is nothing to propose
        self.span = Span(0, 0, -1, False)

    def begin(self, span: Span) -> None:
        self.span = span

    @abstractmethod
    def propose(self, at: int) -> Proposal: ...

    def cross(self, first: int, last: int) -> None:  # noqa: B027 (only ngram-mod keeps time)
        """Stands for proposing at each of these positions, none of which is a chance."""

    def learn(self, drafted: int, accepted: int) -> None:  # noqa: B027 (ngram-simple learns nothing)
        """The fate of the last proposal."""

    def _copy(self, at: int, source: int, length: int) -> Proposal:
        return length, self.transcript.agreeing(at, source, min(length, self.span.last - at))


class _Simple(NgramRule):
    """Copies what followed the latest occurrence in this request, unless that is shorter than the n-gram."""

    def propose(self, at: int) -> Proposal:
        size, start = self.ngram.size, self.span.start
        source = self.grams.previous[at]
        if source == at - 1:
            source = self.grams.previous[source]
        length = min(self.ngram.draft_max, at - source - 1)
        if source < start + size or length < size or at - start <= size + self.ngram.draft_max + 1:
            return _NOTHING
        return self._copy(at, source, length)


class _Mod(NgramRule):
    """Chains look-ups in one table of each n-gram's latest successor, which outlives the request.

    The table lags behind the reply, and is emptied after a streak of poor drafts. Its hash collisions are left out.
    """

    _LAG_TOKENS = 32

    def __init__(self, ngram: Ngram, transcript: Transcript) -> None:
        super().__init__(ngram, transcript)
        self.next_chance = self.grams.next_repeat
        self._is_learnt = bytearray(len(transcript.tokens))
        self._oldest = self._learnt_to = self._due = self._poor = 0
        self._period = max(self._LAG_TOKENS + 1 - ngram.size, 1)

    def begin(self, span: Span) -> None:
        super().begin(span)
        self._learnt_to = span.start
        self._learn_to(span.output)

    def _learn_to(self, position: int) -> None:
        """The server reads only tokens that it has evaluated, so the last n-gram has no successor yet."""
        self._is_learnt[self._learnt_to : position - 1] = b"\1" * (position - 1 - self._learnt_to)
        self._learnt_to, self._due = position - 1, position + self._period

    def cross(self, first: int, last: int) -> None:
        if last >= self._due:
            self._learn_to(last - (last - max(self._due, first)) % self._period)

    def propose(self, at: int) -> Proposal:
        self.cross(at, at)
        previous, following, longest = self.grams.previous, self.grams.following, self.ngram.draft_max
        is_learnt, oldest, learnt_to, room = self._is_learnt, self._oldest, self._learnt_to, self.span.last - at
        source, drafted, right = at, 0, 0
        while drafted < longest:
            while following[source] < learnt_to:
                source = following[source]
            while source >= oldest and not is_learnt[source]:
                source = previous[source]
            if source < oldest:
                return _NOTHING if drafted < self.ngram.draft_min else (drafted, right)
            # The chain follows the text from here, until an n-gram is unlearnt or has a later occurrence.
            end = min(source + longest - drafted, is_learnt.find(0, source))
            fork = self.grams.next_recurring[source + 1]
            while fork < end and following[fork] >= learnt_to:
                fork += 1
            length = min(end, fork) - source
            if right == drafted:
                right += self.transcript.agreeing(at + drafted, source, min(length, room - drafted))
            source, drafted = source + length, drafted + length
        return drafted, right

    def learn(self, drafted: int, accepted: int) -> None:
        lookup = self.ngram.lookup
        self._poor = self._poor + 1 if accepted < lookup.reset_share * drafted else 0
        if self._poor == lookup.reset_streak:
            start = self.span.start  # it reads this request again at its next chance
            self._is_learnt[start : self._learnt_to] = bytes(self._learnt_to - start)
            self._poor, self._oldest, self._learnt_to, self._due = 0, start, start, start + self._LAG_TOKENS + 1


@dataclass
class _Continuation:
    offset: int
    longest: int  # the last draft's accepted length is the next one's limit
    count: int = 0


@dataclass
class _Key:
    offset: int  # in a later request the key stands for whichever n-gram ends there
    continuations: list[_Continuation] = field(default_factory=list)
    hits: int = 0
    counted_to: int = 0


class _Map(NgramRule):
    """Copies from the occurrence it indexed first; k4v also wants repeated hits and a dominant continuation.

    The index holds offsets into the request, and a new request is indexed only from where the one before left off.
    So the start of a prompt is invisible, unless the previous request began with the same tokens.
    """

    _CONTINUATIONS = 4

    def __init__(self, ngram: Ngram, transcript: Transcript) -> None:
        super().__init__(ngram, transcript)
        self._ids = self.grams.ids.data
        self._offsets = np.zeros(len(transcript.tokens), np.int32)  # by n-gram, where it ends; 0 if not indexed
        self._indexed_to = ngram.size - 1
        self._keys: list[_Key] = []
        self._key_of: dict[int, _Key] = {}
        self._drafted = _Continuation(0, 0)

    def begin(self, span: Span) -> None:
        size, before = self.ngram.size, self.span
        prompt_tokens, kept_tokens = span.output - span.start, before.output - before.start
        if prompt_tokens < before.last - 1 - before.start:
            if self.ngram.lookup.reindexes_shorter_prompt and prompt_tokens < kept_tokens:
                kept_tokens = max(prompt_tokens - size - self.ngram.draft_max, 1)
            self._indexed_to = kept_tokens + size - 2
            self._offsets[self._offsets > self._indexed_to] = 0
            self._keys = [key for key in self._keys if key.offset <= self._indexed_to]
        else:
            self._index(before.output + size, before.last - 1, keep_latest=False)
            self._indexed_to = max(self._indexed_to, self._newest(before.last - 1) - before.start)
        super().begin(span)
        self._index(span.start, span.output, keep_latest=True)
        within = [key for key in reversed(self._keys) if span.start + key.offset <= span.last]
        self._key_of = {self._ids[span.start + key.offset]: key for key in within}

    def _newest(self, at: int) -> int:
        """An occurrence counts once a whole draft follows it."""
        return at - self.ngram.draft_max - 2

    def _index(self, first: int, at: int, *, keep_latest: bool) -> None:
        ends = np.arange(max(first, self.span.start + self._indexed_to + 1), self._newest(at) + 1)
        ends = ends[self._offsets[self.grams.ids[ends]] == 0][:: 1 if keep_latest else -1]
        self._offsets[self.grams.ids[ends]] = ends - self.span.start

    def _source(self, at: int) -> int | None:
        start, newest = self.span.start, self._newest(at)
        if offset := self._offsets.item(self._ids[at]):
            if start + offset < newest and self._ids[start + offset] == self._ids[at]:
                return start + offset
            # A stale offset hides the n-gram, except from the first look, which searches the new prompt itself.
            source = self.grams.previous[at] if at == self.span.output else -1
            while source > max(newest, -1):
                source = self.grams.previous[source]
            return source if source > start + self._indexed_to else None
        oldest = max(self.span.output + self.ngram.size, start + self._indexed_to + 1)
        source = at
        while self.grams.previous[source] >= oldest:
            source = self.grams.previous[source]
        return source if source <= newest else None

    def propose(self, at: int) -> Proposal:
        source = self._source(at)
        if source is None:
            return _NOTHING
        gram, offset = self._ids[at], source - self.span.start
        if gram not in self._key_of:
            self._key_of[gram] = _Key(offset)
            self._keys.append(self._key_of[gram])
        key = self._key_of[gram]
        key.hits += 1
        if key.hits < self.ngram.min_hits:
            return _NOTHING
        if self.ngram.lookup.rule == "map-k4v":
            self._count_continuations(key, source)
        elif not key.continuations:
            key.continuations.append(_Continuation(offset, self.ngram.draft_max))
        counts = [continuation.count for continuation in key.continuations]
        if not counts or 3 * max(counts) < 2 * sum(counts):
            return _NOTHING
        self._drafted = key.continuations[counts.index(max(counts))]
        return self._copy(at, source, self._drafted.longest)

    def _count_continuations(self, key: _Key, source: int) -> None:
        """From the last source counted up to this one, both included: so a source that recurs comes to dominate."""
        start, tokens, length = self.span.start, self.transcript.tokens, self.ngram.draft_max
        ends, end = [], source
        while end >= start + key.counted_to:
            ends.append(end)
            end = self.grams.previous[end]
        key.counted_to = source - start
        for end in reversed(ends):
            for known in key.continuations:
                other = start + known.offset
                if other == end or tokens[other + 1 : other + 1 + length] == tokens[end + 1 : end + 1 + length]:
                    known.count += 1
                    break
            else:
                if len(key.continuations) < self._CONTINUATIONS:
                    key.continuations.append(_Continuation(end - start, length, count=1))

    def learn(self, drafted: int, accepted: int) -> None:
        self._drafted.longest = min(accepted, self.ngram.draft_max)


_RULES: dict[str, type[NgramRule]] = {"simple": _Simple, "mod": _Mod, "map-k": _Map, "map-k4v": _Map}


def rule_for(ngram: Ngram, transcript: Transcript) -> NgramRule:
    return _RULES[ngram.lookup.rule](ngram, transcript)
