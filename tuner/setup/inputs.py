"""What the user gave, read once, and before anything is downloaded, paused or launched."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.core.errors import BadInput
from tuner.deployments import Deployment
from tuner.deployments.kubernetes import absent_config_maps
from tuner.describe.dialect import Dialect
from tuner.describe.engine import Engine
from tuner.describe.flags import Flag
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
    engine: Engine  # as the command leads us to expect it, until it is probed
    written: Deployment  # as it was read, before the engine had its say
    version: str = ""  # as the engine gives it
    trial_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    imposed: Mapping[Flag, str] = field(default_factory=dict, repr=False)  # by a config.ini that trials read too

    @property
    def in_cluster(self) -> bool:
        return launcher_kind(self.settings, self.deployment) == "kubernetes"


def read_inputs(settings: Settings, deployment: Deployment) -> Inputs:
    settings = settings.model_copy(update={"gpu": wanted_gpu(settings, deployment)})
    if launcher_kind(settings, deployment) != "kubernetes" and (absent := absent_config_maps(deployment)):
        raise BadInput(
            f"The ConfigMap {absent[0]} is not among the files, and may set flags.",
            "Put it beside the manifest and give their folder, or run the study with --launcher kubernetes.",
        )
    workload, dialect = load_workload(settings.workload), named_dialect(settings)
    space_file = load_space(settings.space, dialect)
    if deployment.request_filter:
        workload = deployment.request_filter.on(workload)
    engine = Engine.assumed(dialect) if dialect else Engine.guessed(deployment.argv)
    return Inputs(settings, deployment, workload, space_file, dialect, engine, deployment)
