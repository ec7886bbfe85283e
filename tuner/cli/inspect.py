"""`tuner inspect`: the flags in effect in a deployment, and where each comes from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Json, Select, Sets, Values
from tuner.cli.output import print_json, say
from tuner.core.text import inert

DeploymentPath = Annotated[
    str,
    typer.Argument(
        metavar="PATH",
        help="A chart, manifest, Compose file, Dockerfile, llama-swap config, preset, unit, script or container:NAME.",
    ),
]
WIDEST_ALIGNED = 60  # a longer flag, such as a chat template, does not push every origin to the right


def inspect(
    path: DeploymentPath, select: Select = None, values: Values = None, sets: Sets = None, as_json: Json = False
) -> None:
    """Show a deployment's server flags, and where each comes from."""
    from tuner.deployments.editor import origins
    from tuner.deployments.files import shown_path
    from tuner.deployments.secrets import masked, masked_value, shown_variables
    from tuner.deployments.source import Source

    source = Source(path, select=select, values=[Path(file) for file in values or ()], sets=sets or ())
    server = source.server
    flags = {
        name: masked_value(name, value) if isinstance(value, str) else value for name, value in server.flags.items()
    }
    env = shown_variables(server.env)
    places = {name: f"{shown_path(edit.path)}:{edit.line}" for name, edit in origins(source).items()}
    notes = [
        *server.notes,
        *server.undecided,
        *(f"The files give no value for {reference}." for reference in server.unresolved),
    ]
    if as_json:
        print_json(
            {"image": server.image, "flags": flags, "name": server.name, "env": env, "origins": places, "notes": notes}
        )
        return
    facts = [("Server", server.name), ("Image", server.image), ("Program", masked(shlex.join(server.program), server))]
    facts += [("Mount", f"{host} at {inside}") for inside, host in server.mounts.items()]
    facts += [("Variable", f"{name}={value}") for name, value in env.items()]
    print(inert("\n".join(f"{label:<9}{value}" for label, value in facts if value)), end="\n\n")
    shown = {name: shlex.join([name, value]) if isinstance(value, str) else name for name, value in flags.items()}
    width = max((len(text) for text in shown.values() if len(text) <= WIDEST_ALIGNED), default=0)
    for name, text in shown.items():
        print(inert(f"{text:<{width}}  {places.get(name, '')}".rstrip()))
    for note in notes:
        say(note)
