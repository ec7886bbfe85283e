"""A deployment's files as text, with edits that exist only in memory until they are written."""

import difflib
import io
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values

from tuner.core.errors import CannotRun
from tuner.core.files import decode, read_bytes, write_files
from tuner.deployments.deployment import mounted_from

NOT_HERE = "is not here; any flags that it sets are unseen."
MAX_DEPLOYMENT_FILE_MIB = 8
_LOOKALIKE = re.compile(r"""(?<!\S)#.*|"[^"\n]*"|'[^'\n]*'|(?P<sign>\xa0|(?<![^\s=\[])[\u2018\u201c])""")


@dataclass(frozen=True)
class Files:
    saved: dict[Path, bytes] = field(default_factory=dict)  # every file read so far, in that order
    edits: Mapping[Path, str] = field(default_factory=dict)
    # What the readers came across beside the servers: other programs, containers and fields. No edit may change it.
    bystanders: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # what may hold a server, in a shape that no reader knows

    def note_bystander(self, what: object, env: Mapping[str, str] | None = None) -> None:
        """Only the server reads its own variables."""
        variables = {name: value for name, value in (env or {}).items() if not name.startswith("LLAMA_ARG_")}
        self.bystanders.append(f"{what} {variables}")

    def mounted(self, mounts: Mapping[str, str], inside: str) -> str | None:
        """The text of a container's file, if it comes from one here. `mounts` maps its paths to those of the host."""
        texts = (self.text(path) for path in mounted_from(mounts, inside) if is_file(path) and _is_text(path))
        return next(texts, None)

    def text(self, path: Path) -> str:
        """With plain line feeds, whatever the file has."""
        return self.edits[path] if path in self.edits else self.original(path)

    def original(self, path: Path) -> str:
        if path not in self.saved:
            self.saved[path] = read_bytes(path, MAX_DEPLOYMENT_FILE_MIB)
        return re.sub(r"\r\n?", "\n", decode(self.saved[path], path)[0])

    def variables(self, path: Path) -> dict[str, str]:
        """Those of a dotenv file, or none where there is no such file."""
        found = dotenv_values(stream=io.StringIO(self.text(path)), interpolate=False) if is_file(path) else {}
        return {name: value for name, value in found.items() if value is not None}

    def lookalikes(self) -> list[str]:
        """A note on each file read that has, outside quotes and comments, a sign that only looks like syntax."""
        notes = []
        for path in list(self.saved):
            text = self.original(path)
            if found := next((one for one in _LOOKALIKE.finditer(text) if one["sign"]), None):
                line = text.count("\n", 0, found.start()) + 1
                what = (
                    "a no-break space, which is no space" if found[0] == "\xa0" else "a curly quote, which is no quote"
                )
                notes.append(f"{path.name}, line {line} has {what} to the program that reads it.")
        return notes

    def with_text(self, path: Path, text: str) -> "Files":
        return Files(self.saved, {**self.edits, path: text})

    def write(self) -> None:
        for path in self.edits:
            if read_bytes(path) != self.saved[path]:
                raise CannotRun(f"{path} changed while the edit was prepared.", "Run the command again.")
        write_files({path: self._encoded(path) for path in self.edits})

    def _encoded(self, path: Path) -> bytes:
        """Untouched lines keep their own endings, and new ones take that of their neighbour."""
        saved, encoding = decode(self.saved[path], path)
        old, new = lines(saved), lines(self.edits[path])
        text = ""
        for kind, start, end, first, last in difflib.SequenceMatcher(
            None, lines(self.original(path)), new
        ).get_opcodes():
            neighbour = old[min(start, max(len(old) - 2, 0))]
            ending = neighbour[len(neighbour.rstrip("\r\n")) :] or "\n"
            text += "".join(old[start:end]) if kind == "equal" else "".join(new[first:last]).replace("\n", ending)
        byte_order_mark = self.saved[path].removesuffix(saved.encode(encoding))
        return byte_order_mark + text.encode(encoding)


def is_file(path: Path) -> bool:
    """For a path that a deployment names, which may be overlong or in a folder that only root can enter."""
    return os.path.isfile(path)  # noqa: PTH113  pathlib raises on those


def _is_text(path: Path) -> bool:
    """Tells a script from a compiled program, or from a file that only root can read."""
    with suppress(OSError), path.open("rb") as file:
        return b"\0" not in file.read(1024)
    return False


def unseen(paths: Iterable[Path]) -> tuple[str, ...]:
    """A note on each file of variables that is missing."""
    return tuple(f"{path} {NOT_HERE}" for path in paths if not is_file(path))


def lines(text: str) -> list[str]:
    """Unlike str.splitlines, this breaks only where editors do."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
