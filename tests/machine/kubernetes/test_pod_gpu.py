"""Answers of nvidia-smi, written here after its documented format."""

import pytest

from tuner.core.errors import CannotRun
from tuner.machine.gpu import Reading
from tuner.machine.kubernetes.cluster import Output
from tuner.machine.kubernetes.pod_gpu import PodGpu

HOST = "MemTotal: 65536000 kB\nMemAvailable: 61440000 kB\nVmRSS: 1024 kB\n"
VIRTUAL = "CUDA_DEVICE_MEMORY_LIMIT\n"


def gpu(text, cpu=False):
    return PodGpu(lambda _: Output(0, (HOST + text).encode(), ""), lambda: None, cpu)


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
