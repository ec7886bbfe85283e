"""The ways to change, remove or add a flag at one place in a text. Each returns whole new texts, the neatest first."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

from tuner.deployments.mentions import FLAG, Form, Mention, Page
from tuner.describe.flags import Flag, Option

_SAFE_WORD = re.compile(r"[\w./:+=,-]+")
_PLAIN_YAML = re.compile(r"(?!(?i:on|off|yes|no|y|n|true|false|null)$)(?:--?)?[A-Za-z/][\w./+-]*")
_SMALL_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,5})(?:\.\d*[1-9])?")  # Helm prints larger ones as 1.048576e+06
_CONTINUATION = r"[ \t]*[\\^`][ \t]*$"


def replaced(page: Page, place: slice, value: str) -> Iterator[str]:
    """Put a value in the place of a word, a YAML scalar or a part of either."""
    line = page.line(place.start)
    before, old, after = page.code[line.start : place.start], page.text[place], page.code[place.stop : line.stop]
    quote = old[-1] if re.fullmatch(r"""(?:&\w+ +)?(["']).*\1""", old) else ""
    starts_scalar = re.search(r"(?:^\s*-|[\w\"'] ?:|[\[,]|^)\s*(?:&\w+ +)?$", before) and not before.endswith(
        tuple("\"'")
    )
    if page.is_yaml and starts_scalar and re.match(r"\s*(?:$|[,\]}])", after) and re.search(r"[\s\[]$", before):
        keeps_type = _SMALL_NUMBER.fullmatch(old) and _SMALL_NUMBER.fullmatch(value)
        forms = [*([value] if keeps_type else []), *_yaml_forms(value, quote)]
    else:
        forms = _word_forms(value, quote)
    for form in forms:
        yield _keeping_anchors(page, splice(page.text, place, form))


def removed(page: Page, mention: Mention) -> Iterator[str]:
    text, whole = page.text, mention.whole
    first, last = page.line(whole.start), page.line(whole.stop)
    before, after = page.code[first.start : whole.start], page.code[whole.stop : last.stop]
    # The keyword serves the next variable too, on this line or the next.
    if re.match(r"(?:export|ENV|Environment)\b", text[whole]) and (
        gap_after := re.match(r"""(?:[ \t]|\\\n)+(?=["']?\w+=)""", text[whole.stop :])
    ):
        yield splice(text, slice(mention.key.start - len(mention.quote), whole.stop + gap_after.end()), "")
        return
    if re.search(r"\$\w+ *\+?= *$", before) and not after.strip():  # PowerShell would go on to the next line
        yield splice(text, whole, "@()")
        return
    if re.fullmatch(r"""\s*(?:- +["']?)?""", before) and re.fullmatch(r"""["']?[\s,\\^`]*""", after):
        between = re.findall(r"(?m)^[ \t]*#.*\n", text[first.stop : last.start])
        head = text[: first.start]
        if not re.search(_CONTINUATION, after):
            head = re.sub(r"[ \t]+[\\^`][ \t]*\n\Z", "\n", head)
        rest = "".join(between) + text[last.stop + 1 :]
        if page.path.suffix in (".bat", ".cmd") and head.endswith("(\n") and rest.lstrip().startswith(")"):
            rest = f"{before}rem\n{rest}"  # cmd refuses an empty block
        if re.search(r",\s*\Z", head) and "," not in after and rest.lstrip().startswith((")", "]")):
            head = re.sub(r",(\s*)\Z", r"\1", head)  # neither PowerShell nor JSON takes a comma at the end
        yield _keeping_anchors(page, _keeping_collection(page, head, first, last) + rest)
        return
    gap = r"\s*,\s*" if mention.form is Form.ARRAY else r"[ \t]+"
    leading = re.search(rf"(?<=\S){gap}\Z", page.code[max(whole.start - 200, 0) : whole.start])
    trailing = re.match(gap, page.code[whole.stop :])
    if leading and not (trailing and "\n" in leading[0]):
        whole = slice(whole.start - len(leading[0]), whole.stop)
    elif trailing:
        whole = slice(whole.start, whole.stop + len(trailing[0]))
    yield _keeping_anchors(page, splice(text, whole, ""))


def added_beside(page: Page, mention: Mention, flag: Flag, setting: Option | None) -> Iterator[str]:
    """Write a flag as its neighbour is written. `setting` is the option whose variable sets it, if there is one."""
    text, quote, value = page.text, mention.quote, " ".join(flag.values)
    first, last = page.line(mention.whole.start), page.line(mention.whole.stop)
    lead, old_key = text[first.start : mention.key.start - len(quote)], text[mention.key]
    if mention.form is Form.ITEMS:
        for words in _yaml_words(flag.words, quote):
            yield _after(page, last, "\n".join(lead + word for word in words))
    elif mention.form is Form.ARRAY:
        for words in _yaml_words(flag.words, quote or '"' * (not page.is_yaml)):
            yield from _in_command(page, mention, ", ".join(words), ", ")
    elif mention.form is Form.WORDS:
        joint = "=" if text[mention.key.stop :].startswith("=") else " "
        for values in zip(*(_word_forms(word, quote) for word in flag.values), strict=False) if flag.values else [()]:
            yield from _in_command(page, mention, joint.join([f"{quote}{flag.spelling}{quote}", *values]), " ")
    elif mention.value and (setting or not old_key.startswith("LLAMA_") or page.path.suffix == ".ini"):
        key = flag.name if old_key.startswith("-") else flag.name.lstrip("-")
        if setting and setting.env and old_key.startswith("LLAMA_") and page.path.suffix != ".ini":
            key, value = setting.env, value or str(int(setting.name == flag.name))
        if mention.form is Form.ASSIGNMENT or not page.is_yaml:
            forms = _word_forms(value or "true", "")
        else:
            forms = _yaml_forms(value, "") if value else ["true"]
        for form in forms:
            parts = (text[mention.whole.start : mention.key.start], key, text[mention.key.stop : mention.value.start])
            copy = "".join((*parts, form, text[mention.value.stop : mention.whole.stop]))
            if mention.form is Form.ASSIGNMENT:
                yield from _in_command(page, mention, copy, " ")
            else:
                yield _after(page, last, copy)


def added_to_empty(page: Page, flag: Flag, setting: Option | None) -> Iterator[tuple[int, str]]:
    """Fill a key such as `extraArgs: []` or `env: {}`. Gives each text with the position of its edit."""
    empty = r"""(?m)^( *)(\w*(?i:args|arguments|flags|options|env|envs|vars)):( *(?:\[\]|\{\}|""|''|null|~)|)(?= *$)"""
    for found in re.finditer(empty, page.code) if page.is_yaml else ():
        if has_children(page, found[1], found.end()):
            continue
        value = " ".join(flag.values)
        fillings: list[object] = [flag.words, shlex.join(flag.words), {flag.name.lstrip("-"): value or True}]
        if re.search("(?i)env|vars", found[2]):
            value = value or str(int(bool(setting and setting.name == flag.name)))
            fillings = [{setting.env: value}, [{"name": setting.env, "value": value}]] if setting else []
        for filling in fillings:
            if {"[]": list | tuple, "{}": dict}.get(found[3].strip()) is None or found[3].strip()[0] == json.dumps(
                filling
            )[0]:
                yield (
                    found.start(),
                    splice(page.text, slice(*found.span(3)), f" {json.dumps(filling, ensure_ascii=False)}"),
                )


def added_first(page: Page, flag: Flag) -> Iterator[tuple[int, str]]:
    """Give flags to a server that has none: after its program, or as a new key above its image."""
    for found in re.finditer(r"""llama-server(?:\.exe)?["']?(?=\s|$)""", page.code):
        if not re.search(r"(?:name|image): *\S*$", page.code[page.line(found.start()).start : found.start()]):
            yield found.start(), splice(page.text, slice(found.end(), found.end()), f" {shlex.join(flag.words)}")
    for found in re.finditer(r"(?m)^( *)(- +)?image:", page.code) if page.is_yaml else ():
        key = "command" if re.search(r"(?m)^services:", page.code) else "args"
        entry = f"{key}: {json.dumps(flag.words, ensure_ascii=False)}\n{' ' * (len(found[0]) - len('image:'))}"
        yield found.start(), splice(page.text, slice(found.end() - len("image:"), found.end()), f"{entry}image:")


def has_children(page: Page, indent: str, position: int) -> bool:
    """Whether the next line of YAML belongs to a key with this indentation."""
    return bool(re.match(rf"\s*\n{indent}(?: +\S|- |\{{\{{)", page.code[position:]))


def splice(text: str, place: slice, new: str) -> str:
    return text[: place.start] + new + text[place.stop :]


def _in_command(page: Page, mention: Mention, new: str, gap: str) -> Iterator[str]:
    """On a line of its own where the command has several, so that no other line changes."""
    line = page.line(mention.whole.stop)
    code = page.code[line].rstrip()
    own_line = re.match(rf"""(\s*(?:- +)?)(?:["']?(?:{FLAG}|LLAMA_ARG_)|export |set |ENV |Environment=|\$env:)""", code)
    continued = re.search(_CONTINUATION, code)
    if continued:
        indent = own_line[1] if own_line else re.findall(r"^[ \t]*", page.text[line.stop + 1 :])[0]
        yield _after(page, line, f"{indent}{new} {continued[0].strip()}")
    elif own_line and (above := re.search(r"([\\^`,])[ \t]*\n\Z", page.code[: line.start])) and not code.endswith(","):
        mark = "," if above[1] == "," else f" {above[1]}"
        yield splice(page.text, slice(line.start, line.start), f"{own_line[1]}{new}{mark}\n")
    elif own_line and (mention.form is not Form.ARRAY or code.endswith(",")):
        yield _after(page, line, own_line[1] + new + "," * code.endswith(","))
    yield splice(page.text, slice(mention.whole.stop, mention.whole.stop), gap + new)


def _after(page: Page, line: slice, new: str) -> str:
    return splice(page.text, slice(line.stop, line.stop), f"\n{new}")


def _word_forms(value: str, quote: str) -> list[str]:
    """Which quoting a place needs depends on all that encloses it, so each is offered."""
    if _SAFE_WORD.fullmatch(value):
        return [f"{quote}{value}{quote}"]
    return _escaped([shlex.quote(value), json.dumps(value, ensure_ascii=False), f'"{value}"', value])


def _yaml_forms(value: str, quote: str) -> list[str]:
    if not quote and _PLAIN_YAML.fullmatch(value):
        return [value]
    return _escaped([f"'{value}'" if quote == "'" and "'" not in value else json.dumps(value, ensure_ascii=False)])


def _yaml_words(words: Sequence[str], quote: str) -> list[list[str]]:
    return [
        list(forms)
        for forms in dict.fromkeys(tuple(_yaml_forms(word, quote)[end] for word in words) for end in (0, -1))
    ]


def _escaped(forms: list[str]) -> list[str]:
    """Then the same with the marks that Helm, Compose and the kubelet would act on made harmless."""
    harmless = [form.replace("$", "$$").replace("{{", "{{`{{`}}") for form in forms]
    return list(dict.fromkeys([*forms, *harmless]))


def _keeping_anchors(page: Page, text: str) -> str:
    """An anchor that the edit took away moves to its first alias, so that its other users keep their value."""
    for found in re.finditer(r"""&(\w[\w-]*) +("[^"\n]*"|'[^'\n]*'|[^\s,\]]+)""", page.code) if page.is_yaml else ():
        if not re.search(rf"&{found[1]} ", text):
            alias = re.search(rf"(?m)^[^#\n]*?(?<![^\s\[,])(\*{found[1]})(?![\w-])", text)
            text = splice(text, slice(*alias.span(1)), found[0]) if alias else text
    return text


def _keeping_collection(page: Page, head: str, first: slice, last: slice) -> str:
    """A list or mapping that loses its last entry would be null, which Compose refuses."""
    parent = re.search(r"(?m)^( *)[\w-]+:()\s*\Z", page.code[: first.start])
    if not page.is_yaml or not parent or has_children(page, parent[1], last.stop):
        return head
    return splice(head, slice(*parent.span(2)), " []" if page.code[first].lstrip().startswith("- ") else " {}")
