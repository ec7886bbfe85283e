"""What every launcher does. One contract test holds them all to it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tuner.machine.host import HostGpu


@dataclass(frozen=True)
class LaunchSpec:
    argv: tuple[str, ...]  # the server's flags; the launcher adds the program, --host and --port
    log_path: Path  # standard output and error, merged; complete once stop() returns
    env: Mapping[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # paths in argv that the server must be able to read


@dataclass(frozen=True)
class Exit:
    code: int  # negative for a signal, as Python reports it
    oom_killed: bool = False


class Running(ABC):
    """A started server, which may still be loading or may already have died."""

    url: str  # on loopback, or inside the cluster; no trailing slash

    @abstractmethod
    def exit(self) -> Exit | None:
        """None while it lives. Called from a watchdog thread, many times a second."""

    @abstractmethod
    def log(self) -> str:
        """Everything it has printed so far."""

    @abstractmethod
    def pids(self) -> frozenset[int]:
        """Its processes as this machine numbers them; empty where they run elsewhere."""

    @abstractmethod
    def host_memory_mib(self) -> float:
        """Resident memory over all its processes; 0 once it has gone."""

    @abstractmethod
    def stop(self) -> None:
        """End it, hung or not, and return when nothing of it is left. Safe to call twice and from two threads."""


class Launcher(ABC):
    @abstractmethod
    def identity(self) -> str:
        """Names this exact build for people and for comparison: a binary's path and hash, or an image's digest."""

    @abstractmethod
    def run(self, argv: Sequence[str], env: Mapping[str, str] = {}) -> str:
        """Run the server's program to its end, as for --help, and return all it printed."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A seekable view of a file as the server would see it. Raises FileNotFoundError."""

    def open_inside(self, path: str) -> BinaryIO:
        """As open(), but never a file of this machine that start() would have to mount for the server."""
        return self.open(path)

    def host_mib(self) -> float:
        """The memory of the machine that the server runs on."""
        return HostGpu().card.total_mib

    def flag_variables(self) -> dict[str, str]:
        """The LLAMA_ARG_* variables that the image or the cluster sets, and that start() therefore removes."""
        return {}

    @abstractmethod
    def start(self, spec: LaunchSpec) -> Running:
        """Start the server on a free port, with no inherited LLAMA_ARG_* variable, without waiting for it."""

    @abstractmethod
    def remove_orphans(self) -> list[str]:
        """Stop and name the servers of tuners that were killed. Nothing else is ever touched."""

    def close(self) -> None:  # noqa: B027
        """Release whatever served run() and open()."""
