"""The launcher and the devices of a study whose trials are pods."""

from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card
from tuner.deployments import Deployment
from tuner.deployments.chart import PLACEHOLDER
from tuner.deployments.kubernetes import pod_spec
from tuner.machine.gpu import Gpu
from tuner.machine.group import listed_gpus
from tuner.machine.kubernetes import KubernetesLauncher
from tuner.machine.kubernetes.pod_gpu import NoCard
from tuner.machine.launchers.base import Launcher
from tuner.machine.profiles import find_profile, profile_of
from tuner.machine.select import ALL, engine_names, select_listed
from tuner.setup.devices import CPU
from tuner.setup.listed_devices import listing_of
from tuner.setup.model_files import model_files
from tuner.setup.settings import Settings


def pod_launcher(settings: Settings, deployment: Deployment) -> KubernetesLauncher:
    """Refuses a study that could not start, before the user's server is paused for it."""
    if not deployment.workload:
        raise BadInput("The Kubernetes launcher copies your pod spec.", "Give your chart or manifest with --from.")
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
        program=_program(settings, deployment),
        image=settings.image,
        namespace=settings.namespace,
    )


def another_build(pods: Launcher, settings: Settings, deployment: Deployment) -> Launcher:
    assert isinstance(pods, KubernetesLauncher)
    return pods.of_build(settings.image, _program(settings, deployment))


def _program(settings: Settings, deployment: Deployment) -> tuple[str, ...]:
    return (settings.binary,) if settings.binary else deployment.program


def pod_gpu(pods: KubernetesLauncher, wanted: str | None, deployment: Deployment) -> Gpu:
    """All that the workload is given, unless `wanted` names some as the engine does."""
    if (wanted or "").lower() == CPU:
        return pods.gpus(cpu=True)[0]
    names, meters, absent = engine_names(wanted), [], None
    try:
        meters = pods.gpus()
    except NoCard as error:
        absent = error
    if len(meters) == 1 and not names and "--rpc" not in deployment.flags:
        gpu = meters[0]
    elif (listed := listed_gpus(listing_of(pods, deployment), meters)) or names:
        gpu = select_listed(wanted or (ALL if meters else None), listed)
    else:
        raise absent or CannotRun("The pod has GPUs, and its engine lists none.", "Give a CUDA build with --image.")
    if wanted and not names and wanted.lower() != ALL:
        _refuse_others(wanted.split(","), gpu.card)
    return gpu


def _refuse_others(words: list[str], card: Card) -> None:
    """The cluster chooses the cards, so --gpu can only say which are expected."""
    given = [profile_of(Card(one.description, one.total_mib)) for one in card.members]
    profiles = [find_profile(word) for word in words]
    is_a_kind = len(words) == 1 and profiles[0]
    if any(one and one not in given for one in profiles) or not (is_a_kind or len(words) == len(given)):
        found = ", ".join(f"{one.name} ({one.description})" for one in card.members)
        raise CannotRun(
            f"The cluster gives {found}, and --gpu asks for {','.join(words)}.",
            f"Leave --gpu out, or choose by those names, as in --gpu {card.members[0].name}.",
        )
