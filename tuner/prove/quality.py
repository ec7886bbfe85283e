"""What a KV cache type loses against a more precise one, on a fixed text at depth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from random import Random
from statistics import fmean

from tuner.core.history import Launch, Purpose
from tuner.core.records import Config, Finding, Outcome
from tuner.describe.knobs import Baseline
from tuner.measure.runner import Runner, Session
from tuner.measure.server import Server
from tuner.prove.goal import Goal
from tuner.prove.long_prompt import ChatTemplate, Clock, Ids, filler_of, read_in, story_of
from tuner.prove.pace import Pace
from tuner.prove.proof import Check, Proof, Quality
from tuner.store.store import Store

MAX_CONTEXT_TOKENS = 32768
MIN_DEPTH_SHARE = 0.25  # of the context: a cache's errors add up with depth
MIN_POSITIONS, MAX_POSITIONS, STRIDE_TOKENS = 12, 64, 4
MIN_FACTS, MAX_FACTS, QUESTION_TOKENS, ANSWER_TOKENS = 4, 12, 16, 7
TOP = 20
FACT_SPACING_TOKENS, FACT_SPACING_SHARE = 40, 0.12  # ever sparser, so that a text cut anywhere has facts throughout
READING_SHARE = 0.55  # of a launch's time; the questions get the rest
REFERENCE_SHARE = 0.8  # of an equal share of the time, since a quantized cache is slower
MIN_PROBABILITY = 1e-6
REMEASURE_TIME_FACTOR = 4  # a test that time cut short is taken again once there is this much more
COLOURS = ("amber", "crimson", "silver", "violet", "green", "ivory", "copper", "indigo")
THINGS = ("falcon", "harbour", "lantern", "meadow", "anchor", "walnut", "glacier", "violin", "otter")


@dataclass(frozen=True)
class Fact:
    question: str
    answer: str
    end: int  # in tokens from the start of the text


@dataclass(frozen=True)
class Exam:
    """The same tokens in the same steps for every type, since batching alone moves the result as much as q8_0."""

    text: Ids
    steps: tuple[int, ...]
    closing: Ids
    positions: int
    facts: tuple[Fact, ...]
    cut_short: bool


@dataclass(frozen=True)
class Answers:
    logprobs: tuple[Mapping[int, float], ...]
    recall: float


def kv_quality(
    runner: Runner, base: Baseline, config: Config, kv_types: Sequence[str], *, store: Store, model: str, until: float
) -> dict[str, Quality]:
    """All against one reference, itself included, at one depth. Types that fail or find no time are left out."""
    return _recalled_or_measured(_Sitting(runner), base, config, kv_types, store, model, until)


def prove_cache(
    runner: Runner, base: Baseline, config: Config, max_loss: float | None, *, store: Store, model: str, until: float
) -> tuple[Proof, Quality | None]:
    """What the config's own cache type loses. A more precise type that does not fit gives way to the next."""
    kv_type, sitting = str(config.knobs["kv_type"]), _Sitting(runner)
    found = _recalled_or_measured(sitting, base, config, [kv_type], store, model, until)
    own = found.get(kv_type)
    for launch in sitting.failed:
        tried = launch.config.knobs["kv_type"]
        if tried == kv_type or launch.outcome in (Outcome.CRASH, Outcome.HANG):
            message = f"The launch that measures the quality of the {tried} cache failed. {launch.message}"
            return Proof((Finding(str(launch.outcome), message),)), own
    if own is None or own.reference == kv_type:
        why = "no more precise type fits" if own else "there was no time or no room"
        return Proof.without(Check.KV_QUALITY, why=f"The quality of the {kv_type} cache was not measured: {why}."), own
    goal = Goal(kv_type=own.reference, max_quality_loss=max_loss, quality=found, bits=base.engine.kv_bits)
    if max_loss is None:
        return Proof(), own
    if goal.precise_enough(kv_type):
        why = f"The quality of the {kv_type} cache was measured only at {own.depth_tokens:,} tokens. Raise --budget."
        return Proof.without(Check.KV_QUALITY, why=why) if _is_shallow(own.depth_tokens, config) else Proof(), own
    message = (
        f"Against {own.reference}, the {kv_type} cache diverges by {own.divergence:.4f} nats and recalls "
        f"{own.recall:.0%} of planted facts, against {own.reference_recall:.0%}. --max-quality-loss is {max_loss:g}."
    )
    return Proof((Finding("kv-quality", message),)), own


def _recalled_or_measured(
    sitting: "_Sitting", base: Baseline, config: Config, kv_types: Sequence[str], store: Store, model: str, until: float
) -> dict[str, Quality]:
    key = f"kv-quality/{model}/{base.engine.dialect.name}"
    remembered = (model and store.recall(key)) or []
    offered_s = until - sitting.now()

    def merit(record: Mapping[str, Sequence[Mapping[str, object]]]) -> tuple[int, object]:
        qualities = record["qualities"]
        return len({one["kv_type"] for one in qualities} & set(kv_types)), qualities[0]["depth_tokens"]

    best = max(remembered, key=merit, default=None)
    complete = best and merit(best)[0] == len(set(kv_types))
    if not (best and complete) or (
        offered_s > REMEASURE_TIME_FACTOR * best["offered_s"]
        if best["cut_short"]
        else _is_shallow(best["qualities"][0]["depth_tokens"], config)  # it was of a smaller context
    ):
        qualities, cut_short = _measure(sitting, base, config, kv_types, until)
        if qualities:
            remembered.append(
                {"qualities": list(map(asdict, qualities)), "cut_short": cut_short, "offered_s": offered_s}
            )
            best = max(reversed(remembered), key=merit)
            if model:
                store.remember(key, remembered)
    return {one["kv_type"]: Quality(**one) for one in best["qualities"]} if best else {}


def _is_shallow(depth_tokens: int, config: Config) -> bool:
    return depth_tokens < MIN_DEPTH_SHARE * min(int(config.knobs.get("context", 0)), MAX_CONTEXT_TOKENS)


def divergence(reference: Mapping[int, float], other: Mapping[int, float]) -> float:
    """Kullback-Leibler, over the tokens that both list and one bucket for all the rest. It is a lower bound."""
    pairs = [(math.exp(reference[token]), math.exp(other[token])) for token in reference.keys() & other.keys()]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    return max(sum(p * math.log(max(p, MIN_PROBABILITY) / max(q, MIN_PROBABILITY)) for p, q in pairs), 0.0)


def _measure(
    sitting: "_Sitting", base: Baseline, config: Config, kv_types: Sequence[str], until: float
) -> tuple[list[Quality], bool]:
    now = sitting.now
    knobs = {**config.knobs, "speculation": "none"}
    if "context" in knobs:
        knobs["context"] = min(int(knobs["context"]), MAX_CONTEXT_TOKENS)
    by_precision = sorted({"q8_0", *kv_types} - {"f16"}, key=lambda name: (-sum(base.engine.kv_bits(name)), name))
    waiting = list(dict.fromkeys(kv_types))
    for reference in ("f16", *by_precision):
        waiting = [name for name in waiting if name != reference]
        if now() >= until:
            return [], True
        share_s = (until - now()) / (1 + len(waiting)) * (REFERENCE_SHARE if waiting else 1)
        expected = sitting.sit(base.render({**knobs, "kv_type": reference}), now() + share_s)
        if expected:
            break
    exam, cost_s = sitting.exam, sitting.cost_s
    if not exam or not expected:
        return [], True
    qualities = [_quality(reference, reference, exam, expected, expected)]
    for kv_type in waiting:
        if now() + cost_s <= until and (answers := sitting.sit(base.render({**knobs, "kv_type": kv_type}), until)):
            qualities.append(_quality(kv_type, reference, exam, expected, answers))
    return qualities, exam.cut_short


class _Sitting:
    """The first launch that succeeds sets the exam, as deep as its time allows. The others sit the same one."""

    def __init__(self, runner: Runner) -> None:
        self.exam: Exam | None = None
        self.cost_s = 0.0
        self.failed: list[Launch] = []
        self.now = runner.testbed.now
        self._runner = runner

    def sit(self, config: Config, until: float) -> Answers | None:
        results = []

        def work(session: Session) -> None:
            if self.exam:
                for index, length in enumerate(self.exam.steps):
                    if self.now() > until:
                        return
                    session.complete("quality", self.exam.text[:length], 1, reuse=index > 0)
            if exam := self.exam or _set_exam(session, self.now, until):
                results.append((exam, _answer(session, exam)))

        launch = self._runner.measure(config, Purpose.QUALITY, work)
        if launch.outcome != Outcome.OK:
            self.failed.append(launch)
        if launch.outcome != Outcome.OK or not results or not any(results[-1][1].logprobs):
            return None
        (self.exam, answers), self.cost_s = results[-1], launch.total_s
        return answers


def _set_exam(session: Session, now: Clock, until: float) -> Exam | None:
    """Reads the text in, too."""
    server = session.server
    template = ChatTemplate.of(server)
    context = min(server.startup.context_tokens, MAX_CONTEXT_TOKENS)
    full_tokens = MAX_POSITIONS * STRIDE_TOKENS + MAX_FACTS * (QUESTION_TOKENS + ANSWER_TOKENS)
    full_s = 2 * Pace.of(session.samples).seconds(full_tokens, MAX_POSITIONS + MAX_FACTS * ANSWER_TOKENS)
    scale = min((1 - READING_SHARE) * (until - now()) / full_s, context / (2 * full_tokens), 1)
    positions, asked = max(int(scale * MAX_POSITIONS), MIN_POSITIONS), max(int(scale * MAX_FACTS), MIN_FACTS)
    room = context - len(template.closing) - positions * STRIDE_TOKENS - asked * (QUESTION_TOKENS + ANSWER_TOKENS)
    text, facts = _plant(server, template.opening, room)
    read_by = max(until - scale * full_s, now() + READING_SHARE * (until - now()))
    steps = read_in(session, "quality", text, now, lambda: read_by)
    planted = [fact for fact in facts if steps and fact.end <= steps[-1]]
    if not planted:
        return None
    spread = [steps[-1] * (index + 0.5) / asked for index in range(asked)]
    chosen = dict.fromkeys(min(planted, key=lambda fact: abs(fact.end - place)) for place in spread)
    return Exam(text[: steps[-1]], tuple(steps), template.closing, positions, tuple(chosen), steps[-1] < len(text))


def _plant(server: Server, opening: Ids, tokens: int) -> tuple[Ids, list[Fact]]:
    """Filler with a fact every so often."""
    _, filler = filler_of(server, tokens)
    random = Random(0).random
    text, facts, used = opening, [], 0
    for number in range(len(COLOURS) * len(THINGS)):
        if len(text) >= tokens:
            break
        question = f"\n\nThe secret code of the {COLOURS[number % len(COLOURS)]} {THINGS[number % len(THINGS)]} is"
        answer = str(1000 + int(9000 * random()))
        text += server.tokenize(f"{question} {answer}.\n\n")
        facts.append(Fact(question, answer, len(text)))
        gap = max(FACT_SPACING_TOKENS, int(FACT_SPACING_SHARE * len(text)))
        text, used = text + filler[used : used + gap], used + gap
    return text[: max(tokens, 0)], facts


def _answer(session: Session, exam: Exam) -> Answers:
    story = story_of(session.server)
    ids = exam.text + exam.closing
    logprobs = []
    for start in range(0, exam.positions * STRIDE_TOKENS, STRIDE_TOKENS):
        ids += story[start : start + STRIDE_TOKENS]
        logprobs.append(next(iter(session.complete("quality", ids, 1, top=TOP, reuse=True).logprobs), {}))
    recalled = 0
    for fact in exam.facts:
        ids += session.server.tokenize(fact.question)[:QUESTION_TOKENS]
        reply = session.complete("quality", ids, ANSWER_TOKENS, reuse=True).reply
        recalled += fact.answer in reply.text
        ids += reply.output_ids[:-1]  # which is what the cache holds, so that the prefix only grows
    return Answers(tuple(logprobs), recalled / len(exam.facts))


def _quality(kv_type: str, reference: str, exam: Exam, expected: Answers, answers: Answers) -> Quality:
    pairs = [pair for pair in zip(expected.logprobs, answers.logprobs, strict=True) if all(pair)]
    return Quality(
        kv_type,
        reference,
        depth_tokens=len(exam.text),
        divergence=fmean(divergence(*pair) for pair in pairs),
        same_top_token=fmean(max(p, key=p.__getitem__) == max(q, key=q.__getitem__) for p, q in pairs),
        recall=answers.recall,
        reference_recall=expected.recall,
    )
