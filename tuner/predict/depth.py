"""The rounds that a drafter would have made at a smaller depth, from those that it made at a larger one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.predict.speculation import Drafter
from tuner.predict.work import CheckedDraft


class Guess(NamedTuple):
    offset: int  # tokens decoded before it
    drafted: int
    right: int
    steps: int  # of the drafter


def can_predict(seen: Drafter, wanted: Drafter) -> bool:
    if seen.only_as_seen or wanted.only_as_seen or seen.draft_min > 1:
        return seen == wanted
    return (seen.kind, seen.settings) == (wanted.kind, wanted.settings) and wanted.draft_max <= seen.draft_max


def guesses(rounds: Sequence[CheckedDraft], seen: Drafter, wanted: Drafter) -> list[Guess]:
    deep, offset = [], 0
    for round_ in rounds:
        if round_.drafted <= seen.draft_max:  # a longer draft came from the n-gram drafter of a chain
            deep.append((offset, round_.drafted, round_.right))
        offset += round_.tokens
    depth = wanted.draft_max
    # A draft model guesses from the text alone, so a long run would be found again by several short drafts. Other
    # drafters start afresh from the target's state each round, and their guesses decay with depth: those are cut.
    shallow = _split(deep, seen.draft_max, depth) if seen.is_whole_model else deep
    found = []
    for offset, drafted, right in shallow:
        steps = wanted.steps(drafted)
        if min(drafted, depth) >= wanted.draft_min:
            found.append(Guess(offset, min(drafted, depth), min(right, depth), steps))
        else:  # too short to be used, and so is the rest of it at each token that it would have got right
            found += [Guess(offset + at, 0, 0, max(steps - at, 1)) for at in range(min(right, depth) + 1)]
    return found


def _split(deep: list[tuple[int, int, int]], seen_depth: int, depth: int) -> Iterator[tuple[int, int, int]]:
    carried = 0
    for offset, drafted, right in deep:
        was_cut_short, never_doubted = right == seen_depth, drafted == seen_depth
        offset, drafted, right, carried = offset - carried, drafted + carried, right + carried, 0
        while right >= depth:
            yield offset, depth, depth
            offset, drafted, right = offset + depth + 1, drafted - depth - 1, right - depth - 1
        if was_cut_short:  # the run goes on into the next round
            carried = right + 1
        elif right >= 0:
            yield offset, depth if never_doubted else drafted, right
