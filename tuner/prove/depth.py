"""Fill the context and decode from it: some configs load, and die only when it is nearly full."""

import math
from collections.abc import Sequence

from tuner.core.records import Failure, Outcome, Reply
from tuner.measure.flaws import is_garbage, is_looping
from tuner.measure.runner import Session
from tuner.measure.server import Unservable
from tuner.prove.image import IMAGE_TOKENS, large_image
from tuner.prove.long_prompt import ChatTemplate, Clock, Ids, filler_of, read_in, story_of, user_request
from tuner.prove.pace import Pace
from tuner.prove.proof import Check, Depth, Proof

PROVED_SHARE = 0.9
SPARE_TOKENS = 512  # left free for the replies at depth
CUE_TOKENS = 24  # of prose, for the model to go on with
MIN_REPLY_TOKENS, MAX_REPLY_TOKENS = 12, 96
REPLY_SHARE = 0.08  # of the time, for each of the two replies
ATTEMPTS = 3  # a model may end its reply at once, or stutter, on any one cue
STUTTER_DISTINCT_TOKENS = 2


def prove_depth(session: Session, now: Clock, until: float) -> Proof:
    """Raises `Failure` if the server dies, or writes nonsense at depth alone."""
    server = session.server
    context = server.startup.context_tokens
    needed = math.ceil(PROVED_SHARE * context)
    target = max(needed, context - SPARE_TOKENS - IMAGE_TOKENS * server.startup.sees_images)
    reply_tokens = Pace.of(session.samples).output_tokens(
        REPLY_SHARE * (until - now()), MIN_REPLY_TOKENS, MAX_REPLY_TOKENS
    )
    if now() + 2 * Pace.of(session.samples).seconds(CUE_TOKENS, reply_tokens) > until:
        return _unfilled(context)
    template = ChatTemplate.of(server)
    text, ids = filler_of(server, target)
    story = story_of(server)
    # No cue is used twice, or an n-gram drafter would know how it goes on.
    starts = range(0, 2 * ATTEMPTS * MAX_REPLY_TOKENS, MAX_REPLY_TOKENS)
    cues = [story[start : start + CUE_TOKENS] for start in starts]
    request = template.opening + server.tokenize("Tell a long story.") + template.closing
    empty = _decode(session, "empty", request, cues[:ATTEMPTS], reply_tokens, reuse=False)

    def last_step_by() -> float:
        pace = Pace.of(session.samples)
        slowdown = max(pace.prompt_token_s / shallow.prompt_token_s, 1)
        return until - slowdown * shallow.seconds(CUE_TOKENS, reply_tokens)

    shallow = Pace.of(session.samples)
    body = (template.opening + ids)[: max(target - len(template.closing) - CUE_TOKENS, 0)]
    first = len(session.samples)
    lengths = read_in(session, "fill", body, now, last_step_by)
    if not lengths or empty is None:
        return _unfilled(context)
    steps = [sample.reply for sample in session.samples[first:]]
    prompt = body[: lengths[-1]] + template.closing
    deep = _decode(session, "deep", prompt, cues[ATTEMPTS:], reply_tokens, reuse=True)
    filled = len(prompt) + CUE_TOKENS
    if deep is None:
        return _unfilled(context)
    if _is_nonsense(deep) and not _is_nonsense(empty):
        raise Failure(Outcome.BAD_OUTPUT, f"At that depth the model writes only {deep.text[:40]!r}.")
    proof = Proof()
    if filled < needed:
        why = f"The context of {context:,} was proved to {filled:,} tokens: there was no time to fill it."
        proof += Proof.without(Check.CONTEXT, why=why)
    if server.startup.sees_images:
        tokens = min(lengths[-1], max(context - IMAGE_TOKENS - SPARE_TOKENS, 0))
        proof += _show_image(session, text[: len(text) * tokens // len(ids)])
    depth = Depth(
        filled_tokens=filled,
        prefill_tokens_per_s=_rate(sum(one.prompt_tokens for one in steps), sum(one.prompt_ms for one in steps)),
        decode_tokens_per_s=decode_rate(deep),
        empty_decode_tokens_per_s=decode_rate(empty),
        peak_memory_mib=server.peak_memory_mib(),
        context_tokens=context,
    )
    return proof + Proof(depth=depth)


def _unfilled(context_tokens: int) -> Proof:
    why = f"The context of {context_tokens:,} tokens was not proved: there was no time or no room to decode from it."
    return Proof.without(Check.CONTEXT, why=why)


def _decode(
    session: Session, kind: str, prompt: Ids, cues: Sequence[Ids], reply_tokens: int, *, reuse: bool
) -> Reply | None:
    """The best reply to the cues, each sent after the reply before it. None if the model wrote nothing to time."""
    replies = []
    for cue in cues:
        prompt += cue
        room = session.server.startup.context_tokens - len(prompt) - 2
        if room < MIN_REPLY_TOKENS:
            break
        reply = session.complete(kind, prompt, min(reply_tokens, room), reuse=reuse).reply
        replies.append(reply)
        if reply.output_tokens >= MIN_REPLY_TOKENS and not _is_nonsense(reply):
            break
        prompt += reply.output_ids[:-1]  # the last one may end the turn, and is not in the cache
    timeable = [reply for reply in replies if reply.decoded_tokens]
    return max(timeable, key=lambda reply: (not _is_nonsense(reply), reply.output_tokens), default=None)


def _is_nonsense(reply: Reply) -> bool:
    """Greedy text may loop through a sentence under any config. One or two tokens over and over is a fault."""
    ids = reply.output_ids
    return is_garbage(reply.text) or (len(ids) >= MIN_REPLY_TOKENS and len(set(ids)) <= STUTTER_DISTINCT_TOKENS)


def _show_image(session: Session, text: str) -> Proof:
    """The text is the start of what was filled in, so the server has it cached."""
    content = [
        {"type": "text", "text": text},
        {"type": "image_url", "image_url": {"url": large_image()}},
        {"type": "text", "text": "Describe this picture."},
    ]
    try:
        session.ask(user_request("image", content, MIN_REPLY_TOKENS, continues=True))
    except Unservable as reason:
        return Proof.without(Check.IMAGE, why=f"A large image was not proved: {reason}.")
    except Failure as failure:
        raise Failure(failure.outcome, f"It was sent a large image. {failure.message}") from failure
    return Proof()


def decode_rate(reply: Reply) -> float:
    """Greedy text often loops, and any drafter guesses a loop. Such a reply earns nothing for its drafts."""
    if not reply.drafted or not is_looping(reply.text):
        return _rate(reply.decoded_tokens, reply.decode_ms)
    undrafted = [one.ms for one in reply.rounds if not one.drafted]
    if undrafted:
        return _rate(len(undrafted), sum(undrafted))
    return _rate(reply.decoded_tokens - reply.accepted, reply.decode_ms)


def _rate(tokens: int, ms: float) -> float:
    return 1000 * tokens / ms if ms else 0.0
