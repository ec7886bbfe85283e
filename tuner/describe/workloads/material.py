"""The prompt data that ships with the package."""

import re
import tomllib
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

from tuner.core.records import Request, Task

Part = TypeVar("Part")


@cache
def material(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "data" / f"{name}.toml").read_text(encoding="utf-8"))


def listed(text: str) -> list[str]:
    """The items of a list that is written between bars and line breaks."""
    return re.split(r"[|\n]", text.strip())


def in_turn(parts: Sequence[Part], number: int) -> Part:
    return parts[number % len(parts)]


@cache
def subjects() -> list[tuple[str, int, dict[str, Any]]]:
    """Each subject, its place in its group, and the group; mixed, so that any stretch is a fair sample."""
    groups = material("subjects")["group"]
    found = [(subject, place, group) for group in groups for place, subject in enumerate(listed(group["subjects"]))]
    return sorted(found, key=lambda entry: zlib.crc32(entry[0].encode()))


def message(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def prose(characters: int) -> str:
    """The start of one fixed essay of about 6,000 characters, on which next-token probabilities are compared."""
    return str(material("prose")["text"][:characters])


def warmup() -> tuple[Task, ...]:
    return tuple(
        (Request(f"warm-up/{number}", "warm-up", (message("user", prompt),), 48, timed=False),)
        for number, prompt in enumerate(material("warmup")["prompts"])
    )
