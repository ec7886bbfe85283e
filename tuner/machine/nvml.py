"""NVIDIA cards, through NVML."""

import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

import psutil
import pynvml

from tuner.core.errors import CannotRun
from tuner.core.records import Card
from tuner.machine.gpu import Gpu, Reading, Tenant, throttle_cause

_MIB = 2**20


def nvidia_gpus() -> list["NvmlGpu"]:
    """Every card that this process may use, in nvidia-smi's order; none where there is no driver."""
    try:
        pynvml.nvmlInit()
        # A container may be denied some of the cards that the driver counts.
        handles = [_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [NvmlGpu(part, index) for index, handle in enumerate(handles) if handle for part in _parts(handle)]
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return []
        raise _driver_fault(error) from error


def _parts(handle: Any) -> list[Any]:
    """Under MIG a card's instances take its place: CUDA runs on one of them, and only they tell their memory."""
    current, _ = _ask(pynvml.nvmlDeviceGetMigMode, handle) or (None, None)
    if current != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [handle]
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    return list(filter(None, (_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place) for place in places)))


class NvmlGpu(Gpu):
    def __init__(self, handle: Any, index: int) -> None:
        self.index = index
        self._handle = handle
        self.card = Card(
            name=_ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
            total_mib=self._memory_mib()[0],
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            driver=_ask(pynvml.nvmlSystemGetDriverVersion),
            power_limit_w=self._thousandths(pynvml.nvmlDeviceGetEnforcedPowerLimit),
        )

    def read(self) -> Reading:
        try:
            _, used_mib, free_mib = self._memory_mib()
        except pynvml.NVMLError as error:
            raise _driver_fault(error) from error
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if reasons is None:  # its name before driver 535
            reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle) or 0
        return Reading(
            used_mib=used_mib,
            free_mib=free_mib,
            energy_j=self._thousandths(pynvml.nvmlDeviceGetTotalEnergyConsumption),
            power_limit_w=self._thousandths(pynvml.nvmlDeviceGetEnforcedPowerLimit),
            throttled=throttle_cause(reasons),
        )

    def tenants(self) -> tuple[Tenant, ...]:
        compute = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle) or []
        graphics = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, self._handle) or []
        drawing = {process.pid for process in graphics}  # a browser or compositor is often in both lists
        used = {process.pid: process.usedGpuMemory for process in (*graphics, *compute)}
        tenants = []
        for pid, held in used.items():
            name = _process_name(pid)
            # A server counts as drawing too, if it uses Vulkan or runs on Windows.
            is_desktop = pid in drawing and not re.search("llama|kobold|python", name, re.IGNORECASE)
            tenants.append(Tenant(pid, name, None if held is None else held / _MIB, is_desktop))
        return tuple(tenants)

    def _memory_mib(self) -> tuple[float, float, float]:
        """Total, used and free. The first version of the call counts the driver's reserve as used."""
        try:
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle, pynvml.nvmlMemory_v2)
            memory = memory or pynvml.nvmlDeviceGetMemoryInfo(self._handle)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_SUPPORTED:
                raise
            host = psutil.virtual_memory()  # unified memory: the card's memory is the host's
            return host.total / _MIB, (host.total - host.available) / _MIB, host.available / _MIB
        return memory.total / _MIB, memory.used / _MIB, memory.free / _MIB

    def _thousandths(self, query: Callable[..., int]) -> float | None:
        value = _ask(query, self._handle)
        return None if value is None else value / 1000


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """None where this card, driver or sandbox does not answer: laptops, WSL and containers each lack something.

    WSL answers some questions for a name with bytes that are no text.
    """
    try:
        return query(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
        return None


def _process_name(pid: int) -> str:
    try:
        return psutil.Process(pid).name()
    except psutil.Error:
        # The driver may give a whole command line, and that may hold a secret.
        command = _ask(pynvml.nvmlSystemGetProcessName, pid) or ""
        return PureWindowsPath(command.split(" -")[0]).name or "a process outside this container"


def _driver_fault(error: Exception) -> CannotRun:
    return CannotRun(
        f"The NVIDIA driver does not answer: {error}.",
        "See whether nvidia-smi works; after a driver update, reboot. To tune without the GPU, use --gpu cpu.",
    )
