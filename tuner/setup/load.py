"""The load that a study is measured under."""

from tuner.core.records import ONE_USER, Load
from tuner.describe.command import Command
from tuner.describe.workloads import Workload
from tuner.setup.settings import MAX_USERS, Settings


def chosen_load(settings: Settings, workload: Workload, command: Command | None = None) -> Load:
    """The slots that a server takes without being asked say nothing of its users."""
    if settings.request_rate:
        return Load.poisson(settings.request_rate)
    if settings.concurrency:
        return Load(settings.concurrency)
    if workload.load:
        return workload.load
    slots = int(command.number("--parallel") or 0) if command else 0
    return Load(min(slots, MAX_USERS), varies=True) if slots > 1 else ONE_USER
