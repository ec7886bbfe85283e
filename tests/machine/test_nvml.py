import os

import psutil
import pynvml
import pytest

from tests.support.nvml_stand_in import Device, attach
from tuner.core.errors import CannotRun
from tuner.core.records import Card
from tuner.machine.gpu import Reading, Tenant
from tuner.machine.nvml import nvidia_gpus
from tuner.machine.select import select_gpu

FOREIGN_PID = 2**22 + 1  # above Linux's highest


def gpu(monkeypatch, errors=None, **settings):
    attach(monkeypatch, Device("NVIDIA H100 PCIe", 81559, "GPU-aa", **settings), errors=errors)
    return nvidia_gpus()[0]


def test_reads_in_our_units_and_the_power_cap_is_no_throttle(monkeypatch):
    card = gpu(monkeypatch)
    assert card.card == Card("NVIDIA H100 PCIe", 81559, "GPU-aa", "580.65", 175)
    assert card.read() == Reading(used_mib=500, free_mib=80659, energy_j=12.5, power_limit_w=175)


def test_an_old_driver_is_asked_by_the_old_names(monkeypatch):
    missing = ("nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetCurrentClocksEventReasons")
    errors = dict.fromkeys(missing, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    errors["nvmlDeviceGetComputeRunningProcesses_v3"] = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
    card = gpu(monkeypatch, errors, reasons=pynvml.nvmlClocksEventReasonHwThermalSlowdown)
    assert (card.read().free_mib, card.read().throttled, card.tenants()) == (80659, "overheating", ())


def test_unified_memory_is_the_hosts_and_absent_counters_are_none(monkeypatch):
    missing = ("MemoryInfo", "MemoryInfo_v2", "EnforcedPowerLimit", "TotalEnergyConsumption")
    card = gpu(monkeypatch, {f"nvmlDeviceGet{name}": pynvml.NVML_ERROR_NOT_SUPPORTED for name in missing})
    assert card.card.total_mib == psutil.virtual_memory().total / 2**20
    assert (card.read().energy_j, card.read().power_limit_w) == (None, None)


def test_tenants_are_named_once_and_without_their_arguments(monkeypatch):
    card = gpu(monkeypatch, compute={os.getpid(): 900, FOREIGN_PID: None}, graphics={FOREIGN_PID: None})
    assert set(card.tenants()) == {
        Tenant(os.getpid(), psutil.Process().name(), 900, is_desktop=False),
        Tenant(FOREIGN_PID, "Xorg", None, is_desktop=True),
    }


def test_no_driver_is_no_gpu_but_a_broken_one_is_reported(monkeypatch):
    attach(monkeypatch, errors={"nvmlInitWithFlags": pynvml.NVML_ERROR_DRIVER_NOT_LOADED})
    assert nvidia_gpus() == []
    attach(monkeypatch, errors={"nvmlInitWithFlags": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH})
    with pytest.raises(CannotRun, match=r"version mismatch.*reboot"):
        nvidia_gpus()


def test_names_that_are_no_text_as_on_wsl_end_nothing(monkeypatch):
    garbled = b"\xf8\x95\xa0\x81"
    attach(monkeypatch, Device(os.fsdecode(garbled), 24564, "GPU-aa", compute={FOREIGN_PID: 9}, process_name=garbled))
    (card,) = nvidia_gpus()
    assert (card.card.name, card.card.total_mib) == ("NVIDIA GPU", 24564)
    assert [(tenant.pid, tenant.used_mib) for tenant in card.tenants()] == [(FOREIGN_PID, 9)]


@pytest.mark.parametrize(
    ("visible", "wanted", "total_mib"), [(None, None, 40192), (None, "MIG-b", 9984), ("MIG-bb", None, 9984)]
)
def test_under_mig_the_device_is_an_instance(visible, wanted, total_mib, monkeypatch):
    name = "NVIDIA H100 80GB HBM3"
    instances = (Device(f"{name} MIG 3g.40gb", 40192, "MIG-aa"), Device(f"{name} MIG 1g.10gb", 9984, "MIG-bb"))
    attach(monkeypatch, Device(name, 81559, "GPU-cc", instances=instances))
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    chosen = select_gpu(wanted)
    assert (chosen.card.total_mib, chosen.read().free_mib) == (total_mib, total_mib - 900)
    assert chosen.card.uuid.startswith("MIG-")
