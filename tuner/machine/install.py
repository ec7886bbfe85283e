"""The llama.cpp builds that the tuner keeps in its cache."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tuner.core import paths
from tuner.core.errors import BadInput, CannotRun
from tuner.machine.cache import is_complete, made_once


@dataclass(frozen=True)
class InstalledEngine:
    build: str
    cuda: bool
    binary: Path


def named_build(text: str) -> str | None:
    """The one spelling of a build number (b9222 is 9222) or of a version (v1.0 is 1.0.0). None for other text."""
    found = re.fullmatch(r"b?([0-9]{1,9})|v?([0-9]{1,9}(?:\.[0-9]{1,9}){1,2})", text.strip().lower())
    if not found:
        return None
    major, minor, patch = age_order(found[1] or found[2])
    return f"{major}.{minor}.{patch}" if major or minor else str(patch)


def age_order(build: str) -> tuple[int, ...]:
    """Versions came after build numbers, which conda-forge once wrote as 0.0.N."""
    parts = tuple(map(int, build.split(".")))
    return (0, 0, *parts) if len(parts) == 1 else (*parts, 0)[:3]


def offered_builds(variant: str) -> dict[str, str]:
    """conda-forge's version of each build."""
    from tuner.machine.conda import offered_versions  # slow to import

    versions = offered_versions("llama.cpp", variant)
    return {build: version for version in versions if (build := named_build(version.rpartition("!")[2]))}


def install_engine(build: str | None, cuda: bool, offered: Callable[[str], Mapping[str, str]] = offered_builds) -> Path:
    """The llama-server of that build, or of the newest on offer, fetched unless it is already here."""
    variant = "cuda" if cuda else "cpu"
    name = named_build(build) if build else _newest(cuda, lambda: offered(variant))
    if not name:
        raise BadInput(f"'{build}' is not a llama.cpp build.", "Give its number or its version, as in 9222 or 1.0.0.")

    def fetch(prefix: Path) -> None:
        from tuner.machine.conda import install_package

        versions = offered(variant)
        if name not in versions:
            newest = ", ".join(sorted(versions, key=age_order)[-12:])
            others = f"Install one of its newest: {newest}; or give" if newest else "Give"
            raise CannotRun(
                f"conda-forge has no {variant.upper()} build {name} of llama.cpp for this platform.",
                f"{others} your own llama-server with --binary.",
            )
        install_package(f"llama.cpp =={versions[name]} {variant}*", prefix)

    return program_in(made_once(paths.cache() / "engines" / f"{name}-{variant}", fetch), "llama-server")


def _newest(cuda: bool, offered: Callable[[], Iterable[str]]) -> str:
    """Without a network, the newest that is installed."""
    builds = [engine.build for engine in installed_engines() if engine.cuda == cuda]
    try:
        builds += offered()
    except CannotRun:
        if not builds:
            raise
    if not builds:
        raise CannotRun(
            f"conda-forge has no {'CUDA' if cuda else 'CPU'} build of llama.cpp for this platform.",
            "Give your own llama-server with --binary.",
        )
    return max(builds, key=age_order)


def installed_engines() -> list[InstalledEngine]:
    """Newest first; of one build, the CUDA variant first."""
    engines = [
        InstalledEngine(found[1], found[2] == "cuda", program_in(prefix, "llama-server"))
        for prefix in paths.cache().glob("engines/*")
        if (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)*)-(cpu|cuda)", prefix.name)) and is_complete(prefix)
    ]
    return sorted(engines, key=lambda engine: (age_order(engine.build), engine.cuda), reverse=True)


def program_in(prefix: Path, name: str) -> Path:
    return prefix / "Library" / "bin" / f"{name}.exe" if os.name == "nt" else prefix / "bin" / name
