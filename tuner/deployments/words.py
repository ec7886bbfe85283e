"""Command text split into words, as sh, cmd and PowerShell would split it. Nothing is run."""

import math
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice

from tuner.core.errors import BadInput
from tuner.deployments.deployment import REFERENCE, UNKNOWN, unknown

Statement = tuple[list[str], str]
"""A command's words as written, without redirections, and the operator that ends it.

In sh, a parenthesis, the operator after one and `;;` are reported even with no words before them."""
Variables = MutableMapping[str, str | list[str]]
SCRIPT_FOLDER = "PSSCRIPTROOT"  # PowerShell's name for it serves all three shells
MAX_COMMANDS = 100_000
MAX_VALUE_CHARS = 2**20  # beyond any command line; a script that doubles a variable stops here
MAX_TRIMMED_CHARS = 4096  # a path; ${NAME%pattern} tries every cut


@dataclass(frozen=True)
class Syntax:
    """What sets one shell apart. Each field but `escape` is a regular expression."""

    escape: str
    quoted: str
    reference: str
    operator: str
    comment: str
    escapable: str  # inside double quotes

    @property
    def piece(self) -> str:
        return rf"{self.quoted}|{self.reference}|{re.escape(self.escape)}(?:[^\n]|\n(?=\S))"


def nested(opening: str, closing: str, skipped: str = "(?!)") -> str:
    """Brackets within `skipped` do not count."""
    pattern = "(?!)"
    for _ in range(4):
        pattern = rf"{opening}(?:{skipped}|[^{opening}{closing}]|{pattern})*+{closing}"
    return pattern


_BRACES, _PARENS = nested(r"\{", r"\}"), nested(r"\(", r"\)")
_SH_PARENS = nested(r"\(", r"\)", r"""\\.|'[^'\n]*'|"(?:\\.|[^"\n])*+"|\bcase \S+ in\s[\s\S]{0,4096}?\besac\b""")
_SH_REFERENCE = rf"\${_BRACES}|\${_SH_PARENS}|`[^`]*`|\$(?:[A-Za-z_]\w*|[\d@*#?!$])"
SH = Syntax(
    escape="\\",
    quoted=rf"""\$?'[^']*'|"(?:\\[\s\S]|{_SH_REFERENCE}|[^"])*+\"""",
    reference=_SH_REFERENCE,
    operator=r"&&|\|\||;;|[;&|()\n]",
    comment=r"#.*",
    escapable=r'[$`"\\\n]',
)
CMD = Syntax(
    escape="^",
    quoted=r'"(?:\\"(?!\s|$)|[^"\n])*+"',
    reference=r"%%~?\w+|%~\w*\d|%\*|%[A-Za-z_]\w*%|%\d|![A-Za-z_]\w*!",
    operator=r"&&|\|\||[&|\n]",
    comment=r"(?im:^[ \t]*@?(?:rem\b|::|echo\b).*)",
    escapable="(?!)",
)
POWERSHELL = Syntax(
    escape="`",
    quoted=r"""'(?:''|[^'])*+'|"(?:`[\s\S]|""|[^"])*+\"""",
    reference=rf"\${_BRACES}|\${_PARENS}|[$@](?i:env:|script:|global:)?[A-Za-z_]\w*",
    operator=r"&&|\|\||[;&|\n]",
    comment=r"<#[\s\S]*?#>|#.*",
    escapable=r"[\s\S]",
)
_PATH_COMMAND = re.compile(
    rf"\$\( ?(dirname|basename|realpath|readlink|cd)(?: -[\w-]+)* (?P<path>(?:{SH.piece}|[\w/.-])++)"
    r"(?: *&?\d?> */dev/null(?: 2>&1)?)?(?: *(?:&&|;) *pwd(?: -P)?)? ?\)"
)
BY_SUFFIX = {".sh": SH, ".bash": SH, ".zsh": SH, ".bat": CMD, ".cmd": CMD, ".ps1": POWERSHELL}


def guess_syntax(text: str) -> Syntax:
    if re.search(r"^#!|\s\\[ \t\r]*$|\A/[^\n]*[^\s`^]\s*\Z", text, re.M):
        return SH
    if re.search(r"""\s`[ \t\r]*$|\$env:|^\s*\$\w+\s*=|^\s*& ["'$.]|^PS .*?> """, text, re.M | re.I):
        return POWERSHELL
    if re.search(r'\^[ \t\r]*$|%\w+%|^@echo|^\s*set "?\w+=', re.sub(r" '[^'\n]*'", " _", text), re.M | re.I):
        return CMD
    if re.search(r"""(?:^|[\s"'=])(?:[A-Za-z]:|\.\.?|~)\\|\.exe\b|\w\\[\w.-]+\.gguf""", text):
        return POWERSHELL if re.search(r"(?:^|\s)'|\$\w", text) else CMD
    return SH


def statements(text: str, syntax: Syntax) -> list[Statement]:
    found = list(islice(_statements(text, syntax), MAX_COMMANDS + 1))
    if len(found) > MAX_COMMANDS:
        raise BadInput(f"The script has over {MAX_COMMANDS:,} commands.", "Give the server's command alone.")
    return found


def _statements(text: str, syntax: Syntax) -> Iterator[Statement]:
    escape = re.escape(syntax.escape)
    ordinary = rf"""(?!{syntax.operator}|{escape}[ \t]*(?:\n|\Z))[^\s<>"{"" if syntax is CMD else "'"}]"""
    word = rf"(?:{syntax.piece}|{ordinary})++"
    token = re.compile(
        rf"{syntax.comment}|[^\S\n]+|{escape}[ \t]*(?:\n|\Z)"
        rf"|<<<[ \t]*(?P<fed>{word})"
        rf"""|<<-?[ \t]*['"]?(?P<heredoc>[A-Za-z_]\w*)['"]?|[\d&*]?[<>]+[&|]?[ \t]*(?:{_SH_PARENS}|{word})?"""
        rf"|(?P<operator>{syntax.operator})|(?P<word>{word})"
    )
    words: list[str] = []
    position, heredoc, in_array, before = 0, None, False, ""
    while position < len(text):
        found = token.match(text, position)
        if not found:
            raise unclosed_quote(text, position)
        position, heredoc, operator = found.end(), found["heredoc"] or heredoc, found["operator"]
        if found["word"]:
            words.append(found["word"])
        elif found["fed"] and "read" in words:
            words += ["<<<", found["fed"]]
        elif operator == "(" and words and words[-1].endswith("="):
            in_array = True
            words.append("(")
        elif in_array:
            in_array = operator != ")"
        elif operator:
            if words or (syntax is SH and (operator in ("(", ")", ";;") or before == ")")):
                yield words, operator
            words, before = [], operator
            if heredoc and operator == "\n":
                end = re.compile(rf"^\s*{heredoc}$", re.M).search(text, position)
                position, heredoc = end.end() if end else len(text), None
    if words or (syntax is SH and before == ")"):
        yield words, "\n"


def unclosed_quote(text: str, position: int) -> BadInput:
    line = text.count("\n", 0, position) + 1
    return BadInput(f"A quote on line {line} of the command is never closed.", "Close it, or remove it.")


def expand(word: str, syntax: Syntax, variables: Variables, *, split: bool = True) -> list[str]:
    """The arguments that one written word becomes: none, one or several."""
    if re.match(r"~(?:[/\\]|$)", word) and (home := variables.get("HOME") or variables.get("USERPROFILE")):
        return [str(home) + "".join(expand(word[1:], syntax, variables, split=False))]
    text = ""  # NUL ends an argument, and \1 keeps an empty one alive
    for piece in re.findall(rf"{syntax.piece}|[\s\S]", word):
        if re.fullmatch(syntax.reference, piece):
            value = _value(piece, syntax, variables)
            if isinstance(value, list):
                text += "\0".join(value)
            elif not split or syntax is POWERSHELL or UNKNOWN in value:
                text += value
            elif syntax is CMD:  # cmd substitutes first and reads quotes afterwards
                text += re.sub(r'"([^"]*)"|\s+', lambda found: "\0" if found[1] is None else found[1], value)
            else:
                text += re.sub(r"\s+", "\0", value)
        elif len(piece) == 1:
            text += piece
        elif piece[0] == syntax.escape:
            text += piece[1].strip("\n")
        elif piece[0] == '"':
            is_list = re.fullmatch(r'"\$(?:@|\{@\}|\{\w+\[@\].*\})"', piece)
            is_of_no_turn = variables.get(piece.strip('"${}')) == []  # the variable of a loop over nothing
            text += ("" if is_list or is_of_no_turn else "\1") + _double_quoted(piece[1:-1], syntax, variables)
        else:
            text += "\1" + piece.removeprefix("$")[1:-1].replace("''", "'")
        bounded(text)
    return [part.replace("\1", "") for part in text.split("\0") if part]


def bounded(text: str) -> str:
    """For the result of any substitution, since variables that repeat each other grow without end."""
    if len(text) > MAX_VALUE_CHARS:
        raise BadInput("A variable in the command grows beyond 1 MiB.", "Give the server's command alone.")
    return text


def substituted(pattern: str, value: Callable[[re.Match[str]], str], text: str) -> str:
    """As re.sub, but it stops before it has built more than `bounded` allows."""
    result, position = "", 0
    for found in re.finditer(pattern, text):
        result += text[position : found.start()] + value(found)
        position = found.end()
        bounded(result)
    return result + text[position:]


def _double_quoted(body: str, syntax: Syntax, variables: Variables) -> str:
    def substitute(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"].strip("\n")
        if found[0].startswith("@"):
            return found[0]
        value = _value(found[0], syntax, variables) if found["reference"] else '"'
        return "\0".join(one or "\1" for one in value) if isinstance(value, list) else value

    escaped = rf"{re.escape(syntax.escape)}(?P<escaped>{syntax.escapable})"
    return substituted(rf'{escaped}|(?P<reference>{syntax.reference})|\\"|""', substitute, body)


def _value(reference: str, syntax: Syntax, variables: Variables) -> str | list[str]:
    if reference in ("$@", "$*", "${@}", "%*"):
        return variables.get("@", [])
    if reference == "$#":
        return str(len(variables.get("@", [])))
    if reference == "%~dp0" and SCRIPT_FOLDER in variables:
        return f"{variables[SCRIPT_FOLDER]}\\"
    if syntax is not SH:
        name = re.sub(r"(?i)^(?:\$\((?=\$[\w:]+\)))?[$@]\{?(?:\w+:)?|[%!})]|(?<=^%)~", "", reference).upper()
        constants = {"ARGS": variables.get("@", []), "TRUE": "True", "FALSE": "False", "NULL": ""}
        known = constants.get(name, unknown(reference)) if syntax is POWERSHELL else unknown(reference)
        return known if reference.startswith("%%") else variables.get(name, known)
    if reference.startswith("$(("):
        return _product(reference, variables)
    if reference in ("$(pwd)", "`pwd`"):
        return variables.get("PWD", unknown(reference))
    if (
        reference in ("$0", "${0}", "$BASH_SOURCE", "${BASH_SOURCE}", "${BASH_SOURCE[0]}")
        and SCRIPT_FOLDER in variables
    ):
        return f"{variables[SCRIPT_FOLDER]}/script"
    if about_path := _PATH_COMMAND.fullmatch(reference):
        path = "".join(expand(about_path["path"], SH, variables, split=False))
        change = {"dirname": posixpath.dirname, "basename": posixpath.basename}.get(about_path[1], posixpath.normpath)
        return unknown(reference) if UNKNOWN in path else change(path)
    found = re.fullmatch(r"\$\{?(\w+)(?:\[[@*]\])?(?:(:?[-=?+]|##?|%%?)([\s\S]*))?(?(2)\}|\}?)", reference)
    if not found:
        return unknown(reference)
    name, operator, operand = found[1], found[2] or "", found[3] or ""
    value = variables.get(name)
    is_set = bool(value) if operator.startswith(":") else value is not None
    if operator.endswith("+") or (operator.endswith(("-", "=")) and not is_set):
        other = expand(operand, SH, variables, split=False) if is_set == operator.endswith("+") else []
        if operator.endswith("="):
            variables[name] = "".join(other)
        return "".join(other) if len(other) < 2 else other
    if value is None:
        return unknown(f"${{{name}}}")
    if operator.startswith(("#", "%")) and isinstance(value, str):
        if len(value) > MAX_TRIMMED_CHARS:
            return unknown(reference)
        cuts = [(value[:cut], value[cut:]) for cut in range(len(value) + 1)]
        pairs = cuts if operator[0] == "#" else [(tail, head) for head, tail in reversed(cuts)]
        kept = [rest for gone, rest in pairs if fnmatchcase(gone, operand)] or [value]
        return kept[-1] if len(operator) == 2 else kept[0]
    return value


def _product(reference: str, variables: Variables) -> str:
    """Of the shell's arithmetic, only what context sizes are written with: $((32 * 1024))."""
    factors = [factor.strip(" ${}") for factor in reference[3:-2].split("*")]
    numbers = [str(variables.get(factor, factor)) for factor in factors]
    is_plain = all(re.fullmatch(r"[1-9][0-9]{0,9}", number) for number in numbers)
    return str(math.prod(map(int, numbers))) if is_plain else unknown(reference)


def interpolate(text: str, variables: Variables) -> str:
    """Compose's references, which are the shell's without its quoting."""
    pattern = rf"\$\$|\${_BRACES}|\$[A-Za-z_]\w*"
    return substituted(pattern, lambda at: "$" if at[0] == "$$" else "".join(_value(at[0], SH, variables)), text)


def split_words(text: str, *, windows: bool = False) -> list[str]:
    """For programs that honour quotes but start no shell. A Windows path keeps its backslashes."""
    if windows or re.search(r"\b[A-Za-z]:\\|\.exe\b", text):  # there a backslash escapes nothing but a quote
        text = re.sub(r"""'[^']*'|\\"|(\\)""", lambda found: found[0] * (2 if found[1] else 1), text)
    try:
        return shlex.split(text)
    except ValueError as error:
        raise BadInput("A quote in the server's command is never closed.", "Close it, or remove it.") from error


def split_again(words: Sequence[str]) -> list[str]:
    """Start-Process joins its arguments by spaces, and the program splits them. A reference stays whole."""
    text = REFERENCE.sub(lambda found: re.sub("[\"']", "", found[0]).replace(" ", "\0"), " ".join(words))
    return [word.replace("\0", " ") for word in split_words(text, windows=True)]
