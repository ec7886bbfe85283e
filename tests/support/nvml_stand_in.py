"""A stand-in for the driver's C library, beneath the real pynvml, whose wrappers and structures still run."""

import os
from dataclasses import dataclass, field

import pynvml

MIB = 2**20


@dataclass
class Device:
    name: str
    total_mib: int
    uuid: str
    used_mib: int = 500
    reserved_mib: int = 400
    reasons: int = pynvml.nvmlClocksEventReasonSwPowerCap
    compute: dict = field(default_factory=dict)  # pid -> MiB, or None where the driver does not say
    graphics: dict = field(default_factory=dict)
    process_name: bytes = b"/usr/bin/Xorg -auth secret"
    instances: tuple = ()  # under MIG, as Devices; the card then refuses to tell its own memory


def attach(monkeypatch, *devices, errors=None):
    """`errors` maps the name of a C function to the code that it returns."""

    cards, devices = devices, [*devices, *(instance for card in devices for instance in card.instances)]

    def give(value):
        def function(*arguments):
            arguments[-1]._obj.value = value(*arguments[:-1])

        return function

    def handle(index, out):
        out._obj.contents = pynvml.struct_c_nvmlDevice_t.from_address(index.value + 1)

    def device(pointer):
        return devices[pynvml.addressof(pointer.contents) - 1]

    def memory(pointer, out):
        card, result = device(pointer), out._obj
        if card.instances:
            return pynvml.NVML_ERROR_NO_PERMISSION
        result.total, result.free = card.total_mib * MIB, (card.total_mib - card.used_mib - card.reserved_mib) * MIB
        result.used = (card.used_mib + (0 if hasattr(result, "reserved") else card.reserved_mib)) * MIB
        return pynvml.NVML_SUCCESS

    def mig_mode(pointer, current, pending):
        current._obj.value = pending._obj.value = int(bool(device(pointer).instances))

    def instance(pointer, index, out):
        if index.value >= len(device(pointer).instances):
            return pynvml.NVML_ERROR_NOT_FOUND
        return handle(pynvml.c_uint(devices.index(device(pointer).instances[index.value])), out)

    def processes(kind):
        def function(pointer, count, array):
            held = getattr(device(pointer), kind)
            count._obj.value = len(held)
            if held and array is None:
                return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
            for entry, (pid, mib) in zip(array or (), held.items(), strict=False):
                entry.pid, entry.usedGpuMemory = pid, 2**64 - 1 if mib is None else mib * MIB
            return pynvml.NVML_SUCCESS

        return function

    functions = {
        "nvmlInitWithFlags": lambda _: None,
        "nvmlErrorString": lambda _: b"a driver fault",
        "nvmlSystemGetDriverVersion": lambda out, _: setattr(out, "value", b"580.65"),
        "nvmlSystemGetProcessName": lambda _, out, __: setattr(out, "value", cards[0].process_name),
        "nvmlDeviceGetCount_v2": give(lambda: len(cards)),
        "nvmlDeviceGetMigMode": mig_mode,
        "nvmlDeviceGetMaxMigDeviceCount": give(lambda _: 7),
        "nvmlDeviceGetMigDeviceHandleByIndex": instance,
        "nvmlDeviceGetHandleByIndex_v2": handle,
        "nvmlDeviceGetName": lambda pointer, out, _: setattr(out, "value", os.fsencode(device(pointer).name)),
        "nvmlDeviceGetUUID": lambda pointer, out, _: setattr(out, "value", device(pointer).uuid.encode()),
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetMemoryInfo_v2": memory,
        "nvmlDeviceGetEnforcedPowerLimit": give(lambda _: 175_000),
        "nvmlDeviceGetTotalEnergyConsumption": give(lambda _: 12_500),
        "nvmlDeviceGetCurrentClocksEventReasons": give(lambda pointer: device(pointer).reasons),
        "nvmlDeviceGetCurrentClocksThrottleReasons": give(lambda pointer: device(pointer).reasons),
        "nvmlDeviceGetComputeRunningProcesses_v3": processes("compute"),
        "nvmlDeviceGetGraphicsRunningProcesses_v3": processes("graphics"),
    }

    def function_named(name):
        return lambda *arguments: (errors or {}).get(name) or functions[name](*arguments) or pynvml.NVML_SUCCESS

    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", function_named)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
