"""What the user gave, read once, and before anything is downloaded, paused or launched."""

from dataclasses import dataclass

from tuner.deployments import Deployment
from tuner.describe.dialect import Dialect
from tuner.describe.space_file import SpaceFile, load_space
from tuner.describe.workloads import Workload, load_workload
from tuner.setup.devices import wanted_gpu
from tuner.setup.engines import launcher_kind, named_dialect
from tuner.setup.settings import Settings


@dataclass(frozen=True)
class Inputs:
    settings: Settings  # with the device that the command chooses, where --gpu is not given
    deployment: Deployment
    workload: Workload
    space_file: SpaceFile
    dialect: Dialect | None  # where --engine names one

    @property
    def in_cluster(self) -> bool:
        return launcher_kind(self.settings, self.deployment) == "kubernetes"


def read_inputs(settings: Settings, deployment: Deployment) -> Inputs:
    settings = settings.model_copy(update={"gpu": wanted_gpu(settings, deployment)})
    dialect = named_dialect(settings)
    return Inputs(settings, deployment, load_workload(settings.workload), load_space(settings.space, dialect), dialect)
