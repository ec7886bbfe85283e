"""Replies whose speed must not be counted."""

import re

from tuner.core.records import Reply, Request

# Share of distinct runs of WINDOW characters. Prose is near 1, and repetitive code or JSON stays above 0.4.
WINDOW = 16
MIN_DISTINCT_SHARE = 0.3
MIN_JUDGED_CHARACTERS = 48
MAX_UNREADABLE_SHARE = 0.1
_UNREADABLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufffd]")  # white space is none of them
# The client also waits for the network and for its own turn on a core.
CLOCK_SHARE = 0.7
CLOCK_SLACK_S = 0.3


def flaw(request: Request, reply: Reply, slack_s: float = CLOCK_SLACK_S) -> str:
    """Why this reply's speed is not the config's speed, or nothing."""
    text = reply.text
    if not text.strip():
        return "empty output"
    if is_garbage(text):
        return "garbage output"
    if is_looping(text):
        return "looping output"
    if reply.cached_tokens and not request.continues:
        return "answered from the prompt cache"
    if reply.decode_ms / 1000 < CLOCK_SHARE * (reply.wall_s - reply.first_token_s) - slack_s:
        return "the server's timings are faster than the client's clock"
    return ""


def is_garbage(text: str) -> bool:
    """Control and replacement characters. Joiners, as in Persian and in emoji, are text."""
    return len(_UNREADABLE.findall(text)) > MAX_UNREADABLE_SHARE * len(text)


def is_looping(text: str) -> bool:
    return _loops(text) or _loops(text[len(text) // 2 :])


def _loops(text: str) -> bool:
    runs = [text[start : start + WINDOW] for start in range(len(text) - WINDOW + 1)]
    return len(text) >= MIN_JUDGED_CHARACTERS and len(set(runs)) < MIN_DISTINCT_SHARE * len(runs)
