"""What a study changes in a deployment, and whether that deployment is the one that it measured."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from tuner.core.errors import BadInput
from tuner.deliver.apply import Target, differences, merged
from tuner.deployments.deployment import ADDS_UP, Deployment, Flags, differing, in_effect
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.engine import Engine
from tuner.describe.flag_values import default_value, restated
from tuner.describe.flags import FALSE_WORDS, TRUE_WORDS
from tuner.describe.knobs import DRAFTER
from tuner.describe.translate import translate
from tuner.store.run import RunInfo

MODEL, PROJECTOR = "--model", "--mmproj"
# The flags that name a file's place on the network, under the flag that names it on disk.
_REMOTE = {
    MODEL: ("--hf-repo", "--hf-file", "--model-url"),
    DRAFTER: ("--spec-draft-hf",),
    PROJECTOR: ("--mmproj-url",),
}
_DEFAULT_QUANT = "Q4_K_M"  # what the server fetches for a hub reference that names none
_ON_OR_OFF = dict.fromkeys(TRUE_WORDS, "on") | dict.fromkeys(FALSE_WORDS, "off")


def with_study(server: Deployment, row: Sequence[str], info: RunInfo, engine: Engine, *, force: bool = False) -> Target:
    """Set the flags in which a row differs from the study's baseline, or with `force` all that bear on its speed."""
    own = _translated(server.argv, engine)
    baseline, chosen = (translate(engine.split(argv), engine) for argv in (info.baseline_argv, row))
    was, now = in_effect(baseline.flags), in_effect(chosen.flags)
    defaults = {name: value for name, value in info.defaults.items() if value == default_value(engine, name)}
    changed = set(differing(was, now)) - restated(was, now, defaults)
    if force:
        return _forced(server, chosen, changed, info, engine)
    if not (unlike_baseline := _mismatch(own, baseline, chosen, (), info, engine)):
        _refuse_inherited(_comparable(baseline, engine, None).keys() & was.keys() - now.keys(), own, baseline, chosen)
        return _with_values(server, chosen, changed, engine)
    if not _mismatch(own, chosen, chosen, changed, info, engine):
        return _with_values(server, chosen, (), engine)
    raise BadInput(
        "\n  ".join([f"{server.name} is not the server that the study measured (measured -> here):", *unlike_baseline]),
        "\nName its own study, or tune it with 'tuner optimize --from'. --force writes the whole config all the same.",
    )


def _translated(argv: Sequence[str], engine: Engine) -> Command:
    """Flags that have no counterpart stay, and show up as differences."""
    with suppress(BadInput):
        return translate(engine.split(argv), engine)
    return engine.split(argv)


def _refuse_inherited(removed: Collection[str], own: Command, baseline: Command, chosen: Command) -> None:
    """Leaving a flag out does not take it away if the server gets it from elsewhere. Nor does a value that adds up."""
    names = [name for name in removed if not own.last(name, *_REMOTE.get(name, ()))]
    for name in ADDS_UP - {*names} if not own.last(*_REMOTE[DRAFTER]) else ():  # a fetched drafter brings its type
        then, here, now = ({*",".join(one.all_values(name)).split(",")} for one in (baseline, own, chosen))
        names += [f"{name} {value}" for value in then - here - now - {"", "none"}]
    if names:
        raise BadInput(
            f"The config does without {', '.join(sorted(names))}, which the server gets from outside this deployment.",
            "Remove that from its config.ini or its image, and then add --force.",
        )


def _forced(server: Deployment, chosen: Command, changed: set[str], info: RunInfo, engine: Engine) -> Target:
    """The deployment keeps its files, and what shapes its replies."""
    own, facts = engine.split(server.argv), server_facts()
    kept = {*facts.files, *facts.shapes_replies, *(name for names in _REMOTE.values() for name in names)}
    names = {flag.name for flag in (*own.flags, *chosen.flags)} - kept - _ignored(info, speculates=True)
    if not (chosen.last(DRAFTER) and own.last(DRAFTER, *_REMOTE[DRAFTER])):
        names.add(DRAFTER)
    target = _with_values(server, chosen, names | changed, engine)
    if left := _mismatch(target.command, chosen, chosen, names | changed, info, engine):
        return Target(target.command, (*target.notes, f"These stay as they are (measured -> here): {'; '.join(left)}."))
    return target


def _with_values(server: Deployment, chosen: Command, names: Collection[str], engine: Engine) -> Target:
    own, respelled, notes = engine.split(server.argv), _translated(server.argv, engine), []
    is_refused = any(not engine.spelling(flag.name) and not respelled.last(flag.name) for flag in own.flags)
    if is_refused or any(respelled.last(name) and not own.last(name) for name in names):
        own = respelled  # an old spelling would stop this engine, or stay beside the new one
    stale = {*names, *(remote for name in names for remote in _REMOTE.get(name, ()))}
    taken = []
    for flag in (flag for flag in chosen.flags if flag.name in names):
        if flag.name in server_facts().files:
            path = _path_for(server, flag.values[0], chosen.value(MODEL), own.value(MODEL))
            notes.append(f"The config needs {_file_name(path)}. The server will look for it at {path}.")
            taken.append(engine.flag(flag.name, path))
        else:
            taken.append(flag)
    return Target(merged(own.without(stale - {flag.name for flag in taken}), Command(tuple(taken))), tuple(notes))


def _mismatch(
    own: Command, measured: Command, chosen: Command, changed: Collection[str], info: RunInfo, engine: Engine
) -> list[str]:
    """The differences that bear on speed or memory.

    A baseline also holds what the server takes from elsewhere, such as config.ini. So a flag that the row has not
    `changed` may as well be as the user wrote it at the time.
    """
    is_other_model = own.last(MODEL) and _file_name(own.value(MODEL) or "") != _file_name(measured.value(MODEL) or "")
    layers = info.shapes.target.layers if info.shapes and not is_other_model else None
    written = measured if info.written_argv is None else _translated(info.written_argv, engine)
    here, there, then = (_comparable(command, engine, layers) for command in (own, measured, written))
    for name in (MODEL, DRAFTER):
        if (path := measured.value(name)) and _fetches(own, name, path):
            here[name] = there[name]
            if name == MODEL and PROJECTOR in there and not own.last("--no-mmproj"):
                here.setdefault(PROJECTOR, there[PROJECTOR])  # the server fetches it with the model
    ignored = _ignored(info, speculates=bool(chosen.last(DRAFTER) or chosen.value("--spec-type") not in (None, "none")))
    ignored |= {name for name in here.keys() | there.keys() if here.get(name) == then.get(name)} - {MODEL, *changed}
    return list(differences(*({k: v for k, v in flags.items() if k not in ignored} for flags in (there, here))))


def _ignored(info: RunInfo, *, speculates: bool) -> set[str]:
    """How often a draft is accepted depends on the text, so under speculation what shapes the text counts."""
    facts = server_facts()
    names = {*facts.launch_only, *facts.secret, *facts.muted, *facts.droppable, *facts.costless, *info.left_out}
    return names if speculates else names | facts.shapes_replies


def _comparable(command: Command, engine: Engine, layers: int | None) -> Flags:
    """One spelling for each setting: no defaults, a file by its name, a hub reference in its file's place."""
    found: Flags = {}
    for name, value in in_effect(command.flags).items():
        words = name if value is True else f"{name} {value}"
        if same := next((group[0] for group in server_facts().equivalents if words in group), None):
            name, value = same.partition(" ")[0], same.partition(" ")[2] or True
        value = _plain_value(name, value, layers)
        if value != _plain_value(name, engine.default(name) or "", layers):
            found[name] = value
    for name, remotes in _REMOTE.items():
        if places := [str(found.pop(remote)) for remote in remotes if remote in found]:
            found[name] = " ".join(places)
    return found


def _plain_value(name: str, value: str | bool, layers: int | None) -> str | bool:
    if name == "--flash-attn":
        return "on" if value is True else _ON_OR_OFF.get(str(value), value)
    if not isinstance(value, str) or name in ("--hf-repo", "--spec-draft-hf"):
        return value
    if name in server_facts().files or name.endswith("-url"):
        return ",".join(_file_name(path.partition("?")[0]) for path in value.split(","))
    if name == "--spec-type":
        return ",".join(sorted(set(value.split(",")) - {"none"}))
    if name == "--n-gpu-layers" and layers and value.isdecimal() and int(value) > layers:
        return "all"
    return value.rstrip("0").rstrip(".") or "0" if re.fullmatch(r"-?\d+\.\d+", value) else value


def _fetches(command: Command, name: str, path: str) -> bool:
    """Whether the command's hub reference stands for this file. Its cache may be on another machine."""
    if not (reference := command.value(_REMOTE[name][0])):
        return False
    (repo, _, quant), file = reference.lower().partition(":"), _file_name(path).lower()
    if name == MODEL and (named := command.value("--hf-file")):
        return file.endswith(_file_name(named).lower())
    is_cached = any(repo.replace("/", joint) in path.lower() for joint in ("--", "_"))
    has_quant = re.search(rf"[-._]{re.escape(quant or _DEFAULT_QUANT)}[-.]", file, re.I)
    is_copy = file.startswith(repo.partition("/")[2].removesuffix("-gguf"))
    return bool(has_quant and (is_cached or is_copy)) or (is_cached and not quant)


def _path_for(server: Deployment, file: str, measured_model: str | None, own_model: str | None) -> str:
    """The measured file as the deployment's server sees it, or else a file of that name beside its model."""
    for inside, host in server.mounts.items():
        if Path(file).is_relative_to(host):
            return str(PurePosixPath(inside, *Path(file).relative_to(host).parts))
    if not own_model or (own_model == measured_model and (not server.image or not Path(file).exists())):
        return file
    return own_model.removesuffix(_file_name(own_model)) + _file_name(file)


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name  # which takes both kinds of slash
