"""Prompts of an exact length in tokens, and reading them into a server a step at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tuner.core.records import Request
from tuner.describe.workloads import filler, prose
from tuner.measure.runner import Session
from tuner.measure.server import Server
from tuner.prove.pace import Pace

Ids = tuple[int, ...]
Clock = Callable[[], float]

STORY_CHARACTERS = 6000
FIRST_STEP_TOKENS = 128
MIN_STEP_TOKENS = 32
STEP_SHARE = 0.6  # of the time left: a step cannot be cut short, and is slower than the one before


@dataclass(frozen=True)
class ChatTemplate:
    """The chat template's tokens before and after a user's message. Some models write nonsense without them."""

    opening: Ids
    closing: Ids

    @classmethod
    def of(cls, server: Server) -> "ChatTemplate":
        one, other = (server.prompt_ids(user_request("template", word, 1)) for word in ("apple", "Zinc"))
        return cls(_shared_start(one, other), _shared_start(one[::-1], other[::-1])[::-1])


def _shared_start(one: Ids, other: Ids) -> Ids:
    return tuple(token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def story_of(server: Server) -> Ids:
    """About 1,300 tokens of natural prose."""
    return server.tokenize(prose(STORY_CHARACTERS))


def user_request(kind: str, content: object, max_tokens: int, *, continues: bool = False) -> Request:
    return Request(kind, kind, ({"role": "user", "content": content},), max_tokens, continues=continues, timed=False)


def filler_of(server: Server, tokens: int) -> tuple[str, Ids]:
    """A text of at least that many tokens, and all of them."""
    characters = 4 * tokens + 1
    while len(ids := server.tokenize(text := filler(0, characters))) < tokens:
        characters *= 2
    return text, ids


def read_in(session: Session, kind: str, ids: Sequence[int], now: Clock, until: Callable[[], float]) -> list[int]:
    """Send growing prefixes of `ids` while there is time, and return their lengths.

    They grow strictly, since a recurrent hybrid aborts on a prompt that is sent again. They at most double, so that
    a server with several slots sends each to the slot that holds the one before.
    """
    lengths: list[int] = []
    done = 0
    while done < len(ids):
        token_s = Pace.of(session.samples[-1:] if done else session.samples).prompt_token_s
        affordable = int(STEP_SHARE * (until() - now()) / token_s)
        if affordable < min(MIN_STEP_TOKENS, len(ids) - done):
            break
        done = min(done + min(affordable, max(done, FIRST_STEP_TOKENS)), len(ids))
        session.complete(kind, ids[:done], 1, reuse=bool(lengths))
        lengths.append(done)
    return lengths
