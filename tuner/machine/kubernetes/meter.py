"""Memory and the state of the cards, sampled by a shell loop inside a pod."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuner.core.errors import CannotRun
from tuner.machine.kubernetes.pod import Pod

INTERVAL_S = 0.5  # each sample runs nvidia-smi on the server's own cores

_HOST = """grep -hsE '^(VmRSS|MemTotal|MemAvailable):' /proc/meminfo /proc/[0-9]*/status
grep -hs '^[0-9]' /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"""
_QUERY = (
    "name,uuid,driver_version,memory.total,memory.used,memory.free,enforced.power.limit,clocks_throttle_reasons.active"
)
_CARD = f"nvidia-smi --query-gpu={_QUERY} --format=csv,noheader,nounits"
_END = "end of sample"


@dataclass(frozen=True)
class CardSample:
    """None where nvidia-smi says N/A."""

    name: str
    uuid: str
    driver: str
    total_mib: float | None
    used_mib: float | None
    free_mib: float | None
    power_limit_w: float | None
    throttle_bits: int


@dataclass(frozen=True)
class PodSample:
    resident_mib: float  # of the container's processes
    host_total_mib: float
    host_available_mib: float
    limit_mib: float  # the container's, or else the host's total
    cards: tuple[CardSample, ...]  # in the order of the bus


def sample_script(with_card: bool) -> str:
    return f"{_HOST}\n{_CARD if with_card else ''}\necho {_END}"


def parse_sample(lines: Sequence[str]) -> PodSample:
    def mib(key: str) -> float:
        return sum(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024

    limit_mib = min([mib("MemTotal"), *(int(line) / 2**20 for line in lines if line.isdigit())])
    cards = tuple(filter(None, map(_parse_card, lines)))
    return PodSample(mib("VmRSS"), mib("MemTotal"), mib("MemAvailable"), limit_mib, cards)


def _parse_card(line: str) -> CardSample | None:
    fields = line.strip().split(", ")
    if len(fields) != len(_QUERY.split(",")) or not fields[1].startswith("GPU-"):
        return None
    name, uuid, driver, *figures, bits = fields
    total, used, free, power = (float(text) if re.fullmatch(r"[\d.]+", text) else None for text in figures)
    return CardSample(name, uuid, driver, total, used, free, power, int(bits, 16) if bits.startswith("0x") else 0)


class Meter:
    """Holds the latest sample, for as long as the pod runs."""

    def __init__(self, pod: Pod, with_card: bool) -> None:
        self.pod, self._with_card = pod, with_card
        self.sample: PodSample | None = None
        threading.Thread(target=self._follow, name=f"meter {pod.name}", daemon=True).start()

    def _follow(self) -> None:
        loop = f"while {sample_script(self._with_card)}; do sleep {INTERVAL_S}; done"
        while not self.pod.finished.is_set():
            lines: list[str] = []
            with suppress(CannotRun):  # the pod's watcher reports an outage that lasts
                for line in self.pod.cluster.lines(self.pod.name, self.pod.container, ["sh", "-c", loop]):
                    lines.append(line)
                    if line == _END:
                        sample, lines = parse_sample(lines), []
                        if sample.host_total_mib and (sample.cards or not self._with_card):
                            self.sample = sample
            self.pod.finished.wait(INTERVAL_S)
