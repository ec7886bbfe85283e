"""The study's devices as its engine lists them, with NVML's meters where it has any."""

from collections.abc import Callable
from contextlib import closing

from tuner.core.errors import CannotRun
from tuner.core.records import Card, Device
from tuner.deployments import Deployment
from tuner.deployments.secrets import engine_variables
from tuner.describe.command import Command
from tuner.machine.gpu import Gpu
from tuner.machine.group import card_of, listed_gpus
from tuner.machine.launchers.base import Launcher
from tuner.machine.launchers.local import acts_as_flag
from tuner.machine.profiles import find_profile
from tuner.machine.select import ALL, attached_gpus, engine_names, select_gpu, select_listed
from tuner.setup import engines
from tuner.setup.devices import VISIBLE
from tuner.setup.settings import Settings

_BACKENDS = ("CUDA", "Vulkan", "ROCm", "SYCL", "MTL", "RPC")


def find_gpu(settings: Settings, deployment: Deployment, fetch: Callable[[Card], object] = bool) -> Gpu:
    """`fetch` brings an engine for such a card, where none is at hand."""
    wanted, names = settings.gpu, engine_names(settings.gpu)
    nvidia, absent = None, None
    try:
        nvidia = None if names else select_gpu(wanted)
    except CannotRun as error:
        if wanted and wanted.lower() != ALL:
            raise
        absent = error
    if nvidia and nvidia.card.is_cpu:
        return nvidia
    is_open = not nvidia or (wanted or "").lower() == ALL
    expected = _with_backends(names or (["CUDA"] if nvidia else ["Vulkan", "ROCm"]))
    card = nvidia.card if nvidia and not is_open else expected
    if not absent:
        fetch(card)
    try:
        listing = _listing(settings, deployment, card)
    except CannotRun:
        if names or "--rpc" in deployment.flags:
            raise
        listing = None  # an engine that does not start is reported when it is asked for its flags
    meters = [gpu for gpu in attached_gpus() if is_open or gpu.card.uuid in card.uuids]
    listed = listed_gpus(listing or "", meters)
    if names and listing is None:
        raise CannotRun(f"There is no engine with which to look for {wanted}.", "Give yours with --binary or --image.")
    if not listed and not names:
        if nvidia:
            return nvidia
        raise absent or CannotRun("No device was found.", "Use --gpu cpu.")
    if is_open:
        return select_listed(wanted, listed)
    assert nvidia is not None
    if list(listed) == [device.name for device in card.members]:
        return nvidia
    shown = [name for name, gpu in listed.items() if name.startswith(("CUDA", "RPC")) or gpu in meters]
    if shown:
        return select_listed(",".join(shown), listed, card.uuid)
    if wanted:
        raise CannotRun(
            f"The engine's devices cannot be matched with the {card.name}. It lists {', '.join(listed)}.",
            "Give one of those with --gpu, or a CUDA build with --binary or --image.",
        )
    return select_listed(None, listed)


def profiled_card(wanted: str | None) -> Card | None:
    """Of another machine, where each card that is named has a profile."""
    profiles = [find_profile(word) for word in (wanted or "").split(",")]
    devices = [Device(f"CUDA{place}", one.names[0], one.total_mib) for place, one in enumerate(profiles) if one]
    if len(devices) < len(profiles):
        return None
    return card_of(devices) if len(devices) > 1 else Card(devices[0].description, devices[0].total_mib)


def _with_backends(names: list[str]) -> Card:
    """Enough of a card to choose an engine, and to give a container what that backend needs."""
    backends = [one for one in _BACKENDS if any(name.lower().startswith(one.lower()) for name in names)]
    return Card("GPU", 0, devices=tuple(Device(f"{backend}0") for backend in backends or ["MTL"]))


def _listing(settings: Settings, deployment: Deployment, card: Card) -> str | None:
    launcher = engines.local_launcher(settings, deployment, card)[0]
    if launcher is None:
        return None
    with closing(launcher):
        return listing_of(launcher, deployment)


def listing_of(launcher: Launcher, deployment: Deployment) -> str:
    servers = Command.parse(deployment.argv).all_values("--rpc")
    env = engine_variables(deployment.env)
    env = {name: value for name, value in env.items() if not acts_as_flag(name) and name != VISIBLE}
    listing = launcher.run([*(word for server in servers for word in ("--rpc", server)), "--list-devices"], env)
    if silent := [server for server in ",".join(servers).split(",") if server and f": {server} (" not in listing]:
        raise CannotRun(
            f"The engine finds no RPC device at {silent[0]}.",
            "Start ggml-rpc-server there, and use a build with the RPC backend.",
        )
    return listing
