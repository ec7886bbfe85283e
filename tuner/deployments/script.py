"""The servers that a script would start, found by following its variables and branches. Nothing is run."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.deployments.batch import batch_statements
from tuner.deployments.control_flow import follow, holds
from tuner.deployments.deployment import UNKNOWN, Deployment
from tuner.deployments.docker_run import read_docker_run
from tuner.deployments.doubts import refuse_computed_flags, with_doubts
from tuner.deployments.files import NOT_HERE, Files, is_file
from tuner.deployments.powershell import powershell_statements
from tuner.deployments.programs import is_server_name, may_serve, only_prints, program_name, started
from tuner.deployments.scope import ASSIGNMENT, Scope
from tuner.deployments.subshells import plain_form
from tuner.deployments.words import (
    BY_SUFFIX,
    MAX_COMMANDS,
    POWERSHELL,
    SCRIPT_FOLDER,
    SH,
    Statement,
    Syntax,
    Variables,
    guess_syntax,
    split_again,
    statements,
)

MAX_CALL_DEPTH = 50
# These start the server and change nothing that a measurement would see.
_TRANSPARENT = {"exec", "nohup", "env", "sudo", "time", "setsid", "call", "start", "tini", "dumb-init", "stdbuf"}
_SHELLS = {"sh", "bash", "ash", "dash", "zsh"}
_NO_COMMENTS = r"e?grep -E?vE? (?:'\^[^\w']*'|\"\^[^\w\"]*\")"
_EXPORTS_FILE = re.compile(  # the usual ways to load a .env file
    rf"export \$\((?:cat|xargs <|{_NO_COMMENTS}) *([^\s|)]+)(?: *\| *(?:xargs[^|)]*|{_NO_COMMENTS}))*\)"
)
_COMPUTES_VARIABLES = re.compile(r'(?:export|env) "?(?:\$\(|`)|eval "?\$\((?:cat|e?grep|sed|awk|<)')

TextAt = Callable[[str], str | None]
"""The text of a file in a container, if the deployment puts one there."""


def read_script(path: Path, files: Files) -> list[Deployment]:
    """Its variables come from the files alone, so that it reads the same in any terminal."""
    home, folder, text = str(Path.home()), str(path.parent), files.text(path)
    variables: Variables = {"HOME": home, "USERPROFILE": home, "PWD": folder, SCRIPT_FOLDER: folder}
    syntax = BY_SUFFIX.get(path.suffix.lower()) or guess_syntax(text)
    script = Script(Scope(variables, syntax), files, Deployment(name=path.stem, cwd=path.parent))
    return script.both_ways(plain_statements(text, syntax))


def servers_in(base: Deployment, words: Sequence[str], files: Files, text_at: TextAt | None = None) -> list[Deployment]:
    """What a container or a unit starts with these words, which may be a shell and its script."""
    script = Script(Scope({**base.env, "@": list(words) or ["--"]}), files, base, text_at)
    servers = script.both_ways([(['"$@"'], ";")])
    if not servers:
        files.note_bystander(words, base.env)
    return servers


def plain_statements(text: str, syntax: Syntax) -> list[Statement]:
    if syntax is POWERSHELL:
        return powershell_statements(text)
    return (plain_form if syntax is SH else batch_statements)(statements(text, syntax))


@dataclass
class _Reading:
    """Shared by a script and all that it calls, which may be itself."""

    assumption: bool = True  # the outcome of every test that cannot be made
    tests: list[str] = field(default_factory=list)  # those tests
    servers: list[Deployment] = field(default_factory=list)
    others: list[Deployment] = field(default_factory=list)  # the other commands that have flags
    commands: int = 0
    depth: int = 0

    def add(self, commands: int = 0, depth: int = 0) -> None:
        self.commands, self.depth = self.commands + commands, self.depth + depth
        if self.commands > MAX_COMMANDS or self.depth > MAX_CALL_DEPTH:
            cause = f"The script runs over {MAX_COMMANDS:,} commands, or nests them over {MAX_CALL_DEPTH} deep."
            raise BadInput(cause, "Give the server's command alone.")


@dataclass
class Script:
    scope: Scope
    files: Files
    base: Deployment = field(default_factory=Deployment)  # what every command inherits
    text_at: TextAt | None = None  # beside the container's mounts
    is_pasted: bool = False  # then any program with flags may be the server
    reading: _Reading = field(default_factory=_Reading)
    has_ended: bool = False
    has_returned: bool = False
    functions: dict[str, list[Statement]] = field(default_factory=dict)
    entered: set[str] = field(default_factory=set)  # the functions and files being read, which may name themselves

    def both_ways(self, commands: Sequence[Statement]) -> list[Deployment]:
        """The servers if each test that cannot be made holds, marked where they would differ if none did."""
        first = self._read(commands, assumption=True)
        second = self._read(commands, assumption=False) if first.tests else first
        servers = with_doubts(first.servers, second.servers, first.tests)
        return servers or (first.others[-1:] if self.is_pasted else [])

    def _read(self, commands: Sequence[Statement], *, assumption: bool) -> _Reading:
        scope = self.scope.copy()
        if scope.syntax is not SH:  # Windows ignores the case of a name
            scope.variables = {name.upper(): value for name, value in scope.variables.items()}
        script = Script(scope, self.files, self.base, self.text_at, self.is_pasted, _Reading(assumption))
        follow(commands, script)
        return script.reading

    def assume(self, test: str) -> bool:
        self.reading.tests.append(test)
        return self.reading.assumption

    def fork(self) -> Callable[[], None]:
        self.reading.add(depth=1)
        outer = self.scope, self.functions, self.base, self.has_ended, self.has_returned
        self.scope, self.functions = self.scope.copy(), dict(self.functions)

        def end() -> None:
            self.scope, self.functions, self.base, self.has_ended, self.has_returned = outer
            self.reading.add(depth=-1)

        return end

    def value_of(self, word: str) -> str:
        return self.scope.value_of(word)

    def _enter(self, name: str, commands: Iterable[Statement]) -> bool | None:
        if name in self.entered:
            return None
        self.entered.add(name)
        succeeded = follow(commands, self)
        self.entered.remove(name)
        self.has_ended, self.has_returned = self.has_ended and not self.has_returned, False
        return succeeded

    def execute(self, words: list[str]) -> bool | None:
        self.reading.add(commands=1)
        if words[0] in ("[", "[[", "test") or words[-1] == "]]":  # && and || have cut a [[ ]] into several tests
            return holds([self.value_of(word) for word in words if word not in ("[", "[[", "test", "]", "]]")])
        if found := _EXPORTS_FILE.fullmatch(line := " ".join(words)):
            exports_all, self.scope.exports_all = self.scope.exports_all, True
            self._include(self.value_of(found[1]))
            self.scope.exports_all = exports_all
            return True
        if _COMPUTES_VARIABLES.match(line):
            self._doubt(f"Only running the script would tell which variables its `{words[0]} $(...)` sets.")
        return self.run(*self.scope.take_assignments(words))

    def run(self, words: list[str], assigned: Mapping[str, str]) -> bool | None:
        self.reading.add(depth=1)
        succeeded = self._run(words, assigned) if words else True
        self.reading.add(depth=-1)
        return succeeded

    def _run(self, words: list[str], assigned: Mapping[str, str]) -> bool | None:
        command, found = program_name(words[0]), len(self.reading.servers)
        if (name := words[0] if self.scope.syntax is SH else command) in self.functions:
            with self.scope.in_function(words[1:], assigned):
                return self._enter(name, self.functions[name])
        if command in ("start", "screen") and (at := [n for n, word in enumerate(words) if is_server_name(word)]):
            return self.run(words[at[-1] :], assigned)  # a window's title comes first, and may be the server's name
        if command == "start-process":
            return self.run([*words[1:2], *split_again(words[2:])], assigned)
        if words[0] in ("source", ".") or (command == "call" and words[-1].lower().endswith((".bat", ".cmd"))):
            return self._include("".join(words[1:2]))
        if command in ("eval", "invoke-expression", "iex"):
            return self._enter(command, plain_statements(" ".join(words[1:]), self.scope.syntax))
        if command in _TRANSPARENT:
            rest = words[1:]
            while rest and re.fullmatch(r"-.*|/[A-Za-z]{1,4}|" if command == "start" else "-.*", rest[0]):
                rest = rest[2 if rest[0] in ("-u", "-a") else 1 :]
            while rest and (setting := ASSIGNMENT.fullmatch(rest[0])):
                assigned, rest = {**assigned, setting[1]: setting[3]}, rest[1:]
            succeeded = self.run(rest, assigned)
            self.has_ended |= command == "exec" and len(self.reading.servers) > found
            return succeeded
        if command in ("cd", "pushd", "set-location", "push-location"):
            if len(words) > 1 and UNKNOWN not in words[-1]:
                self.base = replace(self.base, cwd=(self.base.cwd or Path()) / words[-1])
                self.scope.variables["PWD"] = str(Path(str(self.scope.variables.get("PWD", "")), words[-1]))
        elif command in ("exit", "return"):
            # Before any server, an exit is a guard that a working script gets past.
            self.has_returned = command == "return" and bool(self.entered)
            self.has_ended = self.has_returned or bool(self.reading.servers)
            return words[1:] in ([], ["0"])
        elif not (command in ("true", "false") or only_prints(command) or self.scope.run_builtin(command, words)):
            env = {**self.scope.environment(self.base.env), **assigned}
            self._run_program(command, words, replace(self.base, env=env))
            return None
        return command != "false"

    def _run_program(self, command: str, words: list[str], here: Deployment) -> None:
        found = len(self.reading.servers)
        inline = next((at + 1 for at, word in enumerate(words[:-1]) if re.fullmatch("-[a-z]*c[a-z]*", word)), 0)
        if (
            command in _SHELLS
            and inline
            and all(word.startswith("-") or word == "pipefail" for word in words[1:inline])
        ):
            text, *arguments = words[inline + (words[inline] == "--") :] or [""]
            self._child(here, text, arguments[1:])
            return
        if command in ("docker", "podman", "nerdctl") and _is_run(words):
            container, words = read_docker_run(
                words[words.index("run") + 1 :], self.scope.variables, self.base, self.files
            )
            self._child(container, '"$@"', words or ["--"])
            if len(self.reading.servers) == found:
                self.files.note_bystander(words, container.env)
            return
        path, *arguments = [word for at, word in enumerate(words) if at or command not in _SHELLS] or [""]
        # On this machine, a script that is given flags is measured as the server's program, with all that it adds.
        is_script = here.image or (path.endswith(".sh") and not any(word.startswith("-") for word in arguments))
        if is_script and not is_server_name(path) and (script := self._text(path)):
            self._child(here, script, arguments, folder=posixpath.dirname(self._path(path)))
        if len(self.reading.servers) > found:
            return
        server, is_server = started(here, words) if may_serve(words) else (None, False)
        if server and is_server:
            self.reading.servers.append(refuse_computed_flags(server))
        else:
            self.reading.others += [server] if server and server.argv else []
            self.files.note_bystander(words)

    def _child(self, base: Deployment, text: str, arguments: Sequence[str], folder: str = "") -> None:
        """A new shell, which inherits only the environment."""
        variables: Variables = {**base.env, **({SCRIPT_FOLDER: folder} if folder else {})}
        child = Script(Scope(variables), self.files, base, self.text_at, self.is_pasted, self.reading)
        child.scope.set_arguments(arguments)
        follow(plain_statements(text, SH), child)

    def _path(self, word: str) -> str:
        word = word if self.scope.syntax is SH else word.replace("\\", "/")
        if self.base.image:
            return posixpath.normpath(posixpath.join((self.base.cwd or Path("/")).as_posix(), word))
        return str((self.base.cwd or Path()) / word)

    def _text(self, word: str) -> str | None:
        path = self._path(word)
        if not self.base.image:
            return self.files.text(Path(path)) if is_file(Path(path)) else None
        return self.files.mounted(self.base.mounts, path) or (self.text_at(path) if self.text_at else None)

    def _include(self, word: str) -> bool | None:
        if (text := self._text(word)) is not None:
            return self._enter(self._path(word), plain_statements(text, self.scope.syntax))
        self._doubt(f"{word.replace(UNKNOWN, '')} {NOT_HERE}")
        return None

    def _doubt(self, why: str) -> None:
        self.base = replace(self.base, undecided=(*self.base.undecided, why))


def _is_run(words: Sequence[str]) -> bool:
    """`run`, after any options of the client's own."""
    return bool(re.match(r"(?:-\S+ (?:[^-\s]\S* )?)*(?:container )?run ", " ".join(words[1:]) + " "))
