"""How far another model's next token is from that of the user's own, on replies to the user's prompts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from tuner.core.history import Purpose
from tuner.core.records import Config, Outcome, Request
from tuner.measure.runner import Runner, Session
from tuner.measure.server import Unservable
from tuner.prove.long_prompt import Ids
from tuner.prove.proof import Divergence
from tuner.prove.quality import STRIDE_TOKENS, TOP, divergence

MAX_PROMPTS, REPLY_TOKENS = 8, 48
TOKENIZER_SAMPLE = "The naïve café's 12,345 widgets:\n\tdef f(x): return x**2  # 你好"


@dataclass(frozen=True)
class _Answered:
    prompt: Ids
    reply: Ids
    logprobs: list[dict[int, float]]


def model_divergences(
    runner: Runner, own: Config, others: Sequence[Config], requests: Sequence[Request], *, until: float
) -> dict[str, Divergence]:
    """The user's model answers what its share of the time allows, and every model then reads those same replies.

    The configs have no speculation. A model that fails, or that has another tokenizer, is left out.
    """
    now = runner.testbed.now
    written_by = now() + (until - now()) / (1 + len(others))
    answered: list[_Answered] = []
    sample: Ids = ()
    found: dict[str, Divergence] = {}

    def write(session: Session) -> None:
        nonlocal sample
        answered.clear()
        sample = session.server.tokenize(TOKENIZER_SAMPLE)
        for request in requests[:MAX_PROMPTS]:
            with suppress(Unservable):
                prompt = session.server.prompt_ids(request)
                reply = session.complete("quality", prompt, REPLY_TOKENS).reply.output_ids
                answered.append(_Answered(prompt, reply, _read(session, prompt, reply)))
            if answered and now() > written_by:
                return

    def compare(name: str, session: Session) -> None:
        if session.server.tokenize(TOKENIZER_SAMPLE) != sample:
            return
        each = (zip(one.logprobs, _read(session, one.prompt, one.reply), strict=True) for one in answered)
        if pairs := [pair for pairs in each for pair in pairs if all(pair)]:
            same = fmean(max(p, key=p.__getitem__) == max(q, key=q.__getitem__) for p, q in pairs)
            found[name] = Divergence(fmean(divergence(*pair) for pair in pairs), same, len(answered), len(pairs))

    with suppress(Unservable):
        if runner.measure(own, Purpose.QUALITY, write).outcome != Outcome.OK:
            return {}
    for config in others if answered else ():
        with suppress(Unservable):
            runner.measure(config, Purpose.QUALITY, partial(compare, str(config.knobs["model"])))
    return found


def _read(session: Session, prompt: Ids, reply: Ids) -> list[dict[int, float]]:
    """In the same steps for every model, since batching alone moves the result."""
    steps = (
        session.complete("quality", prompt + reply[:length], 1, top=TOP, reuse=length > 0)
        for length in range(0, len(reply), STRIDE_TOKENS)
    )
    return [dict(next(iter(step.logprobs), {})) for step in steps]
