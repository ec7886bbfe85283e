import psutil
import pytest

from tests.deployments.shapes import save
from tuner.machine.host import HostGpu


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": f"{64 * 2**20}\n", "memory.stat": f"anon {16 * 2**20}\nfile {40 * 2**20}\n"},
        {"memory/memory.limit_in_bytes": f"{64 * 2**20}\n", "memory/memory.stat": f"rss 1\ntotal_rss {16 * 2**20}\n"},
    ],
)
def test_a_containers_limit_is_the_processors_memory(files, tmp_path):
    save(tmp_path, files)
    host = HostGpu(tmp_path)
    assert (host.card.total_mib, host.read().free_mib) == (64, 48)


def test_without_a_limit_it_is_the_hosts(tmp_path):
    save(tmp_path, {"memory.max": "max\n"})
    assert HostGpu(tmp_path).card.total_mib == psutil.virtual_memory().total / 2**20
