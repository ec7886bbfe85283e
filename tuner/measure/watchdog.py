"""Watches one server from outside, and stops it before it harms the machine."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from tuner.core.errors import CannotRun
from tuner.core.records import Failure, Outcome
from tuner.machine.gpu import Gpu
from tuner.machine.launchers.base import Running
from tuner.measure.clock import Clock
from tuner.measure.conditions import Conditions
from tuner.measure.diagnosis import diagnose
from tuner.measure.reported import reported_mib

POLL_S = 0.05
HOST_HEADROOM_MIB = 512  # below this the kernel starts to kill, and it may pick another process
EXIT_WAIT_S = 3  # a dying server cuts its connections before it has finished its log


class Observer:
    """What is known of a server beside its replies. Of one that somebody else started, that is nothing."""

    peak_mib = 0.0
    peaks_mib: Mapping[str, float] = {}  # by device

    def cpu_wait_s(self, clock: Clock) -> float:
        return 0.0

    def checked_memory_mib(self) -> float:
        return 0.0

    def energy_j(self) -> float | None:
        """A running counter."""
        return None

    def disturbance(self) -> str:
        return ""

    def explain(self, symptom: str, *, may_be_dying: bool = False) -> Exception:
        return Failure(Outcome.CRASH, symptom)


class Watchdog(Observer):
    def __init__(
        self,
        gpu: Gpu,
        running: Running,
        conditions: Conditions,
        *,
        others_mib: Mapping[str, float],
        limits_mib: Mapping[str, float],
        poll_s: float = POLL_S,
    ) -> None:
        self.failure: Exception | None = None
        self._gpu = gpu
        self._running = running
        self._conditions = conditions
        self._others_mib = others_mib
        self._limits_mib = limits_mib
        self._reported_mib: Mapping[str, float] = {}
        self._reading = threading.Lock()
        self._poll_s = poll_s
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def cpu_wait_s(self, clock: Clock) -> float:
        """A server on another machine's processor may have waited at any time, so no slowness is held against it."""
        pids = self._running.pids()
        return clock.now() if self._gpu.card.is_cpu and not pids else clock.cpu_wait_s(pids)

    def energy_j(self) -> float | None:
        return None if self._gpu.card.is_cpu else self._gpu.read().energy_j

    def disturbance(self) -> str:
        return "" if self._gpu.card.is_cpu else self._conditions.disturbance(self._gpu.read(), self._running.pids)

    def explain(self, symptom: str, *, may_be_dying: bool = False) -> Exception:
        deadline = time.monotonic() + EXIT_WAIT_S * may_be_dying
        while not (ended := self._running.exit()) and time.monotonic() < deadline:
            time.sleep(0.02)
        if self.failure:
            return self.failure
        self._running.stop()  # which completes the log
        return diagnose(self._running.log(), ended, symptom)

    def read_report(self) -> None:
        """Once the server has loaded, its log stands in for the meter that a device lacks."""
        card = self._gpu.card
        if card.unmetered:
            reported = reported_mib(self._running.log(), card.devices)
            self._reported_mib = {name: reported[name] for name in card.unmetered}

    def checked_memory_mib(self) -> float:
        """Every reading is held to the limit, since a quick request can end between two polls."""
        if self._gpu.card.is_cpu:
            used = dict.fromkeys(self._limits_mib, self._running.host_memory_mib())
        else:
            used = {name: max(one.used_mib - self._others_mib[name], 0) for name, one in self._gpu.read_each().items()}
        used |= self._reported_mib
        with self._reading:
            self.peaks_mib = {name: max(mib, self.peaks_mib.get(name, 0)) for name, mib in used.items()}
            self.peak_mib = sum(self.peaks_mib.values())
        for name, mib in self.peaks_mib.items():
            if mib > self._limits_mib[name]:
                where = f" on {name}" if self._gpu.card.devices else ""
                message = f"Stopped at {mib:,.0f} MiB{where}, over the {self._limits_mib[name]:,.0f} MiB available."
                raise Failure(Outcome.OUT_OF_MEMORY, message)
        return sum(used.values())

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        try:
            while not self._closed.wait(self._poll_s):
                self._check()
        except Exception as error:  # a server must not run on unguarded; the measuring thread raises this
            self.failure = error
            with suppress(CannotRun):  # the measuring thread stops it too, and reports that
                self._running.stop()

    def _check(self) -> None:
        self.checked_memory_mib()
        if psutil.virtual_memory().available < HOST_HEADROOM_MIB * 2**20 and self._running.pids():
            raise Failure(Outcome.OUT_OF_MEMORY, f"Stopped with under {HOST_HEADROOM_MIB} MiB of host memory left.")
