"""A batch file in the plain form of an sh script. Its words stay cmd's, and names are in capitals."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from tuner.core.errors import BadInput
from tuner.deployments.words import CMD, Statement

MAX_BLOCK_DEPTH = 50
LABEL = ":"  # the statement that stands for a place that `goto` may jump to
_OPERATORS = ("\n", "&", "&&", "||", "|")
_ORDERS = {"equ": "-eq", "neq": "-ne", "lss": "-lt", "leq": "-le", "gtr": "-gt", "geq": "-ge"}
_TEST = re.compile(
    r"""(?i)(?P<fold>/i )?(?P<not>not )?(?:defined (?P<name>\S+)|(?:exist|errorlevel) (?P<other>"[^"]*"|\S+)"""
    rf"""|(?P<left>"[^"]*"|\S+?)(?: ?== ?| (?P<order>{"|".join(_ORDERS)}) )(?P<right>"[^"]*"|[^\s(]+))"""
)


def batch_statements(lines: list[Statement]) -> list[Statement]:
    words = deque(word for line, operator in lines for word in (*line, operator))
    found: list[Statement] = []
    while words:
        found += _line(words, 0)
        if words:
            words.popleft()
    return found


def _line(words: deque[str], depth: int, *, in_block: bool = False) -> Iterator[Statement]:
    """Up to the end of the line, or of the block."""
    if depth > MAX_BLOCK_DEPTH:
        raise BadInput(f"The script nests commands over {MAX_BLOCK_DEPTH} deep.", "Give the server's command alone.")
    yield ["true"], ";"
    while words and words[0] != "\n" and not words[0].startswith(")") and words[0].lower() != "else":
        first = words.popleft().lstrip("@")
        if first.startswith("("):
            words.extendleft(filter(None, [first[1:]]))
            while words and not words[0].startswith(")"):
                yield from _line(words, depth + 1, in_block=True)
                if words and not words[0].startswith(")"):
                    words.popleft()
            words.extendleft(filter(None, [words.popleft()[1:]] if words else []))
        elif first.lower() == "if":
            yield from [(["if"], ";"), (_test(words), ";"), (["then"], ";")]
            yield from _line(words, depth + 1, in_block=in_block)
            if words and words[0].lower() == "else":
                words.popleft()
                yield from [(["else"], ";"), *_line(words, depth + 1, in_block=in_block)]
            yield ["fi"], ";"
        elif first.lower() == "for":  # its body is read once
            while words and words[0] != "\n" and words.popleft().lower() != "do":
                pass
        elif first not in ("", *_OPERATORS):
            words.appendleft(first)
            if command := _command(words, in_block):
                yield command, words[0] if words and words[0] in ("&&", "||") else ";"


def _test(words: deque[str]) -> list[str]:
    text = " ".join(islice(words, 5))
    if not (found := _TEST.match(text)):
        return ["[", "-f", "?", "]"]
    taken = -1
    while taken < found.end():
        taken += len(words.popleft()) + 1
    words.extendleft(filter(None, [text[found.end() : taken]]))
    if found["name"] or found["other"]:
        test = ["-n", f"%{found['name']}%"] if found["name"] else ["-e", found["other"]]
    else:
        test = [
            found["left"],
            _ORDERS.get((found["order"] or "").lower(), "-eq" if found["fold"] else "="),
            found["right"],
        ]
    return ["!"] * bool(found["not"]) + ["[", *test, "]"]


def _command(words: deque[str], in_block: bool) -> list[str]:
    command: list[str] = []
    while words and words[0] not in _OPERATORS:
        word = words.popleft()
        pieces = re.finditer(rf"{CMD.piece}|(?P<end>\))", word) if in_block else ()
        if end := next((piece for piece in pieces if piece["end"]), None):
            words.appendleft(word[end.start() :])
            command += filter(None, [word[: end.start()]])
            break
        command.append(word)
    if not command or command[0].lower() == "exit":  # a label below it may be reached all the same
        return []
    if command[0].startswith(":"):
        return [LABEL]
    if command[0].lower() != "set" or len(command) < 2:
        return command
    switch = command[1].lower() if command[1].startswith("/") else ""
    text = " ".join(command[1 + bool(switch) :])
    name, _, value = (text[1:-1] if text.startswith('"') else text).partition("=")
    if switch == "/p":  # answered with Enter, the variable stays as it is
        return []
    value = "%%a" if switch == "/a" and not value.isdecimal() else value.replace('"', '^"')
    return ["export", f"{name.upper()}={value}"]
