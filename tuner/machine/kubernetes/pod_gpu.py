"""The devices as a pod sees them."""

import logging
from collections.abc import Callable

from tuner.core.errors import CannotRun
from tuner.core.records import Card
from tuner.machine.gpu import Gpu, Reading, Tenant, throttle_cause
from tuner.machine.kubernetes.files import Execute
from tuner.machine.kubernetes.meter import CardSample, PodSample, parse_sample, sample_script
from tuner.machine.profiles import find_profile

_VISIBLE = "CUDA_VISIBLE_DEVICES="
# HAMi sets the limit, and then reports it as the card's size.
_IDENTIFY = f"env | grep -oE '^CUDA_DEVICE_MEMORY_LIMIT|^{_VISIBLE}.*'; grep -m 1 '^model name' /proc/cpuinfo"
_LIST_SLICES = "nvidia-smi -L 2>&1 | grep 'UUID: MIG-'"


class NoCard(CannotRun):
    """Of NVIDIA's. The engine may yet list another maker's."""


def pod_gpus(execute: Execute, latest: Callable[[], PodSample | None], cpu: bool) -> list[Gpu]:
    """Those that the pod's CUDA_VISIBLE_DEVICES lists come first, and in its order."""
    output = execute(["sh", "-c", f"{_IDENTIFY}\n{'' if cpu else _LIST_SLICES}\n{sample_script(not cpu)}"])
    lines = output.stdout.decode(errors="replace").splitlines()
    first = parse_sample(lines)
    if cpu:
        models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        return [PodGpu(Card(models[0] if models else "CPU", first.limit_mib, is_cpu=True), first, latest)]
    if any("UUID: MIG-" in line for line in lines):
        raise CannotRun(
            "The pod's GPU is a MIG instance, whose memory nvidia-smi does not report.",
            "Run the tuner itself in a pod that has the instance, with --launcher process.",
        )
    if not first.cards:
        said = output.stderr.strip() or next((line for line in lines if "nvidia" in line.lower()), "no card listed")
        remedy = "Give the workload a GPU and its runtime class, or pass --gpu cpu."
        raise NoCard(f"The pod sees no NVIDIA GPU: {said.rstrip('.')}.", remedy)
    listed = next((line.removeprefix(_VISIBLE) for line in lines if line.startswith(_VISIBLE)), "")
    shown = [
        seen
        for word in filter(None, map(str.strip, listed.split(",")))
        for index, seen in enumerate(first.cards)
        if word == str(index) or seen.uuid.startswith(word)
    ]
    gpus: list[Gpu] = []
    for seen in dict.fromkeys((*shown, *first.cards)):
        total_mib = seen.total_mib or first.host_total_mib
        if "CUDA_DEVICE_MEMORY_LIMIT" in lines:
            total_mib = _real_total_mib(seen.name, total_mib)
        gpus.append(PodGpu(Card(seen.name, total_mib, seen.uuid, seen.driver, seen.power_limit_w), first, latest))
    return gpus


class PodGpu(Gpu):
    """`latest` gives the running trial's sample, or else the last one that was taken with no trial running."""

    def __init__(self, card: Card, first: PodSample, latest: Callable[[], PodSample | None]) -> None:
        self.card, self._first, self._latest = card, first, latest
        # A later pod may be given another of the node's cards, so a card is known by its place.
        self._place = next((place for place, seen in enumerate(first.cards) if seen.uuid == card.uuid), -1)

    def read(self) -> Reading:
        sample = self._latest() or self._first
        return _reading(sample, self.card, dict(enumerate(sample.cards)).get(self._place))

    def tenants(self) -> tuple[Tenant, ...]:
        """A pod sees no other pod's processes."""
        return ()


def _reading(sample: PodSample, card: Card, seen: CardSample | None) -> Reading:
    if seen and seen.used_mib is not None and seen.free_mib is not None:
        used_mib, free_mib = seen.used_mib, seen.free_mib
    elif card.total_mib < sample.host_total_mib:  # the container's limit
        used_mib, free_mib = sample.resident_mib, sample.host_available_mib
    else:  # no limit, or a GPU that shares the host's memory
        used_mib, free_mib = sample.host_total_mib - sample.host_available_mib, sample.host_available_mib
    free_mib = max(min(free_mib, card.total_mib - used_mib), 0)
    if not seen:
        return Reading(used_mib, free_mib)
    return Reading(used_mib, free_mib, power_limit_w=seen.power_limit_w, throttled=throttle_cause(seen.throttle_bits))


def _real_total_mib(name: str, reported_mib: float) -> float:
    if profile := find_profile(name):
        return min(reported_mib, profile.total_mib)
    logging.getLogger(__name__).warning(
        "The virtual GPU reports %.0f MiB, and the real size of a %s is not known. Set --vram-limit if it has less.",
        reported_mib,
        name,
    )
    return reported_mib
