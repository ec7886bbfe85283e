"""The model, its drafter and its projector: from hub references to files."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.core.errors import BadInput, CannotRun
from tuner.core.paths import at_home
from tuner.deployments import Deployment
from tuner.describe.command import Command
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.knobs import DRAFTER
from tuner.describe.surroundings import surroundings
from tuner.machine.hub import CACHE_VARIABLES, Hub, HubFile, cache_folders
from tuner.machine.hub_names import MODEL
from tuner.setup.engines import Download
from tuner.setup.settings import Settings

DRAFTER_REPO = "--spec-draft-hf"
HUB_FLAGS = frozenset({"--hf-repo", "--hf-file", DRAFTER_REPO})
_HUB_REFERENCE = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")


@dataclass(frozen=True)
class ModelFile:
    """A path as the server sees it, or a hub reference."""

    text: str
    hub: Hub | None = None  # of a hub reference
    file: str | None = None
    kinds: tuple[str, ...] = (MODEL,)  # of the repository's files, the first that it has
    remote: HubFile | None = None  # once a reference that is not cached has been looked up

    @property
    def path(self) -> str | None:
        """Where it is or will be. None for a hub reference that is neither cached nor looked up."""
        if not self.hub:
            return self.text
        path = self.remote.path if self.remote else self.hub.cached_file(self.text, self.file, self.kinds)
        return str(path) if path else None

    def looked_up(self) -> "ModelFile":
        if self.path or not self.hub:
            return self
        return replace(self, remote=self.hub.find(self.text, self.file, self.kinds))

    def download(self) -> Download:
        remote = self.looked_up().remote
        assert remote is not None
        what = self.text if MODEL in self.kinds else f"the drafter of {self.text}"
        return f"{what} from {remote.hub.host} ({remote.size_bytes / 1e9:.1f} GB)", remote.download


def model_files(
    settings: Settings, deployment: Deployment, *, on_hub: bool = False
) -> tuple[ModelFile, ModelFile | None]:
    """The model and the drafter. --model and --draft take the place of the command's.

    `on_hub` looks up those that are not on this machine.
    """
    model, drafter, sidecar = _named(settings, deployment)
    if on_hub:
        model, drafter = model.looked_up(), drafter and drafter.looked_up()
        if sidecar and not drafter and "--offline" not in deployment.flags:
            with suppress(BadInput, CannotRun):  # the server, too, goes on without one: an MTP head may be in the model
                sidecar = sidecar.looked_up()
    return model, drafter or (sidecar if sidecar and sidecar.path else None)


def missing_files(settings: Settings, deployment: Deployment) -> list[Download]:
    return [file.download() for file in model_files(settings, deployment, on_hub=True) if file and file.remote]


def _named(settings: Settings, deployment: Deployment) -> tuple[ModelFile, ModelFile | None, ModelFile | None]:
    """The model, the drafter, and the one that the model's repository may hold, as in llama.cpp's common/arg.cpp."""
    command = Engine.guessed(deployment.argv).split(deployment.argv)
    hub = _hub(deployment, command)
    model = _option(settings.model, hub) or _flag(command, hub, "--model", "--hf-repo", "--hf-file")
    if model is None:
        raise BadInput(
            "The command names no model file." if command.flags else "There is nothing to tune yet.",
            'Give your command with --command "llama-server -m …", a deployment with --from, or a GGUF with --model.',
        )
    asked, sidecars = _asked_types(command), surroundings().sidecars
    kinds = tuple(kind for kind, types in sidecars.items() if asked.intersection(types))
    drafter = _option(settings.draft, hub) or _flag(command, hub, DRAFTER, DRAFTER_REPO, DRAFTER)
    if drafter and drafter.hub and not drafter.file:
        first = kinds if asked or settings.draft else tuple(sidecars)
        drafter = replace(drafter, kinds=(*first, MODEL, *sidecars))  # the forks take a sidecar for a model
    return model, drafter, replace(model, kinds=kinds) if model.hub and kinds else None


def _asked_types(command: Command) -> set[str]:
    """Empty only where the server would choose a type itself."""
    asked = {name for listed in command.all_values("--spec-type") for name in listed.split(",")}
    return asked | ({"ngram-mod"} if command.last("--spec-default") else set())


def with_files(command: Command, engine: Engine, model: ModelFile, drafter: ModelFile | None) -> Command:
    """The command with a file in place of each hub reference, so that no trial depends on the network."""
    asked, sidecars = _asked_types(command), surroundings().sidecars
    with_drafter = {one.type for dialect in dialects().values() for one in dialect.types.values() if one.drafter}
    name = Path(drafter.path or "").name if drafter and drafter.hub and drafter.kinds != (MODEL,) else ""
    own_types = next((types for kind, types in sidecars.items() if kind in name), ())
    speculates = command.last(DRAFTER, DRAFTER_REPO) or asked.intersection((*with_drafter, *own_types))
    offered = engine.choices("--spec-type") if engine.probed else own_types
    if own_types and own_types[0] in offered and not asked and command.last(DRAFTER_REPO):
        command = command.with_flag(engine.flag("--spec-type", own_types[0]))
    command = command.without(HUB_FLAGS).with_flag(engine.flag("--model", model.path or model.text))
    if drafter and speculates:
        command = command.with_flag(engine.flag(DRAFTER, drafter.path or drafter.text))
    if model.hub and not command.last("--mmproj", "--no-mmproj"):
        projector = model.hub.cached_projector(model.text, model.file)
        command = command.with_flag(engine.flag("--mmproj", projector)) if projector else command
    return command


def _hub(deployment: Deployment, command: Command) -> Hub:
    """With the token, the mirror and the caches that the server itself would use."""
    env = dict(deployment.env)
    token = command.value("--hf-token")
    if token and not any(word in token for word in deployment.unresolved):
        env["HF_TOKEN"] = token
    if not deployment.image:
        here = deployment.cwd or Path()
        return Hub(env | {name: str(here / at_home(env[name])) for name in CACHE_VARIABLES if env.get(name)})
    from tuner.machine.launchers.docker_files import on_host  # slow to import

    home = env.get("HOME", "/root")
    inside = (re.sub("^~", lambda _: home, folder) for folder in (*cache_folders(env), "~/.cache/llama.cpp"))
    mounted = tuple(filter(None, (on_host(folder, deployment.mounts) for folder in inside)))
    return Hub({name: value for name, value in env.items() if name not in CACHE_VARIABLES}, mounted)


def _option(text: str | None, hub: Hub) -> ModelFile | None:
    if not text:
        return None
    path = at_home(text)
    if path.exists():
        return ModelFile(str(path.absolute()))
    return ModelFile(text, hub if _HUB_REFERENCE.fullmatch(text) and not text.lower().endswith(".gguf") else None)


def _flag(command: Command, hub: Hub, path_flag: str, hub_flag: str, file_flag: str) -> ModelFile | None:
    if reference := command.value(hub_flag):
        return ModelFile(reference, hub, command.value(file_flag))
    return ModelFile(path) if (path := command.value(path_flag)) else None
