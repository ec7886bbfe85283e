"""The server's draft-and-check loop, run over text that is already known."""

from bisect import bisect_left
from collections.abc import Sequence

from tuner.predict.depth import Guess
from tuner.predict.ngrams import NgramRule, rule_for
from tuner.predict.speculation import Ngram, Rollback
from tuner.predict.transcript import Span, Transcript
from tuner.predict.work import Work


def replay(
    ngram: Ngram,
    transcript: Transcript,
    rollback: Rollback | None,
    fallbacks: Sequence[Sequence[Guess]] | None = None,
    per_launch: int | None = None,
) -> list[Work]:
    """One result for each request. `fallbacks` are the guesses of a chain's other drafter, for each request.

    The rule starts afresh after `per_launch` requests. A table that had learnt from hundreds of a workload's similar
    prompts would promise a speed that no timed launch can bear out.
    """
    works = []
    for index, span in enumerate(transcript.spans):
        if index % (per_launch or len(transcript.spans)) == 0:
            rule = rule_for(ngram, transcript)
        works.append(_replay_reply(rule, span, rollback, fallbacks[index] if fallbacks else ()))
    return works


def work_of(guesses: Sequence[Guess], prompt_tokens: int, rollback: Rollback | None) -> Work:
    work = Work(prompt_tokens, rollback)
    for guess in guesses:
        work.add_round(guess.drafted, guess.right)
        work.drafter_steps += guess.steps
    return work


def _replay_reply(rule: NgramRule, span: Span, rollback: Rollback | None, fallback: Sequence[Guess]) -> Work:
    rule.begin(span)
    work, next_chance = Work(span.output - span.start, rollback), rule.next_chance
    at, last = span.output, span.last
    end = last - span.hit_limit  # with one token to go, the server does not ask its drafter
    while at < end:
        if not fallback and next_chance[at] > at:  # most of a text is new, and is crossed in one step
            since, at = at, min(next_chance[at], end)
            rule.cross(since, at - 1)
            work.add_plain(at - since)
            if at == end:
                break
        proposed, right = rule.propose(at)
        drafted = proposed
        if not proposed and fallback:
            # The round that began next stands in: the one that covers this token is more likely to be a long one.
            guess = fallback[min(bisect_left(fallback, (at - span.output,)), len(fallback) - 1)]
            drafted, right = guess.drafted, guess.right
            work.drafter_steps += guess.steps
        if span.hit_limit:
            drafted = min(drafted, last - at - 1)
        accepted = work.add_round(drafted, min(right, drafted))
        if proposed and drafted:
            rule.learn(proposed, accepted)
        at += accepted + 1
    work.add_plain(max(last - at, 0))
    work.tokens = max(last - span.output, 0)  # the last round may run past the end of the text
    return work
