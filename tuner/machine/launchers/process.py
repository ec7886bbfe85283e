"""The server as a plain process."""

import hashlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, BinaryIO

import psutil

from tuner.core.errors import BadInput, CannotRun
from tuner.core.paths import at_home
from tuner.core.records import Card
from tuner.machine.launchers import local, process_group
from tuner.machine.launchers.base import Exit, Launcher, LaunchSpec, Running
from tuner.machine.launchers.process_group import ProcessGroup

_REMEDY = "Give a working llama-server with --binary, or fetch one with 'tuner engine install'."
_HASH_LIMIT_BYTES = 32 * 2**20  # a CUDA backend is hundreds of MiB; its size and date stand for it
# A library or the wrapped program is missing, as a shell, Linux's loader, cmd.exe, Windows and macOS say it.
_NOT_STARTED, _NO_DYLIB = (126, 127, 9009, 0xC0000135), "Library not loaded: "
_RESCAN_S = 0.5  # finding a group's members reads the whole process table


class ProcessLauncher(Launcher):
    """`program` is the binary or a wrapper script, after any prefix such as `taskset -c 0-7`."""

    def __init__(self, program: Sequence[str], *, card: Card, cwd: Path | None = None) -> None:
        if not program:
            raise BadInput("The command names no program.", _REMEDY)
        self._program = tuple(os.path.expanduser(word) for word in program)  # noqa: PTH111 - Path would drop "./"
        self._card = card
        self._cwd = cwd and at_home(cwd).absolute()

    def identity(self) -> str:
        programs = self._programs()
        programs += [binary for script in programs for binary in self._started_by(script)]
        digest = hashlib.sha256()
        for file in sorted({file for program in programs for file in _build_files(program)}):
            status = file.stat()
            small = status.st_size <= _HASH_LIMIT_BYTES and os.access(file, os.R_OK)
            digest.update(file.read_bytes() if small else f"{status.st_size} {status.st_mtime_ns}".encode())
        return f"{programs[-1]} ({digest.hexdigest()[:12]})"

    def run(self, argv: Sequence[str], env: Mapping[str, str] = {}) -> str:
        with tempfile.TemporaryFile() as output:
            group = self._spawn(argv, env, output)
            try:
                code = group.leader.wait(local.RUN_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise CannotRun(
                    f"{self._program[-1]} was still running after {local.RUN_TIMEOUT_S} s.",
                    'A wrapper script must pass its arguments on, as in: exec llama-server "$@"',
                ) from None
            finally:
                group.end()
            output.seek(0)
            text = output.read().decode(errors="replace")
        if code in _NOT_STARTED or _NO_DYLIB in text:
            said = text.strip()[-500:] or "a library that it needs is missing"
            raise CannotRun(f"{self._program[-1]} does not start: {said}.", _REMEDY)
        return text

    def open(self, path: str) -> BinaryIO:
        return self._local(path).open("rb")

    def start(self, spec: LaunchSpec) -> Running:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with local.create_log(spec.log_path) as output:
            group = self._spawn([*spec.argv, "--host", "127.0.0.1", "--port", str(port)], spec.env, output)
        return _RunningProcess(group, f"http://127.0.0.1:{port}", spec.log_path)

    def remove_orphans(self) -> list[str]:
        return process_group.remove_orphans()

    def _spawn(self, argv: Sequence[str], env: Mapping[str, str], output: IO[bytes]) -> ProcessGroup:
        inherited = {name: value for name, value in os.environ.items() if not local.acts_as_flag(name)}
        command = [str(self._programs()[0]), *self._program[1:], *argv]
        try:
            return ProcessGroup(command, {**inherited, **env, **local.device_env(self._card)}, self._cwd, output)
        except OSError as error:
            raise CannotRun(
                f"Cannot start {command[0]}: {error.strerror}.",
                f"A script needs a valid '#!' line, and a binary must be built for this machine. {_REMEDY}",
            ) from error

    def _local(self, path: str) -> Path:
        return (self._cwd or Path.cwd()) / at_home(path)

    def _find(self, word: str) -> Path | None:
        found = shutil.which(word if Path(word).name == word else self._local(word))
        return Path(found).absolute() if found else None

    def _programs(self) -> list[Path]:
        """The command's executables, once it is clear that the first and the server are there."""
        if self._cwd and not self._cwd.is_dir():
            raise BadInput(f"The server's working directory {self._cwd} does not exist.", "Correct its path.")
        first, last = self._program[0], self._program[-1]
        for word in (first, last) if Path(last).name.startswith("llama") else (first,):
            if self._find(word):
                continue
            if Path(word).name == word:
                raise CannotRun(f"'{word}' is not on the PATH.", _REMEDY)
            if self._local(word).is_file():
                raise CannotRun(f"{word} is not executable.", f"Run: chmod +x {shlex.quote(str(self._local(word)))}")
            raise CannotRun(f"There is no program at {self._local(word)}.", _REMEDY)
        return list(filter(None, map(self._find, self._program)))

    def _started_by(self, script: Path) -> list[Path]:
        """The servers that a wrapper script names outright."""
        with script.open("rb") as file:
            text = os.fsdecode(file.read(2**16)) if file.read(2) == b"#!" else ""
        words = [word for word in re.findall(r"""[^\s"'=;]+""", text) if word.endswith("llama-server")]
        return list(filter(None, map(self._find, words)))


def _build_files(program: Path) -> set[Path]:
    """Nearly all of a build is in its libraries: beside the binary in a build tree, in ../lib once installed."""
    program = program.resolve()
    folders = (program.parent, program.parent.parent / "lib")
    patterns = ("libllama*", "libggml*", "libmtmd*", "llama*.dll", "ggml*.dll")
    found = {file.resolve() for folder in folders for pattern in patterns for file in folder.glob(pattern)}
    return {program, *filter(Path.is_file, found)}


class _RunningProcess(Running):
    def __init__(self, group: ProcessGroup, url: str, log_path: Path) -> None:
        self.url = url
        self._group = group
        self._log_path = log_path
        self._members: list[psutil.Process] = []
        self._rescan_at = 0.0

    def exit(self) -> Exit | None:
        code = self._group.leader.poll()
        return None if code is None else Exit(local.signed_code(code))

    def log(self) -> str:
        return local.read_log(self._log_path)

    def pids(self) -> frozenset[int]:
        return frozenset(process.pid for process in self._group.members())

    def host_memory_mib(self) -> float:
        if time.monotonic() >= self._rescan_at:
            self._members, self._rescan_at = self._group.members(), time.monotonic() + _RESCAN_S
        return local.resident_mib(process for process in self._members if process.is_running())

    def stop(self) -> None:
        self._group.end()
