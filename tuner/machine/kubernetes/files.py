"""A file in a pod, read by commands that run in it."""

import errno
import io
from collections.abc import Callable, Sequence
from typing import BinaryIO

from tuner.core.errors import CannotRun
from tuner.machine.kubernetes.cluster import Output
from tuner.machine.ranges import BLOCK_BYTES, RangeReader

Execute = Callable[[Sequence[str]], Output]


def open_in_pod(execute: Execute, path: str) -> BinaryIO:
    size = execute(["sh", "-c", 'test -f "$1" || exit 0; stat -L -c %s -- "$1"', "sh", path])
    if size.code:
        raise _unreadable(path, size)
    if not size.stdout:
        raise FileNotFoundError(errno.ENOENT, "No such file in the pod", path)

    def fetch(start: int, count: int) -> bytes:
        output = execute(["sh", "-c", f'tail -c +{start + 1} < "$1" | head -c {count}', "sh", path])
        if len(output.stdout) != count:
            raise _unreadable(path, output)
        return output.stdout

    return io.BufferedReader(RangeReader(int(size.stdout), fetch), BLOCK_BYTES)  # each range costs an exec


def _unreadable(path: str, output: Output) -> CannotRun:
    why = output.stderr.strip() or "it was cut short"
    return CannotRun(f"Cannot read {path} in the pod: {why}.", "Check the file, and that the image has coreutils.")
