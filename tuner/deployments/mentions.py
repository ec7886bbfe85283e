"""Places in a file's text that look as if they set a flag.

A template is not YAML until it is rendered, so these are found by their look. A wrong guess does no harm: no edit is
kept unless reading the deployment again shows that it had the intended effect.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from pathlib import Path

from tuner.deployments.ini import option_of
from tuner.describe.flags import known_flags

FLAG = r"--?[A-Za-z][\w.-]*"
YAML_SUFFIXES = (".yaml", ".yml", ".json", ".tpl")
_QUOTED = {'"': r'"(?:\{\{.*?\}\}|\\.|[^"\n])*+"', "'": r"'[^'\n]*'"}
_REFERENCE = r"\{\{.*?\}\}|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\((?:[^()]|\([^()]*\))*\)"


class Form(Enum):
    ITEMS = "- --ctx-size, then - '8192'"
    ARRAY = "'--ctx-size', '8192'"
    WORDS = "--ctx-size 8192"
    ASSIGNMENT = "LLAMA_ARG_CTX_SIZE=8192"
    ENTRY = "ctx-size = 8192, or LLAMA_ARG_CTX_SIZE: 8192"
    PAIR = "- name: LLAMA_ARG_CTX_SIZE, then value: '8192'"


@dataclass(frozen=True)
class Mention:
    form: Form
    names: frozenset[str]  # the flag, and its opposite where the value says which is meant
    key: slice
    value: slice | None
    whole: slice
    quote: str = ""  # around the key


@dataclass(frozen=True)
class Page:
    """A file's text, the same with its comments blanked out, and the mentions in it."""

    path: Path
    text: str
    code: str
    mentions: tuple[Mention, ...]

    @property
    def is_yaml(self) -> bool:
        return self.path.suffix in YAML_SUFFIXES

    def line(self, position: int) -> slice:
        """The line around a position, without its line feed."""
        end = self.text.find("\n", position)
        return slice(self.text.rfind("\n", 0, position) + 1, len(self.text) if end < 0 else end)


@lru_cache(maxsize=256)
def page(path: Path, text: str) -> Page:
    comment = r"[;#].*" if path.suffix == ".ini" else r"(?<!\S)#.*|(?im:^[ \t]*(?:rem\b|::).*)"
    code = re.sub(
        rf"""{_QUOTED['"']}|{_QUOTED["'"]}|(?P<comment>{comment})""",
        lambda found: " " * len(found[0]) if found["comment"] else found[0],
        text,
    )
    return Page(path, text, code, (*_flags(code), *_settings(code, path)))


def _flags(code: str) -> Iterator[Mention]:
    for found in re.finditer(rf"""(?<![^\s\[(,="'])(?P<quote>["']?)(?P<key>{FLAG})(?P=quote)(?![\w/.-])""", code):
        option = known_flags().find(found["key"])
        before = code[code.rfind("\n", 0, found.start()) + 1 : found.start()]
        after = code[found.end() : found.end() + 4096]
        if re.fullmatch(r"\s*- +", before) and re.match(r"[ \t]*(?:\n|$)", after):
            form, pattern = Form.ITEMS, r"\s*\n[ \t]*- +(\S.*?)[ \t]*(?=\n|$)"
        elif re.match(r"\s*[,\]]", after) or re.search(r""",\s*$""", code[max(found.start() - 80, 0) : found.start()]):
            form, pattern = Form.ARRAY, r"\s*,\s*(" + _word(before, r",\]") + ")"
        else:
            form, pattern = Form.WORDS, rf"(?:=|(?:\s|[\\^`]\n)+)({_word(before)})"
        value = re.match(pattern, after) if option is None or option.arity else None
        if value and re.match(rf"""["']?{FLAG}|[\\^`]$|-$|["']?\$@""", value[1]):
            value = None
        end = found.end() + (value.end() if value else 0)
        yield Mention(
            form,
            frozenset({option.name if option else found["key"]}),
            key=slice(*found.span("key")),
            value=slice(found.end() + value.start(1), end) if value else None,
            whole=slice(found.start(), end),
            quote=found["quote"],
        )


def _word(before: str, stops: str = "") -> str:
    """One word, which ends where a quote that opened earlier on the line closes."""
    quoted = [pattern for quote, pattern in _QUOTED.items() if before.count(quote) % 2 == 0]
    return rf"""(?:&\w+ +)?(?:{"|".join([_REFERENCE, *quoted])}|\\\S|[^\s"';&|){stops}])+"""


def _settings(code: str, path: Path) -> Iterator[Mention]:
    is_ini = path.suffix == ".ini"
    key = r"""(?P<quote>["']?)(?P<key>[\w.-]+)(?P=quote)"""
    patterns = {Form.ENTRY: rf"^[ \t]*{key}[ \t]*{'=' if is_ini else ': '}[ \t]*(?P<value>\S.*?)(?=[ \t]*$)"}
    if not is_ini:
        patterns[Form.PAIR] = rf"^[ \t]*- +\{{? *name: +{key},?\s+value: +(?P<value>{_word('', '}')})(?: *\}})?"
        patterns[Form.ASSIGNMENT] = (
            r"""(?:(?:export|set|ENV|-e|--env) +|Environment=|\$env:)?(?P<quote>["']?)\b(?P<key>LLAMA_ARG_\w+) ?= ?"""
            rf"""(?P<value>[^"'\n]*(?=(?P=quote)(?<=["']))|{_word("")})(?P=quote)"""
        )
    for form, pattern in patterns.items():
        for found in re.finditer(pattern, code, re.M):
            # In YAML, `port:` and `model:` are everywhere; only a key with a hyphen is likely to be a flag.
            option = (is_ini or re.search("-|LLAMA_", found["key"])) and option_of(found["key"], known_flags())
            if option:
                names = frozenset(filter(None, (option.name, option.opposite)))
                name, value, whole = (slice(*found.span(group)) for group in ("key", "value", 0))
                yield Mention(form, names, name, value, whole, found["quote"])
