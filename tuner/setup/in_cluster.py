"""The launcher and the card of a study whose trials are pods."""

from tuner.core.errors import BadInput, CannotRun
from tuner.deployments import Deployment
from tuner.deployments.chart import PLACEHOLDER
from tuner.deployments.kubernetes import pod_spec
from tuner.machine.gpu import Gpu
from tuner.machine.kubernetes import KubernetesLauncher
from tuner.machine.profiles import find_profile, profile_of
from tuner.machine.select import ALL, engine_names
from tuner.setup.devices import CPU
from tuner.setup.model_files import model_files
from tuner.setup.settings import Settings


def pod_launcher(settings: Settings, deployment: Deployment) -> KubernetesLauncher:
    """Refuses a study that could not start, before the user's server is paused for it."""
    if not deployment.workload:
        raise BadInput("The Kubernetes launcher copies your pod spec.", "Give your chart or manifest with --from.")
    if "," in (settings.gpu or "") or engine_names(settings.gpu) or (settings.gpu or "").lower() == ALL:
        raise BadInput(
            f"Trials in pods are watched on one NVIDIA card, and --gpu is {settings.gpu}.",
            "Run the study on the node itself, with --launcher docker or process.",
        )
    if PLACEHOLDER in str(pod_spec(deployment.workload).get("volumes")):
        raise BadInput(
            "The pod's volumes need a value that the chart lacks.",
            "Give it by --set or --values; 'tuner inspect' names it.",
        )
    for file, option in zip(model_files(settings, deployment), ("--model", "--draft"), strict=True):
        if file and file.hub:
            raise BadInput(
                f"{file.text} is a hub reference, and a trial's pod downloads nothing.",
                f"Give the file's path inside the pod with {option}.",
            )
    return KubernetesLauncher(
        deployment.workload,
        deployment.container,
        program=(settings.binary,) if settings.binary else deployment.program,
        image=settings.image,
        namespace=settings.namespace,
    )


def pod_gpu(pods: KubernetesLauncher, wanted: str | None) -> Gpu:
    gpu = pods.gpu(cpu=(wanted or "").lower() == CPU)
    profile = find_profile(wanted or "")
    if profile and profile != profile_of(gpu.card):
        raise CannotRun(f"The cluster gives a {gpu.card.name}, not a {profile.names[0]}.", "Leave --gpu out.")
    return gpu
