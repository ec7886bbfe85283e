"""Which of a repository's files a reference means, by the rules of llama.cpp's common/download.cpp."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from tuner.core.errors import BadInput
from tuner.describe.surroundings import surroundings
from tuner.machine.shards import shards

MODEL = ""  # among the kinds of file; the others are the words in the names of sidecars
PROJECTOR = "mmproj"
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")


def parse_reference(reference: str) -> tuple[str, str]:
    """The repository, and the quantisation if one is named."""
    found = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.+-]*))?", reference.strip(), re.ASCII)
    if not found:
        raise BadInput(f"'{reference}' is not a Hugging Face reference.", "Write it as user/repo or user/repo:Q4_K_M.")
    return found[1], "" if found[2] in (None, "latest") else found[2]


def whole_ggufs(names: Iterable[str]) -> list[str]:
    """The first shard of each GGUF that has all of its shards."""
    present = set(names)
    return sorted({shards(name)[0] for name in present if name.endswith(".gguf") and present.issuperset(shards(name))})


def kind_of(name: str) -> str:
    words = (PROJECTOR, "imatrix", *surroundings().sidecars)
    return next((word for word in words if word in PurePosixPath(name).name), MODEL)


def quant_of(name: str) -> str:
    """As a reference names it, such as UD-Q4_K_XL. Empty where the file's name does not end in one."""
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", name)
    found = re.search(r"[-.]((?:UD-)?[A-Z_]*\d[A-Z0-9_]*)$", stem, re.IGNORECASE)
    return found[1] if found else ""


def choose(names: Iterable[str], quant: str, file: str | None, kinds: Sequence[str]) -> str | None:
    model = _choose_model(names, quant, file)
    chosen = (model if kind == MODEL else choose_sidecar(names, model or "", kind, quant) for kind in kinds)
    return next(filter(None, chosen), None)


def _choose_model(names: Iterable[str], quant: str, file: str | None) -> str | None:
    whole = whole_ggufs(names)
    if file:
        first = shards(file)[0]  # the flat cache spells a folder's slash as an underscore
        return next((name for name in whole if name in (first, first.replace("/", "_"))), None)
    models = [name for name in whole if kind_of(name) == MODEL]
    for wanted in (quant,) if quant else _DEFAULT_QUANTS:
        for name in models:
            if re.search(f"(?:^|[-./]){re.escape(wanted)}[.-]", name, re.IGNORECASE):
                return name
    return models[0] if models and not quant else None


def choose_sidecar(names: Iterable[str], model: str, word: str, quant: str = "") -> str | None:
    """In the nearest folder at or above the model's, then of that very quant, then of the nearest precision."""
    folders = list(PurePosixPath(model or "none").parents)
    bits = bits_of(f"-{quant}.gguf" if quant else model)
    ranked = [
        (folders.index(folder), f"-{quant}.".upper() not in name.upper(), abs(bits_of(name) - bits), name)
        for name in whole_ggufs(names)
        if word in name and (folder := PurePosixPath(name).parent) in folders
    ]
    return min(ranked)[-1] if ranked else None


def bits_of(name: str) -> int:
    found = re.search(r"\d+", quant_of(name))
    return int(found[0]) if found else 0
