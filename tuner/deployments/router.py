"""The router's presets: an INI file with one section for each model."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from tuner.deployments.deployment import Deployment
from tuner.deployments.files import is_file
from tuner.deployments.ini import SHARED, UNNAMED, Section, option_of, preset_flag, read_sections
from tuner.describe.command import Command
from tuner.describe.flags import Flag, known_flags
from tuner.describe.surroundings import surroundings

_MODEL_FLAGS = ("--model", "--hf-repo", "--model-url", "--docker-repo")
_SHORT_FLAG_LETTERS = 4


def read_presets(text: str, source: object, router: Deployment) -> list[Deployment]:
    """The router's own command line beats a model's section, which beats `[*]`, which beats the router's variables."""
    sections = read_sections(text, source)
    del sections[UNNAMED]
    shared = sections.pop(SHARED, {})
    flags = known_flags().split(router.argv)
    inherited = [(variable, flag) for variable, flag in zip(router.folded, flags, strict=False) if _is_passed_on(flag)]
    passed_on = list(filter(_is_passed_on, flags[len(router.folded) :]))
    servers = []
    for name, section in (sections or {SHARED: {}}).items():
        own = Command(tuple(filter(None, (_flags(shared) | _flags(section)).values())))
        named = [] if own.last(*_MODEL_FLAGS) else _model_named(name, router)
        settings = shared | section
        servers.append(
            replace(
                router,
                name=name,
                argv=Command((*(flag for _, flag in inherited), *named, *own.flags, *passed_on)).argv,
                folded=tuple(variable for variable, _ in inherited),
                env={**router.env, **{key: value for key, value in settings.items() if _is_new_variable(key)}},
                notes=(*router.notes, *_quote_notes(settings)),
            )
        )
    return servers


def _is_passed_on(flag: Flag) -> bool:
    return not re.fullmatch(surroundings().router_flags, flag.name)


def _is_new_variable(key: str) -> bool:
    return key.startswith("LLAMA_ARG_") and not option_of(key, known_flags())


def _flags(section: Section) -> dict[str, Flag | None]:
    """By setting, under any of its spellings. A key that no table has is kept, for the engine to take or refuse."""
    flags = {}
    for key, value in section.items():
        if option := option_of(key, known_flags()):
            flags[min(option.name, option.opposite or option.name)] = preset_flag(key, value, option, known_flags())
        elif not _is_new_variable(key):
            hyphens = "-" if key.isalpha() and len(key) <= _SHORT_FLAG_LETTERS else "--"
            name = f"--no-{key}" if value == "false" else hyphens + key
            flags[key] = Flag(name, name, () if value in ("true", "false") else (value,))
    return flags


def _model_named(name: str, router: Deployment) -> list[Flag]:
    """A section that sets no model is the one of its name in --models-dir, or else in the cache."""
    if re.fullmatch(r"[\w.-]+/[\w.-]+:[\w.-]+", name):
        return [Flag("--hf-repo", "--hf-repo", (name,))]
    folder = router.flags.get("--models-dir")
    if not isinstance(folder, str) or name == SHARED:
        return []
    place = PurePosixPath(folder, name)
    files = sorted(file.name for path in router.places_of(str(place)) for file in path.glob("*.gguf") if is_file(file))
    found = {_flag_for(file): str(place / file) for file in reversed(files)} or {"--model": f"{place}.gguf"}
    return [Flag(flag, flag, (path,)) for flag, path in sorted(found.items())]


def _flag_for(file: str) -> str:
    if "mmproj" in file:
        return "--mmproj"
    return "--spec-draft-model" if file.startswith(tuple(surroundings().sidecars)) else "--model"


def _quote_notes(settings: Section) -> list[str]:
    quoted = [key for key, value in settings.items() if re.fullmatch(r"""(["']).*\1""", value)]
    if not quoted:
        return []
    return [f"The router takes quotes literally, as part of the value. Remove them from: {', '.join(quoted)}."]
