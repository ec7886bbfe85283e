"""What only several requests at once show: a shared cache that overflows, a stalled request, memory for every slot."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.records import Failure, Load, Request, Task
from tuner.describe.slots import Slots
from tuner.describe.workloads import filler
from tuner.measure.runner import Session
from tuner.measure.server import Server, Startup
from tuner.prove.depth import MIN_REPLY_TOKENS, PROVED_SHARE
from tuner.prove.long_prompt import Clock, user_request
from tuner.prove.pace import Pace
from tuner.prove.proof import Check, Proof
from tuner.prove.soak import prompt_tokens, shortened

MIN_PROMPT_TOKENS = 64
TIME_MARGIN = 1.5  # requests in flight cannot be cut short, and whoever ends first sends another


def busy_slots(load: Load, startup: Startup) -> int:
    """At a rate of requests, any number may come together."""
    return min(load.concurrency or startup.slots, startup.slots)


def share_tokens(slots: Slots, load: Load, startup: Startup) -> int:
    """The context that each request has while all busy slots are full; 0 where only one is ever busy."""
    busy, context = busy_slots(load, startup), startup.context_tokens
    if busy == 1:
        return 0
    return min(context, (slots.pool_tokens or context) // busy) if slots.unified else context


def soak_under(session: Session, tasks: Sequence[Task], load: Load, now: Clock, until: float) -> Proof:
    """Users begin with the longest prompts, so that these meet. Raises `Failure` if the server does not carry them."""
    pace, busy = Pace.of(session.samples), busy_slots(load, session.server.startup)
    each_s = (until - now()) / TIME_MARGIN / busy
    cut = [shortened(task, pace, each_s / 2) for task in tasks]
    affordable = [task for task in cut if pace.seconds(prompt_tokens(task[-1]), 0) <= each_s]
    if load.concurrency:
        affordable.sort(key=lambda task: -prompt_tokens(task[-1]) - task[-1].max_tokens)
    if affordable and session.serve(affordable, load, until=until) and len(affordable) == len(tasks):
        return Proof()
    return Proof.without(Check.LOAD, why=f"There was no time to serve the longest prompts with {load}.")


def fill_slots(session: Session, load: Load, tokens: int, now: Clock, until: float) -> Proof:
    """Each busy slot gets a prompt of its own, of nearly `tokens`. Raises `Failure` if they are not held."""
    busy, pace = busy_slots(load, session.server.startup), Pace.of(session.samples)
    wanted = int(PROVED_SHARE * tokens) - MIN_REPLY_TOKENS
    left_s = (until - now()) / TIME_MARGIN / busy - pace.seconds(0, MIN_REPLY_TOKENS)
    length = min(wanted, int(left_s / pace.prompt_token_s))
    if length < min(wanted, MIN_PROMPT_TOKENS):
        return Proof.without(Check.LOAD, why=f"There was no time to fill {busy} slots together.")
    try:
        served = session.serve([(_prompt(session.server, slot, length),) for slot in range(busy)], Load(busy))
    except Failure as failure:
        message = f"{busy} slots were being filled to {length:,} tokens each. {failure.message}"
        raise Failure(failure.outcome, message) from failure
    if length == wanted and len(served) >= busy:
        return Proof()
    reached = length if len(served) >= busy else 0
    return Proof.without(
        Check.LOAD, why=f"Together, {busy} slots were proved to {reached:,} of {tokens:,} tokens each."
    )


def _prompt(server: Server, slot: int, tokens: int) -> Request:
    """Of just under that many tokens."""

    def request(text: str) -> Request:
        return replace(user_request("slots", text, MIN_REPLY_TOKENS), id=f"slots-{slot}")

    text = f"{slot}. {filler(slot + 1, 8 * max(tokens, 1))}"
    while text and (length := len(server.prompt_ids(request(text)))) > tokens:
        text = text[: min(len(text) * tokens // length, len(text) - 1)]
    return request(text)
