"""The other models, drafters and builds of a study. One that cannot be had costs that choice, and is told of."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import build_of
from tuner.core.records import CHOICES, Card, ConfigKey
from tuner.machine.hub import HubFile
from tuner.machine.launchers.base import Launcher
from tuner.setup import engines
from tuner.setup.assemble import assemble, model_shape
from tuner.setup.hub_choices import beside_default, is_whole_repository
from tuner.setup.in_effect import probed
from tuner.setup.inputs import Inputs
from tuner.setup.model_files import ModelFile, missing_files, model_files
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup

Build = tuple[Launcher, Inputs]

_SAYS_NOTHING = re.compile(r"bin|build|Release|llama-server(\.exe)?|\.*")  # as a part of a binary's path


@dataclass(frozen=True)
class Choice:
    knob: str
    name: str
    settings: dict[str, str | None] = field(compare=False)  # what it changes in the study's
    remote: HubFile | None = field(default=None, compare=False)  # of a drafter that they name by its future path


class OtherChoices:
    def __init__(self, inputs: Inputs, *, wanted: bool = True) -> None:
        self._inputs = inputs
        self._open = _choices(inputs.settings) if wanted else []
        self._notes: list[str] = []
        self._asked = not wanted
        if not wanted and _choices(inputs.settings):
            self._notes.append("Of the files and builds that the study lists, the first of each is measured.")

    def downloads(self, inputs: Inputs, card: Card, launcher: Launcher | None) -> list[engines.Download]:
        """The first time that it is asked, which may be before the engine is here. None raises when it fails."""
        if self._asked:
            return []
        self._asked = True
        self._add_from_hub(inputs, card, launcher)
        found: dict[str, Callable[[], object]] = {}
        deployment = self._inputs.deployment
        own = missing_files(self._inputs.settings, deployment) if self._open else []
        for choice in list(self._open):
            with self._or_left_out(choice):
                settings = _with(self._inputs.settings, choice)
                wanted = missing_files(settings, deployment)
                if (file := choice.remote) and not file.is_cached:
                    wanted = [ModelFile(f"{file.repo}/{file.name}", remote=file).download()]
                if choice.knob == "build":
                    other, wanted = engines.local_launcher(settings, deployment, card)
                    if other:
                        other.close()
                found |= {what: partial(self._fetch, choice, it) for what, it in wanted if what not in dict(own)}
        return list(found.items())

    def planned(self, card: Card, launcher: Launcher | None) -> list[str]:
        deployment = self._inputs.deployment
        for choice in [one for one in self._open if one.knob != "build"]:
            with self._or_left_out(choice):
                model, drafter = model_files(_with(self._inputs.settings, choice), deployment, on_hub=True)
                model_shape(drafter if drafter and choice.knob == "drafter" else model, launcher, deployment, None)
        self._add_from_hub(self._inputs, card, launcher)
        names = ", ".join(f"the {one.knob} {one.name}" for one in self._open)
        return [f"This plan is the baseline's. The study also tries {names}."] * bool(names) + self._notes

    def joined(
        self, own: Setup, inputs: Inputs, launcher: Launcher, stack: ExitStack
    ) -> tuple[Setup, dict[str, Build]]:
        """The setup with one for every other combination in it, and the other builds by their digest."""
        builds: dict[Choice | None, Build] = {None: (launcher, inputs)}
        by_digest: dict[str, Build] = {}
        for choice in [one for one in self._open if one.knob == "build"]:
            with self._or_left_out(choice):
                builds[choice] = _build(choice, inputs, own.card, launcher, stack)
                if (digest := build_of(builds[choice][0].identity())) in (own.baseline.build, *by_digest):
                    raise BadInput("It is the same build or image as an earlier one.", "Give each once.")
                by_digest[digest] = builds[choice]
        setups: dict[ConfigKey, Setup] = {(): own}
        for picks in itertools.product(*([None, *(it for it in self._open if it.knob == knob)] for knob in CHOICES)):
            chosen = [one for one in picks if one]
            key = tuple((one.knob, one.name) for one in chosen)
            if key and all(fewer in setups for fewer in itertools.combinations(key, len(key) - 1)):
                with self._or_left_out(*chosen):
                    setup = _assembled(own, chosen, *builds[picks[-1]])
                    if any(_files(setup) == _files(other) for other in setups.values()):
                        raise BadInput("It is the same file as an earlier one.", "Give each file once.")
                    setups[key] = setup
        del setups[()]
        return replace(own.with_others(setups), notes=(*own.notes, *self._notes)), by_digest

    def _add_from_hub(self, inputs: Inputs, card: Card, launcher: Launcher | None) -> None:
        if not is_whole_repository(inputs.settings, inputs.deployment):
            return
        knows_engine = inputs.engine.probed and not any(one.knob == "build" for one in self._open)
        try:
            found = beside_default(assemble(inputs, card, launcher, on_hub=True), knows_engine=knows_engine)
        except (BadInput, CannotRun) as error:
            self._notes.append(f"Left out, the repository's other files: {error.cause}")
            return
        self._open += [Choice("model", one.quant, {"model": f"{one.repo}:{one.quant}"}) for one in found.models]
        self._open += [
            Choice("drafter", _short_name(one.name), {"draft": str(one.path)}, one) for one in found.drafters
        ]
        self._notes += found.notes

    def _fetch(self, choice: Choice, fetch: Callable[[], object]) -> None:
        with self._or_left_out(choice):
            fetch()

    @contextmanager
    def _or_left_out(self, *chosen: Choice) -> Iterator[None]:
        try:
            yield
        except (BadInput, CannotRun) as error:
            named = " with ".join(f"the {one.knob} {one.name}" for one in chosen)
            self._notes.append(f"Left out, {named}: {error.cause} {error.remedy}".strip())
            self._open = [one for one in self._open if (one,) != chosen]


def _choices(settings: Settings) -> list[Choice]:
    images, binaries = settings.other_images, settings.other_binaries
    if images and binaries and len(images) != len(binaries):
        raise BadInput(
            "--image and --binary are both repeated, but not equally often.",
            "Give one --binary, or one for each image.",
        )
    builds = itertools.zip_longest(images, binaries)
    offered: dict[str, dict[str, dict[str, str | None]]] = {
        "model": {text: {"model": text} for text in settings.other_models if text != settings.model},
        "drafter": {text: {"draft": text} for text in settings.other_drafts if text != settings.draft},
        "build": {
            image or binary: {"image": image or settings.image, "binary": binary or settings.binary, "engine": None}
            for image, binary in builds
        },
    }
    found = []
    for knob, changes in offered.items():
        names = [_short_name(text) for text in changes]
        for name, (text, change) in zip(names, changes.items(), strict=True):
            found.append(Choice(knob, name if names.count(name) == 1 else text.replace(":", " "), change))
    return found


def _short_name(text: str) -> str:
    """A file's name, a quantization, an image's tag, or the folder that tells a binary apart."""
    parts = [part for part in re.split(r"[/\\:]", text) if not _SAYS_NOTHING.fullmatch(part)]
    return parts[-1].removesuffix(".gguf") if parts else text


def _with(settings: Settings, *chosen: Choice) -> Settings:
    changes = {key: value for one in chosen for key, value in one.settings.items()}
    return settings.model_copy(update={**changes, "preset": None})


def _files(setup: Setup) -> tuple[str | None, ...]:
    return setup.baseline.command.value("--model"), setup.baseline.drafter, setup.baseline.build


def _build(choice: Choice, inputs: Inputs, card: Card, own: Launcher, stack: ExitStack) -> Build:
    """The user's command stays what it is on their own build, whatever variables and files this one would read."""
    settings, deployment = _with(inputs.settings, choice), inputs.deployment.with_config(inputs.deployment.argv)
    if inputs.in_cluster:
        from tuner.setup.in_cluster import another_build  # slow to import

        launcher: Launcher | None = another_build(own, settings, deployment)
    else:
        launcher, _ = engines.local_launcher(settings, deployment, card)
    if launcher is None:
        raise CannotRun("It was not downloaded.", "Add --yes to agree.")
    stack.enter_context(closing(launcher))
    return launcher, probed(replace(inputs, settings=settings, deployment=deployment, dialect=None), launcher, card)


def _assembled(own: Setup, chosen: list[Choice], launcher: Launcher, inputs: Inputs) -> Setup:
    """From the user's command, or from the same without speculation where these files or this build cannot run it."""
    inputs = replace(inputs, settings=_with(inputs.settings, *chosen))
    files = () if inputs.in_cluster else model_files(inputs.settings, inputs.deployment)
    if any(it and not it.path for it in files) or any(it.remote and not it.remote.is_cached for it in chosen):
        raise CannotRun("It was not downloaded.", "Add --yes to agree.")
    try:
        return assemble(inputs, own.card, launcher)
    except BadInput:
        if own.baseline.config.knobs["speculation"] == "none":
            raise
        plain = inputs.deployment.with_config(own.baseline.render({"speculation": "none"}).argv)
        drafter = inputs.settings.draft or own.baseline.drafter
        settings = inputs.settings.model_copy(update={"draft": drafter})
        return assemble(replace(inputs, settings=settings, deployment=plain), own.card, launcher)
