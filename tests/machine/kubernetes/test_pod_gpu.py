"""Answers of nvidia-smi, written here after its documented format."""

import pytest

from tuner.core.errors import CannotRun
from tuner.deployments import Deployment
from tuner.machine.gpu import Reading
from tuner.machine.kubernetes.cluster import Output
from tuner.machine.kubernetes.pod_gpu import pod_gpus
from tuner.setup.in_cluster import pod_gpu

HOST = "MemTotal: 65536000 kB\nMemAvailable: 61440000 kB\nVmRSS: 1024 kB\n"
VIRTUAL = "CUDA_DEVICE_MEMORY_LIMIT\n"


class Pods:
    """What a pod answers: its shell, and its engine's --list-devices."""

    def __init__(self, text, *listed):
        self._text, self._listed = text, listed

    def gpus(self, cpu=False):
        return pod_gpus(lambda _: Output(0, (HOST + self._text).encode(), ""), lambda: None, cpu)

    def run(self, *_):
        return "".join(f"  {device} (16000 MiB, 15000 MiB free)\n" for device in self._listed)


def gpu(text, cpu=False):
    return pod_gpu(Pods(text), "cpu" if cpu else None, Deployment())


@pytest.mark.parametrize(
    ("virtual", "reported_mib", "total_mib"), [(VIRTUAL, 30000, 24463), (VIRTUAL, 12000, 12000), ("", 30000, 30000)]
)
def test_only_a_virtual_gpu_is_capped_at_the_cards_known_size(virtual, reported_mib, total_mib):
    line = f"NVIDIA GeForce RTX 5090 Laptop GPU, GPU-1, 580, {reported_mib}, 0, {reported_mib}, 175.00, 0x0"
    seen = gpu(virtual + line)
    assert (seen.card.total_mib, seen.read().free_mib) == (total_mib, total_mib)


def test_a_virtual_gpu_of_unknown_size_draws_a_warning(caplog):
    assert gpu(VIRTUAL + "NVIDIA Z1, GPU-1, 580, 30000, 0, 30000, 175.00, 0x0").card.total_mib == 30000
    assert "--vram-limit" in caplog.text


def test_a_card_with_unified_memory_has_the_hosts():
    seen = gpu("NVIDIA GB10, GPU-1, 580, [N/A], [N/A], [N/A], [N/A], 0x0000000000000024")
    assert (seen.card.total_mib, seen.read()) == (64000, Reading(4000, 60000, throttled="overheating"))


def test_without_a_limit_the_processor_has_the_nodes_memory():
    seen = gpu("model name\t: Some CPU\n9223372036854771712", cpu=True)
    assert (seen.card.name, seen.card.total_mib, seen.read()) == ("Some CPU", 64000, Reading(4000, 60000))


def test_a_mig_instance_is_refused_and_not_given_the_nodes_memory():
    listed = "  MIG 3g.40gb     Device  0: (UUID: MIG-1)\n"
    with pytest.raises(CannotRun, match=r"MIG instance.*--launcher process"):
        gpu(listed + "NVIDIA H100 80GB HBM3, GPU-1, 580, [N/A], [N/A], [N/A], 700.00, 0x0")


FIRST, SECOND = "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 3090"


def cards(*names):
    """The n-th has 100 n MiB in use."""
    return "".join(f"{name}, GPU-{n}, 580, 24576, {100 * n}, 20000, 350, 0x0\n" for n, name in enumerate(names, 1))


UNLIKE = Pods(cards(FIRST, SECOND), f"CUDA0: {SECOND}", f"CUDA1: {FIRST}")


@pytest.mark.parametrize(
    ("pods", "wanted", "used_mib"),
    [
        (UNLIKE, None, {"CUDA0": 200, "CUDA1": 100}),
        (UNLIKE, "0,1", {"CUDA0": 200, "CUDA1": 100}),
        (UNLIKE, "4090,3090", {"CUDA0": 200, "CUDA1": 100}),
        (UNLIKE, "CUDA1", {"CUDA1": 100}),
        (Pods("CUDA_VISIBLE_DEVICES=1\n" + cards(SECOND, SECOND), f"CUDA0: {SECOND}"), None, {"CUDA0": 200}),
        (Pods("", "ROCm0: AMD Radeon"), None, {"ROCm0": 1000}),
    ],
)
def test_each_device_that_the_pods_engine_lists_has_its_own_meter(pods, wanted, used_mib):
    assert {name: one.used_mib for name, one in pod_gpu(pods, wanted, Deployment()).read_each().items()} == used_mib


@pytest.mark.parametrize("wanted", ["5090", "1", "3090,3090,3090", "CUDA2"])
def test_other_devices_than_the_pod_has_are_refused_with_those_that_it_has(wanted):
    with pytest.raises(CannotRun, match=r"CUDA0 \(NVIDIA GeForce RTX 3090.*CUDA1 \(NVIDIA GeForce RTX 4090"):
        pod_gpu(UNLIKE, wanted, Deployment())


def test_a_pod_without_any_device_is_refused():
    with pytest.raises(CannotRun, match=r"sees no NVIDIA GPU.*--gpu cpu"):
        gpu("")
