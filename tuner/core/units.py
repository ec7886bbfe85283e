"""Sizes and durations as people type them. Each parser raises ValueError with the forms it takes."""

import re
import unicodedata
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

_GROUPING = r"[, _'\u2019]"
_NUMBER = rf"\d{{1,3}}(?:{_GROUPING}\d{{3}})+|\d+(?:\.\d+)?"


def _typed(value: object) -> str:
    """Full-width letters and no-break or thin spaces become plain ones."""
    return unicodedata.normalize("NFKC", str(value)).strip().lower()


def _split(value: object, units: str) -> tuple[float, str] | None:
    found = re.fullmatch(rf"({_NUMBER})\s*({units})", _typed(value))
    return (float(re.sub(_GROUPING, "", found[1])), found[2]) if found and len(found[1]) < 30 else None


def parse_tokens(value: object) -> int:
    """Context sizes are powers of two by custom, so 128k is 131,072."""
    number, unit = _split(_typed(value).removesuffix("tokens"), "[km]i?|") or (0, "")
    tokens = number * {"k": 2**10, "m": 2**20, "": 1}[unit[:1]]
    if tokens < 1 or (not unit and "." in str(value)):
        raise ValueError(f"'{value}' is not a number of tokens. Write it as 131072, 131,072 or 128k.")
    return round(tokens)


def parse_mib(value: object) -> float:
    """A card sold as 24 GB has 24 GiB, so both spellings mean the same. A bare number is MiB."""
    number, unit = _split(value, "[gm](?:i?b?)|") or (0, "")
    is_doubtful = number < 256 and (not unit or (unit[0] == "m" and "." in str(value)))  # 22.528 MiB is German
    if number <= 0 or is_doubtful:
        raise ValueError(f"'{value}' is not an amount of memory. Write it with its unit, as 22GiB or 22528MiB.")
    return number * (1024 if unit.startswith("g") else 1)


def _written_mib(mib: float) -> str:
    """Settings are read again from their own dump, where a small bare number would be refused."""
    return f"{mib:.0f}MiB" if mib.is_integer() else f"{mib / 1024:.12f}".rstrip("0") + "GiB"


def parse_seconds(value: object) -> float:
    """A bare number is seconds."""
    part = r"(\d+(?:\.\d+)?)\s*(?:(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"
    text = re.sub(r"^([\d.]+)$", r"\1s", re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", _typed(value)))
    total = sum(float(number) * (3600 if h else 60 if m else 1) for number, h, m in re.findall(part, text))
    if total <= 0 or re.sub(part, "", text):
        raise ValueError(f"'{value}' is not a duration. Write it as 90s, 30m or 1h30m.")
    return total


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


Tokens = Annotated[int, BeforeValidator(parse_tokens)]
Mib = Annotated[float, BeforeValidator(parse_mib), PlainSerializer(_written_mib)]
Seconds = Annotated[float, BeforeValidator(parse_seconds)]
