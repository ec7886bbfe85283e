"""Which requests of a log are turns of one conversation."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import Any

from tuner.core.records import Request
from tuner.describe.workloads.repeats import plain, text_of

# What clients add to the latest message and take out of older ones. A block never holds another of these.
_TAGS = "system-reminder|environment_details|environment_context|current_datetime|think"
_BOOKKEEPING = re.compile(rf"(?s)<({_TAGS})>(?:[^<]++|<(?!/?(?:{_TAGS})>))*+</\1>")
TELLING_CHARACTERS = 80  # two conversations share a text of this length only if one of them is a branch of the other


Line = tuple[str, ...]
"""A message without what clients rewrite: its role, its text and its tool calls."""


@dataclass(frozen=True)
class _Turn:
    system: str
    lines: list[Line]
    prefixes: list[int]  # the hash of each start of `lines`, from the shortest
    exchanges: list[Line]  # each line with the text that follows it, a tool's result included
    reply: str


class Conversations:
    """Takes a log's requests in the order of their arrival.

    A request goes on from an earlier one whose dialogue it repeats. The dialogue leaves out what clients rewrite: the
    system prompt, reasoning, reminders, cache marks, the ids of tool calls, and tool results, which get pruned. Where a
    client has cut or changed the history itself, the last exchange or the logged reply still shows the link.
    """

    def __init__(self) -> None:
        self._said = cache(lambda text: plain(_BOOKKEEPING.sub("", text)))
        self._opening_lengths: list[int] = []
        self._openings: dict[int, list[tuple[int, str]]] = {}  # that nothing has gone on from yet: many may be "Hello"
        self._histories: dict[int, int] = {}  # only those beyond an opening, which may hold everyone's examples
        self._exchanges: dict[Line, int] = {}
        self._replies: dict[str, tuple[int, str]] = {}

    def number_of(self, request: Request) -> int:
        """Of the conversation that this goes on with, or starts."""
        turn = self._turn(request)
        number = next(chain(self._by_history(turn), self._by_last_exchange(turn)), None)
        if number is None:
            number = len(self._opening_lengths)
            self._opening_lengths.append(len(turn.lines))
            self._openings.setdefault(turn.prefixes[-1], []).append((number, turn.system))
        self._histories |= dict.fromkeys(turn.prefixes[self._opening_lengths[number] + 1 :], number)
        if turn.exchanges and sum(map(len, turn.exchanges[-1])) >= TELLING_CHARACTERS:
            self._exchanges[turn.exchanges[-1]] = number
        if turn.lines and len(turn.reply) >= TELLING_CHARACTERS:
            self._replies[turn.reply[-TELLING_CHARACTERS:]] = number, turn.lines[-1][1]
        return number

    def _by_history(self, turn: _Turn) -> Iterator[int]:
        """Calls alone, before any word of the user's, are much the same for every agent."""
        asked = next((at for at, line in enumerate(turn.lines) if line[0] == "user"), len(turn.lines))
        for prefix in reversed(turn.prefixes[asked + 1 :]):
            if prefix != turn.prefixes[-1] and (waiting := self._openings.get(prefix)):
                opening = next((one for one in waiting if one[1] == turn.system), waiting[0])
                waiting.remove(opening)
                yield opening[0]
            if prefix in self._histories:
                yield self._histories[prefix]

    def _by_last_exchange(self, turn: _Turn) -> Iterator[int]:
        yield from (self._exchanges[one] for one in reversed(turn.exchanges[:-1]) if one in self._exchanges)
        for (_, question, *_), (_, answer, *_) in pairwise(turn.lines):
            number, as_sent = self._replies.get(answer[-TELLING_CHARACTERS:], (None, ""))
            if number is not None and question in as_sent:  # it was sent wrapped, as in retrieved documents
                yield number

    def _turn(self, request: Request) -> _Turn:
        system = "".join(self._said(text_of(message)) for message in request.messages if _is_system(message))
        dialogue = [(message, self._said(text_of(message))) for message in request.messages if not _is_system(message)]
        lines = [_line(message, text) for message, text in dialogue]
        prefixes = list(accumulate(lines, lambda before, line: hash((before, line)), initial=0))
        exchanges = [(*line, text) for line, (_, text) in zip(lines, dialogue[1:], strict=False)]
        return _Turn(system, lines, prefixes, exchanges, plain(request.reply))


def _is_system(message: Mapping[str, Any]) -> bool:
    return message["role"] in ("system", "developer")


def _line(message: Mapping[str, Any], text: str) -> Line:
    return message["role"], "" if message["role"] == "tool" else text, *map(_call, message.get("tool_calls", ()))


def _call(call: Mapping[str, Any]) -> str:
    """Clients parse a call's arguments and write them out again."""
    try:
        function = call["function"]
        return json.dumps([function["name"], json.loads(function["arguments"])], sort_keys=True)
    except (ValueError, KeyError, TypeError):
        return str(call.get("function"))
