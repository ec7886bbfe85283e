"""How long other programs have kept a server from the processor."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

HAS_RUN_QUEUE_TIMES = Path("/proc/self/schedstat").exists()


def cpu_wait_s(pids: Collection[int]) -> float:
    """A running total, whose growth is the most by which these processes can have been delayed.

    Linux counts each thread's wait, and what a hypervisor took. Elsewhere the others' processor time stands for it.
    """
    if not pids:
        return 0.0
    host = psutil.cpu_times()
    total_s: float = getattr(host, "steal", 0.0) if HAS_RUN_QUEUE_TIMES else host.user + host.system
    for pid in pids:
        with suppress(OSError, psutil.Error):  # it has ended
            if HAS_RUN_QUEUE_TIMES:
                threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
                total_s += sum(int(thread.read_text().split()[1]) for thread in threads) / 1e9
            else:
                total_s -= sum(psutil.Process(pid).cpu_times()[:2])
    return total_s
