"""The processor and the host's memory in the GPU's place, for `--gpu cpu`."""

import math
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.core.records import Card
from tuner.machine.gpu import Gpu, Reading, Tenant

_MIB = 2**20


class HostGpu(Gpu):
    """In a container, its memory limit counts where that is less."""

    def __init__(self, cgroup: Path = Path("/sys/fs/cgroup")) -> None:
        self._cgroup = cgroup
        limit = self._number("memory.max") or self._number("memory/memory.limit_in_bytes") or math.inf
        self._total_bytes = min(psutil.virtual_memory().total, limit)
        self.card = Card(name=_processor_name(), total_mib=self._total_bytes / _MIB, is_cpu=True)

    def read(self) -> Reading:
        memory = psutil.virtual_memory()
        free: float = memory.available
        if self._total_bytes < memory.total:
            held = self._number("memory.stat", "anon ") or self._number("memory/memory.stat", "total_rss ")
            free = min(free, self._total_bytes - held)
        return Reading(used_mib=(self._total_bytes - free) / _MIB, free_mib=free / _MIB)

    def _number(self, file: str, key: str = "") -> int:
        """0 where there is none. Version 2 of cgroups names its files otherwise than version 1."""
        with suppress(OSError):
            if found := re.search(rf"(?m)^{key}(\d+)$", (self._cgroup / file).read_text()):
                return int(found[1])
        return 0

    def tenants(self) -> tuple[Tenant, ...]:
        """Every process shares the host, so none is singled out."""
        return ()


def _processor_name() -> str:
    name = ""
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":
            name = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        elif found := re.search(r"^model name\s*:(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            name = found[1]
    return " ".join(name.split()) or platform.processor() or f"{platform.machine()} CPU"
