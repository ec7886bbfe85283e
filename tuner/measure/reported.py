"""What a server says that it has allocated on each device."""

import re
from collections.abc import Sequence

from tuner.core.records import Device
from tuner.describe.dialect import server_facts


def reported_mib(log: str, devices: Sequence[Device], *, compute: bool = True) -> dict[str, float]:
    """A context logs its compute buffers each time that it reserves them, and holds the largest."""
    patterns = server_facts().log
    held = dict.fromkeys((device.name for device in devices), 0.0)
    for context in re.split(patterns.new_context, log.rpartition(patterns.end_of_fitting)[2]):
        reserved = dict.fromkeys(held, 0.0)
        for place, kind, mib in re.findall(patterns.buffer, context):
            for name in [] if re.match(patterns.host_device, place) else _devices_of(place, devices):
                if kind != "compute":
                    held[name] += float(mib)
                elif compute and float(mib) > reserved[name]:
                    held[name] += float(mib) - reserved[name]
                    reserved[name] = float(mib)
    return held


def _devices_of(place: str, devices: Sequence[Device]) -> list[str]:
    """Under a tensor split a buffer is on all of them, and its size is that of its largest part."""
    if len(devices) == 1 or place.startswith("Meta"):
        return [device.name for device in devices]
    if remote := re.fullmatch(r"RPC(\d*)\[(.+)\]", place):  # numbered among the devices of that one server
        there = [device.name for device in devices if device.description == remote[2]]
        return there[int(remote[1] or 0) :][:1] or there[-1:]
    return [device.name for device in devices if device.name == place.partition("_")[0]]
