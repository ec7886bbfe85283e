"""A PowerShell script in the plain form of an sh script. Its words stay PowerShell's, and names are in capitals."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby

from tuner.core.errors import BadInput
from tuner.deployments.words import MAX_COMMANDS, POWERSHELL, Statement, nested, unclosed_quote

MAX_BRACKET_DEPTH = 50
_TYPE = nested(r"\[", r"\]")
_TOKEN = re.compile(
    rf"{POWERSHELL.comment}|[^\S\n]+|`[ \t]*(?:\n|\Z)|{_TYPE}(?=\s*(?:[$@\[]|(?i:param)))"
    rf"|[\d*]?>>?(?:&\d|[ \t]*(?:{POWERSHELL.quoted}|[^\s;)}}])*)"
    r"|(?P<target>\$[\w:]+)[ \t]*(?P<assigns>\+?=)|(?P<opens>@?[({])|(?P<closes>[)}])(?i:\.(?:Path|FullName|Source))?"
    r"""|(?P<word>@"\n[\s\S]*?\n"@|@'\n[\s\S]*?\n'@|&&|\|\||[;|&,!\n]"""
    rf"""|(?:{POWERSHELL.piece}|(?<=\w),(?=\w)|[^\s;|&,(){{}}>`"'])++)"""
)
_SEPARATORS = ("\n", ";", "&&", "||")
_COMPARISONS = ("-eq", "-ne", "-gt", "-ge", "-lt", "-le")
_LAUNCHER_SWITCHES = ("-wait", "-nonewwindow", "-passthru", "-loaduserprofile", "-usenewenvironment")
_temporaries = count()


@dataclass
class _Brackets:
    opener: str
    nodes: list["_Node"] = field(default_factory=list)


@dataclass(frozen=True)
class _Assignment:
    target: str  # as written, with its $ and any scope
    operator: str = "="

    @property
    def name(self) -> str:
        return re.split("[$:]", self.target)[-1].upper()

    def of(self, word: str) -> Statement:
        return ["export"] * self.target.lower().startswith("$env:") + [f"{self.name}{self.operator}{word}"], ";"


_Node = str | _Brackets | _Assignment
_Word = Generator[Statement, None, str]
"""The statements that work a value out, and then the word that stands for it."""


def powershell_statements(text: str) -> list[Statement]:
    return list(_block(_parse(text)))


def _parse(text: str) -> list[_Node]:
    stack, position, commands = [_Brackets("")], 0, 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise unclosed_quote(text, position)
        position, commands = token.end(), commands + (token["word"] in _SEPARATORS)
        if token["opens"]:
            stack[-1].nodes.append(inner := _Brackets(token["opens"]))
            stack.append(inner)
        elif token["closes"] and len(stack) > 1:
            stack.pop()
        elif token["target"] or token["word"]:
            stack[-1].nodes.append(token["word"] or _Assignment(token["target"], token["assigns"]))
        if len(stack) > MAX_BRACKET_DEPTH or commands > MAX_COMMANDS:
            cause = f"The script has over {MAX_COMMANDS:,} commands, or brackets over {MAX_BRACKET_DEPTH} deep."
            raise BadInput(cause, "Give the server's command alone.")
    return stack[0].nodes


def _block(nodes: Sequence[_Node], target: _Assignment | None = None) -> Iterator[Statement]:
    """`target` gets the block's value, as in `$a = if ($b) { 1 }`."""
    lines: list[list[_Node]] = []
    for line in _split(nodes, *_SEPARATORS):
        is_open = lines and (isinstance(lines[-1][-1], _Assignment) or _key(lines[-1][-1]) in (",", "+", "|"))
        # A pasted command often loses its continuation marks, and no statement starts with a flag.
        if lines and (is_open or re.fullmatch(r"else|elseif|catch|finally|\{|--?[a-z].*", _key(line[0]))):
            lines[-1] += line
        else:
            lines.append(line)
    yield ["true"], ";"
    for line in lines:
        yield from _statement(line, target)


def _statement(line: list[_Node], target: _Assignment | None) -> Iterator[Statement]:
    if isinstance(line[0], _Assignment):
        target, line = line[0], [node for node in line[1:] if not isinstance(node, _Assignment)] or ["''"]
    head, groups = _key(line[0]), [node.nodes for node in line if isinstance(node, _Brackets)]
    if "|" in line:
        yield from _pipeline(line, target)
    elif head == "if" and len(groups) > 1:
        for at in range(0, len(groups) - 1, 2):
            yield ["elif" if at else "if"], ";"
            yield from _condition(groups[at], ";")
            yield ["then"], ";"
            yield from _block(groups[at + 1], target)
        yield from [(["else"], ";"), *_block(groups[-1] if len(groups) % 2 else [], target), (["fi"], ";")]
    elif head == "switch" and len(groups) == 2:
        yield ["case", (yield from _value(groups[0])), "in"], ";"
        arms = [node for node in groups[1] if node not in _SEPARATORS]
        for pattern, body in zip(arms[::2], arms[1::2], strict=False):
            yield ["*" if _key(pattern) == "default" else pattern if isinstance(pattern, str) else "''"], ")"
            yield from _block(body.nodes if isinstance(body, _Brackets) else [], target)
        yield ["esac"], ";"
    elif head == "function" and groups:
        yield from [(["function", _key(line[1])], ";"), (["{"], ";")]
        yield from [*_parameters(groups[0] if len(groups) > 1 else []), *_block(groups[-1]), (["}"], ";")]
    elif head == "param" and groups:
        yield from _parameters(groups[0])
    elif head == "foreach" and len(groups) == 2 and groups[0]:
        yield ["for", _Assignment(_key(groups[0][0])).name, "in", (yield from _value(groups[0][2:]))], ";"
        yield from _block(groups[1])
    elif head in ("foreach-object", "foreach", "%") and groups:
        yield from [(["_=$(ForEach-Object)"], ";"), *_block(groups[0])]
    elif head in ("try", "do", "while", "for", "start-job") and groups:
        yield from _block(groups[-1] if head in ("while", "for") else groups[0])
    elif (method := re.fullmatch(r"(\$\w+)\.add(?:range)?", head)) and groups:
        yield _Assignment(method[1], "+=").of((yield from _value(groups[0])))
    elif target:
        if head in ("&", "start-process"):
            yield from _command(line)
        yield target.of((yield from _value(line)))
    elif not re.match(r"""[$"'@]""", head) or ".exe" in head:  # a bare value is only printed
        yield from _command(line)


def _pipeline(line: list[_Node], target: _Assignment | None) -> Iterator[Statement]:
    for stage in _split(line, "|"):
        yield from _statement(stage, None)
    if target:
        yield target.of(_computed(line))


def _parameters(nodes: Sequence[_Node]) -> Iterator[Statement]:
    for first, *default in _split([node for node in nodes if node != "\n"], ","):
        name = (first if isinstance(first, _Assignment) else _Assignment(_key(first))).name
        yield ["param", name, *([(yield from _value(default))] if default else [])], ";"


def _command(line: list[_Node]) -> Iterator[Statement]:
    line = line[line[0] == "&" :]
    if line and _key(line[0]) in ("start-process", "start", "saps"):
        yield from _start_process(line[1:])
        return
    words = []
    for node in line:
        words += [] if node == "," else [(yield from _argument([node]))]
    if words:
        yield words, ";"


def _start_process(nodes: list[_Node]) -> Iterator[Statement]:
    given = _arguments(nodes, "-filepath", "-argumentlist")
    words = ["start-process", (yield from _argument(given.get("-filepath", [])))]
    words.append((yield from _argument(given.get("-argumentlist") or given.get("-args") or ["''"])))
    if "-workingdirectory" in given:
        yield ["cd", (yield from _argument(given["-workingdirectory"]))], ";"
    yield words, ";"


def _arguments(nodes: Sequence[_Node], *positions: str) -> dict[str, list[_Node]]:
    """A cmdlet's arguments by name. Commas make several values one argument."""
    given: dict[str, list[_Node]] = {}
    name, before = "", ""
    for node in nodes:
        key = _key(node)
        if re.fullmatch(r"-[a-z]+", key):
            name = key
        else:
            if "," not in (key, before) and (before != name or name in ("", *_LAUNCHER_SWITCHES)):
                name = next((one for one in positions if one not in given), "-other")
            given.setdefault(name, []).append(node)
        before = key
    return given


def _argument(nodes: Sequence[_Node]) -> _Word:
    """After a command, a bare word is text."""
    return nodes[0] if len(nodes) == 1 and isinstance(nodes[0], str) else (yield from _value(nodes))


def _value(nodes: Sequence[_Node]) -> _Word:
    """What would take more than joining strings and lists becomes a reference without a value."""
    nodes = [node for node in nodes if node != "\n"]
    head, name = _key(nodes[0]) if nodes else "", f"_{next(_temporaries)}"
    if "|" in nodes:
        return _computed(nodes)
    if "+" in nodes and not any(_key(node).isdecimal() for node in nodes):
        for at, part in enumerate(_split(nodes, "+")):
            yield [f"{name}{'+' * bool(at)}={(yield from _value(part))}"], ";"
    elif head == "join-path":
        given, parts = _arguments(nodes[1:], "-path", "-childpath", "-additionalchildpath"), []
        for part in given.values():
            parts.append((yield from _argument(part)))
        return "\\".join(parts)
    elif "," in nodes or (head == "@(" and len(nodes) == 1):
        items = []
        for item in _split(nodes[0].nodes if len(nodes) == 1 and isinstance(nodes[0], _Brackets) else nodes, ",", "\n"):
            is_bare = len(item) == 1 and isinstance(item[0], str) and not re.search("[\"']", item[0])
            items += str(item[0]).split(",") if is_bare else [(yield from _value(item))]
        yield [f"{name}=", "(", *items], ";"
    elif len(nodes) == 1 and isinstance(nodes[0], _Brackets) and head == "(":
        return (yield from _value(nodes[0].nodes))
    elif len(nodes) == 1 and isinstance(nodes[0], str) and re.fullmatch(r"""["'].*|\$[\w:{}]+|-?[\d.]+""", head, re.S):
        return nodes[0]
    elif len(nodes) == 2 and head in ("resolve-path", "get-item", "get-command") and isinstance(nodes[1], str):
        return nodes[1]
    elif len(nodes) == 3 and _key(nodes[1]) == "-join" and nodes[2] in ("' '", '" "'):
        yield [f'{name}="{(yield from _value(nodes[:1]))}"'], ";"
    elif head == "split-path" and re.search(r"\$(?:myinvocation|pscommandpath)", _text(nodes), re.I):
        return "$PSScriptRoot"
    elif head == "split-path" and len(operands := [node for node in nodes[1:] if _key(node) != "-parent"]) == 1:
        return f"{(yield from _argument(operands))}\\.."
    elif head == "read-host":  # answered with Enter
        return "''"
    elif re.search(r"Collections\.(?:ArrayList|Generic\.List)", _text(nodes), re.I):
        yield [f"{name}=", "("], ";"
    else:
        return _computed(nodes)
    return f"${name}"


def _computed(nodes: Sequence[_Node]) -> str:
    return f"$({re.sub(r'[()]', '', _text(nodes))})"


def _condition(nodes: Sequence[_Node], operator: str, *, negated: bool = False) -> Iterator[Statement]:
    nodes = [node for node in nodes if node != "\n"]
    keys = [_key(node) for node in nodes]
    if joints := [at for at, key in enumerate(keys) if key in ("-and", "-or")]:
        yield ["{"], ";"
        for start, end in zip([-1, *joints], [*joints, len(keys)], strict=True):
            joint = ";" if end == len(keys) else "&&" if (keys[end] == "-and") != negated else "||"
            yield from _condition(nodes[start + 1 : end], joint, negated=negated)
        yield ["}"], operator
    elif negations := next((at for at, key in enumerate(keys) if key not in ("-not", "!")), 0):
        yield from _condition(nodes[negations:], operator, negated=negated != bool(negations % 2))
    elif keys == ["("] and isinstance(nodes[0], _Brackets):
        yield from _condition(nodes[0].nodes, operator, negated=negated)
    else:
        yield ["{"], ";"
        if len(keys) == 3 and keys[1] in _COMPARISONS:
            test = [(yield from _value(nodes[:1])), keys[1], (yield from _value(nodes[2:]))]
        elif len(keys) == 2 and re.fullmatch(r"\[(?:system\.)?string\]::isnullor\w+", keys[0]):
            test = ["-z", (yield from _value(nodes[1:]))]
        else:
            test = ["-true", (yield from _value(nodes))]
        yield from [(["!"] * negated + ["[", *test, "]"], ";"), (["}"], operator)]


def _split(nodes: Sequence[_Node], *separators: str) -> list[list[_Node]]:
    return [list(part) for is_separator, part in groupby(nodes, separators.__contains__) if not is_separator]


def _key(node: _Node) -> str:
    return node.lower() if isinstance(node, str) else node.opener if isinstance(node, _Brackets) else node.target


def _text(nodes: Sequence[_Node]) -> str:
    return " ".join(
        node if isinstance(node, str) else _text(node.nodes) if isinstance(node, _Brackets) else node.target
        for node in nodes
        if node != "\n"
    )
