"""When two prompts count as the same: they differ only in case, spacing, stamps and a few numbers."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from tuner.core.records import Request

# In a line with more than one number in this many characters, the numbers are the matter: a sum, a table, "Section 3?"
CHARACTERS_PER_NUMBER = 30
_STAMP = re.compile(  # a UUID, a time with its date, a hexadecimal id, or a counter
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d[t ]\d\d:\d\d[\d:.+z-]*"
    r"|(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{8,64}"
    r"|(?:run|request|nonce|seed|trial|attempt|iteration|variant)(?:[ _-]?(?:id|number))?[ #:=_-]{0,3}\d+)\b"
)
_NUMBER = re.compile(r"\d+(?:[.:]\d+)*")


def text_of(message: Mapping[str, Any]) -> str:
    """An image or a sound stands as its hash, in letters so that it does not pass for a stamp."""
    content = message["content"]
    if isinstance(content, str):
        return content
    return "\n".join(str(part["text"]) if "text" in part else _letters(part) for part in content)


def plain(text: str) -> str:
    return _STAMP.sub("#", " ".join(text.lower().split())).rstrip(".!?")


class Repeats:
    """The prompts seen so far."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._gist = cache(_gist)  # each turn of an agent holds all the texts before it again

    def is_new(self, request: Request) -> bool:
        """Remembers it too."""
        gists = (self._gist(message["role"], text_of(message), _calls(message)) for message in request.messages)
        key = hash((*gists, json.dumps(request.fields.get("tools"), sort_keys=True)))
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _gist(role: str, text: str, calls: str) -> int:
    lines = []
    for line in map(plain, text.splitlines()):
        masked, numbers = _NUMBER.subn("#", line)
        lines.append(masked if role == "system" or len(masked) >= numbers * CHARACTERS_PER_NUMBER else line)
    return hash((role, " ".join(filter(None, lines)), calls))


def _calls(message: Mapping[str, Any]) -> str:
    return "".join(str(call.get("function")) for call in message.get("tool_calls", ()))


def _letters(part: Mapping[str, Any]) -> str:
    media = json.dumps(part.get(str(part["type"]), part), sort_keys=True).encode()
    return hashlib.sha256(media).hexdigest().translate(str.maketrans("0123456789", "ghijklmnop"))
