"""A command as people paste it from a terminal, a blog or a chat."""

import os
import re
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.deployments.batch import batch_statements
from tuner.deployments.deployment import Deployment
from tuner.deployments.doubts import decided
from tuner.deployments.files import Files
from tuner.deployments.scope import Scope
from tuner.deployments.script import Script, plain_statements
from tuner.deployments.subshells import plain_form
from tuner.deployments.words import POWERSHELL, SH, Statement, guess_syntax, statements
from tuner.describe.flags import known_flags

_PROMPT = r"(?m)^[ \t]*(?:[$%>] |[\w.-]+@[\w.-]+:\S*[$#] |PS [^>\n]*> |[A-Z]:\\[^>\n\"]*>|More\? |```\w*)"
_POWERSHELL_PROMPT = r"(?m)(?<=[`,({|]\n)>>|^>>(?=\s*[-)}$\"']|\s*$)"  # elsewhere, >> appends to a file
# Word processors and blogs curl quotes and turn hyphens into a dash, and a paste may join continued lines.
_ALTERED = re.compile(
    r"""(?<!\S)(?:\u2018(?P<single>[^\u2018\u2019']*)\u2019(?!\S)"""
    r"""|[\u201c\u201d](?P<double>[^\u201c\u201d"]*)[\u201c\u201d](?!\S)"""
    r"""|[\u2010-\u2015\u2212]{1,2}(?P<flag>[A-Za-z][\w-]*)|(?P<joint>[\\^`] +)(?=--?[A-Za-z]))"""
    r"""|'[^'\n]*'|"[^"\n]*\""""
)


def read_command(text: str) -> Deployment:
    """Its variables come from this process's environment."""
    text = re.sub(_PROMPT, "", re.sub(r"[\ufeff\u200b]", "", text).replace("\r\n", "\n"))
    text = _ALTERED.sub(_as_typed, text)
    syntax = guess_syntax(text)
    if syntax is POWERSHELL:
        commands = plain_statements(re.sub(_POWERSHELL_PROMPT, "", text), syntax)
    else:
        commands = (plain_form if syntax is SH else batch_statements)(_rejoined(statements(text, syntax)))
    script = Script(Scope({**os.environ, "PWD": str(Path.cwd())}, syntax), Files(), is_pasted=True)
    servers = script.both_ways(commands)
    if len(servers) != 1:
        cause = f"The command starts {len(servers)} servers." if servers else "The command starts no server."
        raise BadInput(cause, "Give one, as in: llama-server -m model.gguf -c 8192")
    server = decided(servers[0]).settled()
    if server.unresolved:
        raise BadInput(
            f"The command uses {', '.join(server.unresolved)}, which has no value here; nothing in it is executed.",
            "Write the value in its place, or export the variable.",
        )
    return replace(server, notes=(*server.notes, *_swallowed_flags(text)))


def _rejoined(lines: list[Statement]) -> list[Statement]:
    """A pasted command often loses its continuation marks, and no program's name starts with a hyphen."""
    commands: list[Statement] = []
    for words, operator in lines:
        continues = commands and commands[-1][1] == "\n" and words and words[0].startswith("-")
        commands.append((commands.pop()[0] + words if continues else words, operator))
    return commands


def _swallowed_flags(text: str) -> list[str]:
    """Where lines were joined into one, as YAML's `>` does, a comment takes all the flags after it."""
    comment = re.fullmatch(r"""(?:'[^']*'|"[^"]*"|[^'"\n])*?\s#(.*)""", text.strip())
    flags = [word for word in comment[1].split() if known_flags().find(word)] if comment else []
    return [f"The flags after the '#' are part of a comment, and are dropped: {', '.join(flags)}."] if flags else []


def _as_typed(found: re.Match[str]) -> str:
    """What stands in straight quotes is kept as it is."""
    match found.lastgroup:
        case "single":
            return f"'{found['single']}'"
        case "double":
            return f'"{found["double"]}"'
        case "flag":
            spellings = (hyphens + found["flag"] for hyphens in ("--", "-"))
            return next(filter(known_flags().find, spellings), found[0])
        case "joint":
            return ""
    return found[0]
