"""The model, its drafter and its projector: from hub references to files."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.paths import at_home
from tuner.deployments import Deployment
from tuner.describe.command import Command
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.knobs import DRAFTER
from tuner.machine.hub import CACHE_VARIABLES, Hub, cache_folders
from tuner.setup.engines import Download
from tuner.setup.settings import Settings

HUB_FLAGS = frozenset({"--hf-repo", "--hf-file", "--spec-draft-hf"})
_HUB_REFERENCE = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")


@dataclass(frozen=True)
class ModelFile:
    """A path as the server sees it, or a hub reference."""

    text: str
    hub: Hub | None = None  # of a hub reference
    file: str | None = None

    @property
    def path(self) -> str | None:
        """None for a hub reference that is not cached."""
        if not self.hub:
            return self.text
        cached = self.hub.cached_file(self.text, self.file)
        return str(cached) if cached else None

    def download(self) -> Download:
        hub = self.hub
        assert hub is not None
        gigabytes = hub.download_size_mib(self.text, self.file) * 2**20 / 1e9
        return f"{self.text} from {hub.host} ({gigabytes:.1f} GB)", partial(hub.download, self.text, self.file)


def model_files(settings: Settings, deployment: Deployment) -> tuple[ModelFile, ModelFile | None]:
    """The model and the drafter. --model and --draft take the place of the command's."""
    command = Engine.guessed(deployment.argv).split(deployment.argv)
    hub = _hub(deployment, command)
    model = _option(settings.model, hub) or _flag(command, hub, "--model", "--hf-repo", command.value("--hf-file"))
    if model is None:
        raise BadInput(
            "The command names no model file." if command.flags else "There is nothing to tune yet.",
            'Give your command with --command "llama-server -m …", a deployment with --from, or a GGUF with --model.',
        )
    return model, _option(settings.draft, hub) or _flag(command, hub, DRAFTER, "--spec-draft-hf")


def with_files(command: Command, engine: Engine, model: ModelFile, drafter: ModelFile | None) -> Command:
    """The command with a file in place of each hub reference, so that no trial depends on the network."""
    asked = ",".join(command.all_values("--spec-type")).split(",")
    with_drafter = {one.type for dialect in dialects().values() for one in dialect.types.values() if one.drafter}
    speculates = command.last(DRAFTER, "--spec-draft-hf") or with_drafter.intersection(asked)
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


def _flag(command: Command, hub: Hub, path_flag: str, hub_flag: str, file: str | None = None) -> ModelFile | None:
    if reference := command.value(hub_flag):
        return ModelFile(reference, hub, file)
    return ModelFile(path) if (path := command.value(path_flag)) else None
