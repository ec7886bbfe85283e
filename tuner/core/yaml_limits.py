"""The one way in which a user's YAML is loaded: within limits, and with errors that give the line."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from tuner.core.errors import BadInput

MAX_YAML_MIB = 8  # with every alias written out; Kubernetes stores no object above 1.5 MiB
MAX_YAML_DEPTH = 100  # the schema in a custom resource's definition reaches about 30
_SYNTAX = (
    "Correct the YAML there. Indent with plain spaces, and put single quotes around text with a colon or a backslash."
)


def load_yaml(text: str, source: object, constructor: type[SafeConstructor]) -> list[Any]:
    """Each document of the text."""
    if len(text) > MAX_YAML_MIB * 2**20:
        raise BadInput(f"{source} is larger than {MAX_YAML_MIB} MiB.", "Give a smaller file.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Composer, yaml.Constructor = _Scanner, _BoundedComposer, constructor
    try:
        return list(yaml.load_all(text))
    except Refusal as error:
        raise BadInput(f"{source}, line {error.line}: {error.cause}.", error.remedy) from error
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = str(error.problem).partition(" with value ")[0]  # a repeated key's values may be secrets
        raise BadInput(f"{source}, line {line}: {problem}.", _SYNTAX) from error
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{source}, line {line}: it holds a control character.", "Save it as plain UTF-8.") from error
    # The library lets Python's own errors through for a value that does not suit its tag.
    except (YAMLError, ValueError, TypeError, LookupError, AttributeError, AssertionError, OverflowError) as error:
        remedy = "Put quotes around a value that only looks like a date or a number."
        raise BadInput(f"{source} is not readable YAML.", remedy) from error


class Refusal(Exception):
    """For a composer or a constructor to raise at an event or a node."""

    def __init__(self, at: Any, cause: str, remedy: str = "Write it more plainly.") -> None:
        self.line, self.cause, self.remedy = at.start_mark.line + 1, cause, remedy


class _Scanner(Scanner):
    def scan_to_next_token(self) -> Any:
        """YAML and its Go parsers take a tab after a key or a value. The library takes one only within brackets."""
        while not self.allow_simple_key and self.reader.peek() in " \t":
            self.reader.forward()
        return super().scan_to_next_token()


class _BoundedComposer(Composer):
    """Counts an alias as all that it stands for, without writing it out."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False  # YAML allows an anchor to be defined anew
        self._characters = self._level = self._deepest = 0
        self._anchored: dict[Any, tuple[int, int]] = {}  # each finished node's characters and levels

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._anchored:
                raise Refusal(event, f"the alias *{event.anchor} stands inside its own anchor")
            self._count(event, *self._anchored[node])
            return node
        if getattr(event, "style", "") is None and event.value.startswith("\xa0"):  # which YAML takes for a letter
            raise Refusal(event, "it has a no-break space", "Type a plain space in its place.")
        before, deepest, self._deepest = self._characters, self._deepest, 0
        self._count(event, max(len(getattr(event, "value", "")), 1), 1)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if event.anchor is not None:
            self._anchored[node] = self._characters - before, self._deepest - self._level
        self._deepest = max(deepest, self._deepest)
        return node

    def _count(self, event: Any, characters: int, levels: int) -> None:
        self._characters += characters
        self._deepest = max(self._deepest, self._level + levels)
        if self._characters > MAX_YAML_MIB * 2**20:
            raise Refusal(event, f"its aliases stand for more than {MAX_YAML_MIB} MiB")
        if self._deepest > MAX_YAML_DEPTH:
            raise Refusal(event, f"it is nested more than {MAX_YAML_DEPTH} levels deep")
