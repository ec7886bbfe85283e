"""Packages from conda-forge, with no conda on the machine."""

import asyncio
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError, InstallerError, SolverError

from tuner.core import paths
from tuner.core.errors import CannotRun

_CHANNEL = "conda-forge"


def install_package(spec: str, prefix: Path) -> None:
    """Install a conda-forge package with all it needs."""

    async def solve_and_install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve([_CHANNEL], [spec], gateway=_gateway(), virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=paths.cache() / "packages", show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except SolverError as error:
        raise CannotRun(
            f"{_CHANNEL}'s '{spec}' does not suit this machine:\n{str(error).strip()}\n",
            "A CUDA build needs a recent NVIDIA driver. Update it, choose another build, or use --binary.",
        ) from error
    except (GatewayError, InstallerError) as error:
        raise _download_failed(error) from error


def offered_versions(package: str, variant: str) -> set[str]:
    """The versions that have a build of this variant for this platform."""
    try:
        results = asyncio.run(_gateway().query([_CHANNEL], [rattler.Subdir.current()], [package], recursive=False))
    except GatewayError as error:
        raise _download_failed(error) from error
    return {str(record.version) for records in results for record in records if str(record.build).startswith(variant)}


def _gateway() -> rattler.Gateway:
    return rattler.Gateway(cache_dir=paths.cache() / "repodata")


def _download_failed(error: Exception) -> CannotRun:
    return CannotRun(
        f"Could not install from {_CHANNEL}: {' '.join(str(error).split())}.",
        "Check the network, the proxy settings and the free disk space, then run the command again.",
    )
