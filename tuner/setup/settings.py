"""What the user asks for: a study file or a preset, with the command line's options over it."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from tuner.core.documents import Document, load_document
from tuner.core.errors import BadInput, suggest
from tuner.core.paths import at_home, shipped
from tuner.core.slo import Slos
from tuner.core.text import inert
from tuner.core.units import Mib, Seconds, Tokens
from tuner.describe.workloads import BUILT_IN
from tuner.measure.server import HANG_S, HEADROOM_MIB
from tuner.setup.machine import Machine

MAX_USERS = 256  # the most slots that llama.cpp has
DEFAULT_FILE = Path("tuner.yaml")
PATH_KEYS = ("workload", "source", "model", "draft", "binary", "space", "engine", "replay")
# An option replaces every setting of the file that answers the same question.
ALTERNATIVES = (("command", "source"), ("binary", "image"), ("concurrency", "request_rate"))
# Of a list for one of these, the first is the baseline's, and the others are choices within the study.
OTHERS = {"model": "other_models", "draft": "other_drafts", "binary": "other_binaries", "image": "other_images"}

CommandText = Annotated[str, BeforeValidator(lambda it: shlex.join(map(str, it)) if isinstance(it, list) else it)]


def _typeable(name: str) -> str:
    """A name is shown without its control characters, and could then not be typed as shown."""
    if inert(name) != name or "\n" in name:
        raise ValueError("A name cannot hold control characters.")
    return name


class Preset(Document):
    """What lets a study be chosen for a card, and planned with nothing downloaded."""

    default_for: tuple[str, ...] = ()  # GPU profiles
    model_shape: str
    draft_shape: str | None = None


class Settings(Document):
    model_config = ConfigDict(populate_by_name=True)

    description: str = ""  # shown with a preset, and on the service's page
    demo: bool = False  # it then counts as the latest study only where you have none of your own
    gpu: str | None = None
    workload: str = "coding"
    concurrency: Annotated[int, Field(ge=1, le=MAX_USERS)] | None = None
    request_rate: Annotated[float, Field(gt=0, le=1_000_000, allow_inf_nan=False)] | None = None
    slo: Slos = ()

    command: CommandText | None = None
    source: str | None = Field(default=None, alias="from")
    select: str | None = None
    values: tuple[str, ...] = ()
    sets: tuple[str, ...] = Field(default=(), alias="set")
    model: str | None = None
    draft: str | None = None
    other_models: tuple[str, ...] = ()  # the further choices, where `model` is a list
    other_drafts: tuple[str, ...] = ()  # the further choices, where `draft` is a list
    directory: Path | None = None  # the server's working directory; by default the study file's folder

    engine: str | None = None
    binary: str | None = None
    image: str | None = None
    other_binaries: tuple[str, ...] = ()  # the further choices, where `binary` is a list
    other_images: tuple[str, ...] = ()  # the further choices, where `image` is a list
    launcher: Literal["process", "docker", "kubernetes"] | None = None
    namespace: str | None = None
    pause: str | None = None

    replay: str | None = None
    space: str = "default"
    sampler: str = "guided"
    budget: Seconds = 900
    trials: PositiveInt | None = None
    seed: NonNegativeInt = Field(default=0, lt=2**31)
    reply_tokens: Tokens | None = None
    session_tokens: Tokens | None = None

    min_context: Tokens | None = None
    vram_limit: Mib | None = None
    max_quality_loss: NonNegativeFloat | None = None
    headroom_mib: NonNegativeFloat = HEADROOM_MIB  # left free on the card
    hang_timeout: Seconds = HANG_S  # a server that sends no token for this long has hung; prefill gets ten times that

    name: Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_typeable)] | None = None
    storage: str | None = None
    preset: Preset | None = None  # a shipped study's model shapes, and the cards that it is the default for
    machine: InstanceOf[Machine] | None = None  # from Python alone; by default the one that this runs on

    @model_validator(mode="before")
    @classmethod
    def _first_and_others(cls, given: Any) -> Any:
        for key, others in OTHERS.items():
            if isinstance(given, dict) and isinstance(listed := given.get(key), list | tuple):
                given = given | {key: next(iter(listed), None)} | ({others: listed[1:]} if listed[1:] else {})
        return given

    def anchored(self, folder: Path) -> "Settings":
        """With relative paths taken from this folder, as a study file's are from its own."""
        written = {key: value for key in PATH_KEYS if (value := getattr(self, key))}
        changes: dict[str, Any] = {
            key: str(folder / it) for key, it in written.items() if _names_a_file(folder, key, it)
        }
        for key, others in OTHERS.items():
            if key in PATH_KEYS and (listed := getattr(self, others)):
                changes[others] = tuple(str(folder / it) if _names_a_file(folder, key, it) else it for it in listed)
        if self.values:
            changes["values"] = tuple(str(folder / at_home(file)) for file in self.values)
        return self.model_copy(update=changes | {"directory": folder / at_home(self.directory or "")})


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("studies").glob("*.yaml")) if path.stem != "gpus"}


def load_settings(
    study: str | None = None, options: Mapping[str, Any] | None = None, *, default_file: bool = True
) -> Settings:
    """`study` is a file or a preset; without it ./tuner.yaml is used where there is one."""
    if study is None and default_file and DEFAULT_FILE.is_file():
        study = str(DEFAULT_FILE)
    return with_options(_read(study).model_dump(exclude_unset=True) if study else {}, options or {})


def with_options(written: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    stored = dict(written)
    given = {key: value for key, value in options.items() if value not in (None, [], ())}
    for group in ALTERNATIVES:
        if given.keys() & set(group):
            stored = {key: value for key, value in stored.items() if key not in group}
    if given.keys() & {"command", "source", "model", "draft"}:
        stored.pop("preset", None)  # its shapes are those of other files
    if given.keys() & {"command", "source"}:
        stored.pop("model", None)  # it would take the place of the new command's
    if "command" in given:
        stored.pop("directory", None)
    if given.keys() & {"binary", "image"}:
        stored.pop("engine", None)
        if stored.get("launcher") != "kubernetes":
            stored.pop("launcher", None)
    for key, others in OTHERS.items():
        if key in given or (key in written and key not in stored):
            stored.pop(others, None)
    try:
        settings = Settings.model_validate(stored | given)
    except ValidationError as error:
        problem = error.errors()[0]
        option = "--" + str(problem["loc"][0]).replace("_", "-")
        raise BadInput(
            f"{option}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}.", "Correct that option."
        ) from error
    if settings.command and settings.source:
        raise BadInput("Both --command and --from are given.", "Keep one of them.")
    if settings.concurrency and settings.request_rate:
        raise BadInput("Both --concurrency and --request-rate are given.", "Keep one of them.")
    _refuse_a_command(settings.source or "", "--from takes a path or container:NAME")
    return settings


def default_preset(profile: str | None) -> str | None:
    settings = {name: load_document(path, Settings) for name, path in presets().items()}
    return next((name for name, one in settings.items() if one.preset and profile in one.preset.default_for), None)


def _read(study: str) -> Settings:
    path = at_home(study)
    _refuse_a_command(study, "STUDY is a YAML file or a preset")
    if path.suffix.lower() == ".gguf":
        raise BadInput(f"{study} is a model, and STUDY is a YAML file or a preset.", "Give it with --model.")
    if not os.path.isfile(path):  # noqa: PTH113  pathlib raises on an overlong name
        if study in presets():
            return load_document(presets()[study], Settings)
        if path.suffix not in (".yaml", ".yml"):
            raise BadInput(f"'{study}' is neither a study file nor a preset.", suggest(study, presets()))
    return load_document(path, Settings).anchored(path.absolute().parent)


def _refuse_a_command(text: str, expected: str) -> None:
    """It is not shown, since it may hold a key."""
    if re.search(r"llama-server\S*\s+--?\w", text):
        raise BadInput(f"{expected}, and this is a command.", "Give it with --command.")


def _names_a_file(folder: Path, key: str, written: str) -> bool:
    """A bare word such as `coding` is a built-in name, even beside a folder of that name."""
    path = folder / written
    takes_a_folder = "/" in written or key == "source" or (key == "workload" and written not in BUILT_IN)
    return path.is_file() or (path.is_dir() and takes_a_folder)
