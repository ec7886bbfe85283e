"""Which of a script's statements are reached when it is started without arguments."""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from fnmatch import fnmatchcase
from itertools import groupby
from operator import ge, gt, le, lt
from typing import Protocol

from tuner.core.errors import BadInput
from tuner.deployments.deployment import REFERENCE, UNKNOWN
from tuner.deployments.subshells import KEYWORDS
from tuner.deployments.words import Statement

_ORDERS = {"-gt": gt, "-ge": ge, "-lt": lt, "-le": le}
_UNSET = re.compile(r"\$\{\w+\}|[$@][\w:]+|%~?\w+%?|!\w+!")  # a reference that is no more than a variable


class _Branch(Enum):
    TESTING = auto()
    TAKEN = auto()
    WAITING = auto()  # for a later branch
    DONE = auto()
    SKIPPED = auto()  # as a whole


_OPENS = {"if": _Branch.TESTING, "case": _Branch.WAITING, "{": _Branch.TAKEN, "(": _Branch.TAKEN}


class Shell(Protocol):
    functions: dict[str, list[Statement]]
    has_ended: bool  # by `exec`, `exit` or `return`

    def execute(self, words: list[str], /) -> bool | None:
        """Follow one statement, and say whether it would succeed, if that can be told."""

    def assume(self, test: str, /) -> bool:
        """The outcome of a test that cannot be made."""

    def value_of(self, word: str, /) -> str: ...

    def fork(self) -> Callable[[], None]:
        """Begin a subshell. What is returned ends it."""


def follow(statements: Iterable[Statement], shell: Shell) -> bool | None:
    """The statements are in their plain form. A loop's body is read once. Says whether the last one succeeded."""
    branches = [_Branch.TAKEN]  # of the script, and of each open `if`, `case` and group
    subjects: list[str] = []
    subshells: list[Callable[[], None]] = []
    succeeded: bool | None = True
    test, negated, before, previous, is_reached, loops = "", False, ";", "", True, 0
    rest = iter(statements)
    for words, operator in rest:
        first = words[0] if words else ""
        if previous in ("then", "else") and first in ("fi", "else", "elif"):
            raise BadInput("A branch of an `if` in the script is empty.", "Put a command in it, or remove it.")
        if subjects and UNKNOWN in subjects[-1] and (operator == ")" or first == "esac"):
            shell.has_ended &= branches[-1] is _Branch.SKIPPED  # each branch is a run of its own
        is_live = branches[-1] in (_Branch.TESTING, _Branch.TAKEN) and not shell.has_ended
        if is_live and succeeded is None and (before in ("&&", "||") or first == "then"):
            succeeded = shell.assume(test) != negated
        is_reached = is_reached if before == "|" else is_live and before != ("||" if succeeded else "&&")
        if operator == ")":
            if subjects and branches[-1] is not _Branch.SKIPPED:
                branches[-1] = _case(branches[-1], subjects[-1], words, shell, in_loop=loops > 0)
        elif first in KEYWORDS or (first == "case" and len(words) > 1):
            loops += (first == "do") - (first == "done")
            if first == "case":
                subjects.append(shell.value_of(words[1]))
            elif first == "esac":
                del subjects[-1:]
            elif first == "(":
                subshells.append(shell.fork())
            elif first == ")" and subshells:
                subshells.pop()()
            if first in _OPENS:
                branches.append(_OPENS[first] if is_reached else _Branch.SKIPPED)
            elif first in ("fi", "esac", "}", ")") and len(branches) > 1:
                is_reached = branches.pop() is not _Branch.SKIPPED
            else:
                branches[-1] = _turned(branches[-1], first, bool(succeeded))
        elif first == "function" and len(words) > 1:
            body = list(_body(rest))
            if is_reached:
                shell.functions[words[1]] = body
        elif is_reached and words != ["!"]:
            test, outcome = " ".join(words), shell.execute(words[first == "!" :])
            succeeded = None if outcome is None else outcome != (first == "!")
            negated = words[:3].count("!") == 1  # a file is assumed to exist under `[ ! -f FILE ]` too
        before, previous = operator, first
    return succeeded


def holds(test: list[str]) -> bool | None:
    """Strings and numbers are compared. Anything else, such as whether a file exists, cannot be told."""
    for joint, decisive in (("-o", True), ("-a", False)):
        if joint in test[1:]:
            parts = [holds(list(part)) for is_joint, part in groupby(test, joint.__eq__) if not is_joint]
            return decisive if decisive in parts else None if None in parts else not decisive
    words = [REFERENCE.sub(lambda found: "" if _UNSET.fullmatch(found[1]) else found[0], word) for word in test]
    match [] if any(UNKNOWN in word for word in words) else words:
        case ["!", *rest] if rest and "!" not in rest:
            return None if (inner := holds(rest)) is None else not inner
        case ["-z", value]:
            return not value
        case ["-n", value] | [value]:
            return bool(value)
        case ["-true", value]:  # PowerShell's test of a value
            return value not in ("", "0", "False")
        case [left, "=" | "==" | "!=" as sign, right]:
            return (left == right or fnmatchcase(left, right)) == (sign != "!=")
        case [left, "-eq" | "-ne" as sign, right]:  # on Windows these also compare text, in any case
            return (left.lower() == right.lower()) == (sign == "-eq")
        case [left, order, right] if order in _ORDERS and re.fullmatch(r"(?:-?\d+)? -?\d+", f"{left} {right}"):
            return bool(_ORDERS[order](float(left or 0), float(right)))
    return None


def _turned(branch: _Branch, keyword: str, succeeded: bool) -> _Branch:
    match keyword, branch:
        case "then", _Branch.TESTING:
            return _Branch.TAKEN if succeeded else _Branch.WAITING
        case "else" | "elif", _Branch.WAITING:
            return _Branch.TAKEN if keyword == "else" else _Branch.TESTING
        case "else" | "elif", _Branch.TAKEN:
            return _Branch.DONE
    return branch


def _case(branch: _Branch, subject: str, patterns: list[str], shell: Shell, *, in_loop: bool) -> _Branch:
    """A choice by argument may start a server in each branch. In a loop it parses options, and none is given."""
    if UNKNOWN in subject and (in_loop or shell.assume(f"case {subject.replace(UNKNOWN, '')}")):
        return _Branch.WAITING if in_loop else _Branch.TAKEN
    if branch is not _Branch.WAITING:
        return _Branch.DONE
    return _Branch.TAKEN if any(fnmatchcase(subject, shell.value_of(pattern)) for pattern in patterns) else branch


def _body(rest: Iterator[Statement]) -> Iterator[Statement]:
    depth = 0
    for words, operator in rest:
        yield words, operator
        if operator != ")":
            depth += (words in (["{"], ["("])) - (words in (["}"], [")"]))
        if depth <= 0:
            return
