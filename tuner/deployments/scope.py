"""A shell's variables, and the commands that set them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tuner.core.errors import BadInput
from tuner.deployments.batch import LABEL
from tuner.deployments.deployment import unknown
from tuner.deployments.words import CMD, POWERSHELL, SH, Syntax, Variables, bounded, expand

MAX_VARIABLES = 10_000  # a subshell copies them
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.S)


@dataclass
class Scope:
    variables: Variables
    syntax: Syntax = SH
    exported: set[str] = field(default_factory=set)
    exports_all: bool = False
    is_below_label: bool = False
    # What the running function's local variables hide: each one's value, and whether it was exported.
    shadowed: dict[str, tuple[str | list[str] | None, bool]] = field(default_factory=dict)

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), exported=set(self.exported), shadowed={})

    def value_of(self, word: str) -> str:
        return " ".join(expand(word, self.syntax, self.variables, split=False))

    def expand(self, words: Sequence[str]) -> list[str]:
        parts = [part for word in words for part in expand(word, self.syntax, self.variables)]
        bounded(" ".join(parts))
        return parts

    def environment(self, inherited: Iterable[str]) -> dict[str, str]:
        values = {name: self.variables.get(name) for name in (*inherited, *sorted(self.exported))}
        return {name: value for name, value in values.items() if isinstance(value, str)}

    def take_assignments(self, words: list[str]) -> tuple[list[str], dict[str, str]]:
        """The command that is left of a statement, and the variables that are set for it alone."""
        declares = words[0] in ("export", "local", "readonly", "declare", "typeset")
        if words[0] in ("local", "declare", "typeset") and "-g" not in words:
            self._shadow(re.split(r"\+?=", word)[0] for word in takewhile("(".__ne__, words[1:]))
        export, words = words[0] == "export", words[declares:]
        while declares and words and words[0].startswith("-"):
            words = words[1:]
        assigned: dict[str, str] = {}
        while words and (found := ASSIGNMENT.fullmatch(words[0])):
            name, before = found[1], self.variables.get(found[1], "") if found[2] else ""
            copied = self.variables.get(found[3][1:].upper()) if self.syntax is POWERSHELL else None
            if words[1:2] == ["("] or isinstance(before, list) or (isinstance(copied, list) and not before):
                items = self.expand(words[2:] if words[1:2] == ["("] else [found[3]])
                self._assign(name, [*(before if isinstance(before, list) else ()), *items])
                return [], {}
            assigned[name], words = bounded(before + self.value_of(found[3])), words[1:]
            if export or not words or all(map(ASSIGNMENT.fullmatch, words)):
                self._assign(name, assigned[name])
        if export or (self.exports_all and not words):
            self.exported |= {*assigned, *words}
        return [] if declares else self.expand(words), assigned

    def run_builtin(self, command: str, words: list[str]) -> bool:
        """Says whether the command is one of those that set variables."""
        names = [word for word in takewhile("<<<".__ne__, words[1:]) if word.isidentifier()]
        if command == "unset":
            for name in names:
                self.variables.pop(name, None)
        elif words[:2] == ["set", "--"]:
            self.set_arguments(words[2:])
        elif command == "set":
            self.exports_all = "-a" in words or (self.exports_all and "+a" not in words)
        elif command == "shift":
            self.set_arguments(self.variables.get("@", [])[int(words[-1][:9]) if words[-1].isdecimal() else 1 :])
        elif command == "for" and names:
            self._assign(names[0], words[3:] if len(words) < 5 else unknown(f"$(for {names[0]} in ...)"))
        elif command == "read" and "<<<" in words and len(names) == 1:
            self._assign(names[0], " ".join(words[words.index("<<<") + 1 :]).split())
        elif command in ("read", "mapfile", "readarray") and not any(re.match(r"-\w*p", word) for word in words):
            self.variables.update(dict.fromkeys(names, unknown(f"$({command} {' '.join(names)})")))
        elif command == "param" and names:
            self._bind(names[0], words[2:])
        elif words[0] == LABEL:
            self.is_below_label = self.syntax is CMD
        else:
            return False
        return True

    def set_arguments(self, arguments: Sequence[str]) -> None:
        for number in range(len(self.variables.get("@", []))):
            self.variables.pop(str(number + 1), None)
        self.variables.update({str(number): word for number, word in enumerate(arguments, 1)}, **{"@": list(arguments)})

    @contextmanager
    def in_function(self, arguments: Sequence[str], assigned: Mapping[str, str]) -> Iterator[None]:
        outer_arguments, outer_shadowed = self.variables.get("@", []), self.shadowed
        self.shadowed = {}
        self._shadow(assigned)
        self.variables.update(assigned)
        self.exported |= assigned.keys()
        self.set_arguments(arguments)
        yield
        self.set_arguments(outer_arguments)
        for local, (value, was_exported) in self.shadowed.items():
            self.variables.pop(local, None)
            self.variables.update({} if value is None else {local: value})
            (self.exported.add if was_exported else self.exported.discard)(local)
        self.shadowed = outer_shadowed

    def _assign(self, name: str, value: str | list[str]) -> None:
        """`goto` is not followed, so below a label a variable that is set anew may as well have kept its value."""
        if self.is_below_label and self.variables.get(name, value) != value:
            value = unknown(f"$({name}, after a goto)")
        self.variables[name] = value
        if len(self.variables) > MAX_VARIABLES:
            raise BadInput(f"The script sets over {MAX_VARIABLES:,} variables.", "Give the server's command alone.")

    def _bind(self, name: str, default: list[str]) -> None:
        """One of PowerShell's parameters: by name, by position, or else its default."""
        given = list(self.variables.get("@", []))
        at = next((at + 1 for at, word in enumerate(given) if word.upper() == f"-{name}"), 0)
        value = [word for word in given[at : at + 1] if not word.startswith("-")]
        self.set_arguments(given[: max(at - 1, 0)] + given[at + len(value) :])
        if value := value or ["True"] * bool(at) or default:
            self._assign(name, value[0] if len(value) == 1 else value)

    def _shadow(self, names: Iterable[str]) -> None:
        for name in names:
            self.shadowed.setdefault(name, (self.variables.get(name), name in self.exported))
