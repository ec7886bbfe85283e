"""Whether speculation changes what the model writes.

Checking a draft in one batch rounds differently from decoding token by token, so greedy text may part ways where two
tokens are nearly tied. Drift is a token that the plain model finds far less likely than its own choice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.core.records import Finding
from tuner.measure.runner import Session
from tuner.prove.long_prompt import ChatTemplate, Clock, Ids, story_of
from tuner.prove.pace import Pace
from tuner.prove.proof import Check, Proof

TEXTS = 4
MIN_TEXT_TOKENS, MAX_TEXT_TOKENS = 24, 64
PASSAGE_TOKENS, CUE_TOKENS = 72, 26  # a cue longer than ngram-mod's usual match of 24
TOP = 20
CHUNK_TOKENS = 12  # what the plain model writes past a difference is wasted
BATCH_TOKENS = 4
NOISE_MARGIN = 3  # a few dozen positions do not show the largest rounding error
MIN_THRESHOLD_NATS = 0.5
MIN_CHECKED_TOKENS = 128  # a planted fault that showed in 256 tokens did not in 64
MIN_DRIFTED_TOKENS = 2  # in a mixture of experts, one rounding error can switch an expert

Logprobs = Mapping[int, float]


@dataclass(frozen=True)
class Text:
    prompt: Ids
    output: Ids
    drafted: int


@dataclass(frozen=True)
class TokenComparison:
    tokens: int
    gaps: tuple[float, ...]  # for each token that differs, by how many nats the plain model prefers its own
    noise: float  # the most that batching alone moved such a gap

    @property
    def threshold(self) -> float:
        return max(NOISE_MARGIN * self.noise, MIN_THRESHOLD_NATS)


def least_seconds(pace: Pace) -> float:
    """To write one short text and to follow it, without the second launch's start."""
    return 2 * pace.seconds(2 * PASSAGE_TOKENS, MIN_TEXT_TOKENS)


def write_texts(session: Session, now: Clock, until: float, count: int = TEXTS) -> list[Text]:
    """Greedy replies under speculation. Every other one is a copy, on which even an n-gram drafter drafts."""
    server = session.server
    template = ChatTemplate.of(server)
    story = story_of(server)[-TEXTS * PASSAGE_TOKENS :]  # its start is the depth check's
    texts: list[Text] = []
    for number in range(count):
        pace = Pace.of(session.samples)
        if number and now() + pace.seconds(PASSAGE_TOKENS + CUE_TOKENS, MIN_TEXT_TOKENS) > until:
            break
        passage = story[number * PASSAGE_TOKENS :][:PASSAGE_TOKENS]
        asked = server.tokenize("Tell a long story.") if number % 2 else server.tokenize("Repeat this:\n") + passage
        prompt = template.opening + asked + template.closing + passage[:CUE_TOKENS]
        tokens = pace.output_tokens((until - now()) / 2, MIN_TEXT_TOKENS, MAX_TEXT_TOKENS)
        if len(prompt) + tokens >= server.startup.context_tokens:
            continue
        reply = session.complete("drift", prompt, tokens).reply
        if len(reply.output_ids) == reply.output_tokens:  # the stream leaves out a token that is part of a character
            texts.append(Text(prompt, reply.output_ids, reply.drafted))
    return texts


def compare(plain: Session, texts: Sequence[Text], now: Clock, until: float) -> TokenComparison:
    """Lead the plain model along each text. The threshold is calibrated once a gap is wide enough to need it."""
    gaps: list[float] = []
    tokens, noise = 0, 0.0
    for text in sorted(texts, key=lambda text: not text.drafted):
        if tokens and now() + Pace.of(plain.samples).seconds(len(text.prompt), 1.5 * len(text.output)) > until:
            break
        choices = _follow(plain, text)
        gaps += [_gap(top, own, token) for (own, top), token in zip(choices, text.output, strict=False) if own != token]
        tokens += len(choices)
        if max(gaps, default=0) > TokenComparison(tokens, (), noise).threshold:
            noise = max(noise, _batching_noise(plain, text, [top for _, top in choices]))
    return TokenComparison(tokens, tuple(gaps), noise)


def judge(comparison: TokenComparison) -> Proof:
    drifted = [gap for gap in comparison.gaps if gap > comparison.threshold]
    if len(drifted) >= MIN_DRIFTED_TOKENS:
        message = (
            f"Speculation changes the output: the plain model would not write {len(drifted)} of {comparison.tokens} "
            f"greedy tokens (up to {max(drifted):.1f} nats less likely; rounding explains {comparison.threshold:.1f})."
        )
        return Proof(findings=(Finding("drift", message),))
    if not comparison.tokens:
        return unchecked("the server gave no probabilities")
    if comparison.tokens < MIN_CHECKED_TOKENS:
        return unchecked(f"only {comparison.tokens} greedy tokens were compared, which can hide a fault")
    if not comparison.gaps:
        return Proof(notes=(f"Under speculation, all {comparison.tokens} greedy tokens were the plain model's.",))
    note = (
        f"Under speculation, {len(comparison.gaps)} of {comparison.tokens} greedy tokens differed from the plain "
        f"model's, by up to {max(comparison.gaps):.2f} nats; rounding explains {comparison.threshold:.2f}."
    )
    return Proof(notes=(note,))


def unchecked(why: str) -> Proof:
    return Proof.without(Check.OUTPUT, why=f"Output under speculation was not checked: {why}.")


def _follow(plain: Session, text: Text) -> list[tuple[int, Logprobs]]:
    """At each position of the text, the plain model's own choice and its likeliest tokens."""
    choices: list[tuple[int, Logprobs]] = []
    while (done := len(choices)) < len(text.output):
        tokens = min(CHUNK_TOKENS, len(text.output) - done)
        answer = plain.complete("drift", text.prompt + text.output[:done], tokens, top=TOP, reuse=done > 0)
        ids = answer.reply.output_ids
        if not ids or len(ids) != answer.reply.output_tokens or not answer.logprobs or not all(answer.logprobs):
            break
        for own, top, token in zip(ids, answer.logprobs, text.output[done:], strict=False):
            choices.append((own, top))
            if own != token:
                break
    return choices


def _gap(top: Logprobs, own: int, token: int) -> float:
    """A token that is not listed is at most as likely as the last one that is."""
    floor = min(top.values())
    return top.get(own, floor) - top.get(token, floor)


def _batching_noise(plain: Session, text: Text, one_by_one: Sequence[Logprobs]) -> float:
    """Read the same text in small batches, as a draft is checked, and see how far the leading tokens move apart."""
    noise = 0.0
    for position in range(BATCH_TOKENS, len(one_by_one), BATCH_TOKENS):
        ids = text.prompt + text.output[:position]
        for batched in plain.complete("drift", ids, 1, top=TOP, reuse=position > BATCH_TOKENS).logprobs:
            single = one_by_one[position]
            moves = [batched[token] - single[token] for token in list(single)[:2] if token in batched]
            noise = max(noise, max(moves, default=0) - min(moves, default=0))
    return noise
