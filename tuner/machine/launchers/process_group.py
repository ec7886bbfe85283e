"""A program with everything it starts, which does not outlive the tuner."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil
from pydantic import BaseModel, ValidationError

from tuner.core import paths
from tuner.core.errors import CannotRun
from tuner.machine.launchers.local import STOP_GRACE_S, family, unwritable
from tuner.machine.launchers.stamp import Stamp

# Leads the group, and reads a pipe that closes only when the tuner dies. Unlike Linux's parent-death signal
# this reaches a wrapper script's children, works on macOS, and does not fire when the starting thread ends.
_KEEPER = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
_KILL_TIMEOUT_S = 120  # the driver frees a large model's memory before the process is gone


class _Record(BaseModel):
    owner: Stamp
    program: str
    members: list[Stamp]


class ProcessGroup:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: Path | None, output: IO[bytes]) -> None:
        self._program = command[0]
        self._record_path = _records() / f"{uuid.uuid4().hex}.json"
        self._members: set[psutil.Process] = set()
        self._lock = threading.RLock()
        self._ended = False
        self._keeper: subprocess.Popen[bytes] | None = None
        self._record()
        try:
            if sys.platform != "win32":
                quiet = subprocess.DEVNULL
                self._keeper = subprocess.Popen(
                    _KEEPER, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
                )
            self.leader = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=self._keeper.pid if self._keeper else None,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            with suppress(psutil.NoSuchProcess):
                self._members.add(psutil.Process(self.leader.pid))
            self._record()
        except BaseException:
            self._release()
            raise

    def members(self) -> list[psutil.Process]:
        """Those in the group, and descendants that have left it, as under `timeout` or `setsid`."""
        with self._lock:
            if self._ended:
                return []
            found = set(filter(_is_alive, [*self._members, *self._in_group()]))
            found |= {child for root in found for child in family(root) if _is_alive(child)}
            if found != self._members:
                self._members = found
                with suppress(CannotRun):  # a full disk must not keep the server from being stopped
                    self._record()
            return list(found)

    def end(self) -> None:
        with self._lock:
            if self._ended:
                return
            for process in self.members():
                with suppress(psutil.Error):
                    process.terminate()
            deadline = time.monotonic() + STOP_GRACE_S
            while any(map(_is_alive, self._members)) and time.monotonic() < deadline:
                time.sleep(0.01)
            _kill(self.members)
            self.leader.wait()
            self._release()

    def _in_group(self) -> list[psutil.Process]:
        found = []
        if sys.platform != "win32" and self._keeper:
            for pid in psutil.pids():
                with suppress(OSError, psutil.NoSuchProcess):
                    if pid != self._keeper.pid and os.getpgid(pid) == self._keeper.pid:
                        found.append(psutil.Process(pid))
        return found

    def _record(self) -> None:
        members = []
        for process in self._members:
            with suppress(psutil.Error):
                members.append(Stamp.of(process.pid))
        draft = self._record_path.with_suffix(".tmp")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(
                _Record(owner=Stamp.own(), program=self._program, members=members).model_dump_json().encode()
            )
            draft.replace(self._record_path)
        except OSError as error:
            raise unwritable(self._record_path, error) from error

    def _release(self) -> None:
        if sys.platform != "win32" and self._keeper:
            # The keeper has not been waited for, so the group's number cannot have passed to a stranger.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.communicate()
        self._record_path.unlink(missing_ok=True)
        self._ended = True


def remove_orphans() -> list[str]:
    """For Windows, which has no keeper, and for a keeper that was killed along with its tuner."""
    removed = []
    for path in sorted(_records().glob("*.json")):
        try:
            record = _Record.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            continue
        if record.owner.is_gone():
            orphans = [child for stamp in record.members if (root := stamp.process()) for child in family(root)]
            _kill(orphans.copy)
            path.unlink(missing_ok=True)
            removed += [f"process {orphans[0].pid} ({record.program})"] if orphans else []
    return removed


def _records() -> Path:
    return paths.home() / "running"


def _is_alive(process: psutil.Process) -> bool:
    """A process shows as a zombie while its other threads still hold its memory and its port."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def _kill(find: Callable[[], list[psutil.Process]]) -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    while left := list(filter(_is_alive, find())):
        if time.monotonic() > deadline:
            raise CannotRun(f"Process {left[0].pid} of the server does not end.", "End it yourself, or reboot.")
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
