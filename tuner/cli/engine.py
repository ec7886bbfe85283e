"""tuner engine install, probe and list"""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import print_json, say

app = typer.Typer(help="Install, probe and list engines.", no_args_is_help=True)


@app.command()
def install(
    build: Annotated[str | None, typer.Argument(help="A build number or a version. By default the newest.")] = None,
    cuda: Annotated[bool | None, typer.Option("--cuda/--cpu", help="By default CUDA where there is a GPU.")] = None,
) -> None:
    """Fetch a llama.cpp build from conda-forge, and print its path."""
    from tuner.machine.install import install_engine
    from tuner.machine.select import attached_gpus

    cuda = bool(attached_gpus()) if cuda is None else cuda
    say(f"Installing llama.cpp for {'CUDA' if cuda else 'the CPU'}.")
    print(install_engine(build, cuda))


@app.command()
def probe(
    path: Annotated[str | None, typer.Argument(help="The same as --binary.", metavar="BINARY")] = None,
    binary: options.Binary = None,
    image: options.Image = None,
    engine: options.Engine = None,
    as_json: options.Json = False,
) -> None:
    """Show a server's dialect, kinds of speculation and cache types."""
    from tuner.deliver.report.terminal import print_lines, print_table
    from tuner.setup.engines import probe_named
    from tuner.setup.settings import Settings

    named = Settings(binary=options.only("binary", binary) or path, image=options.only("image", image), engine=engine)
    identity, found = probe_named(named)
    speculation = {
        name: {knob: found.spelling(flag) for knob, flag in one.knobs.items()}
        for name, one in found.speculation.items()
    }
    dialect = found.dialect
    if as_json:
        facts = {"engine": identity, "dialect": dialect.name, "chains": dialect.chains}
        return print_json(facts | {"speculation": speculation, "kv_types": found.kv_types})
    print_lines(identity, f"Dialect: {dialect.name}. {dialect.title}.", f"Cache types: {', '.join(found.kv_types)}")
    print_lines(f"Chains of speculation: {'yes' if dialect.chains else 'no'}", "")
    rows = (
        (name, ", ".join(f"{knob} ({flag})" for knob, flag in knobs.items())) for name, knobs in speculation.items()
    )
    return print_table(("Speculation", "Knobs"), rows)


@app.command("list")
def list_engines(as_json: options.Json = False) -> None:
    """List the known dialects and the installed builds."""
    from tuner.deliver.report.terminal import print_lines, print_table
    from tuner.describe.dialect import dialects
    from tuner.machine.install import installed_engines

    installed = [{"build": one.build, "cuda": one.cuda, "binary": str(one.binary)} for one in installed_engines()]
    known = sorted(dialects().items())
    if as_json:
        return print_json({"dialects": {name: one.title for name, one in known}, "installed": installed})
    print_table(("Dialect", "Builds", "Speculation"), ((name, one.title, ", ".join(one.types)) for name, one in known))
    lines = [
        f"Installed: {one['build']} for {'CUDA' if one['cuda'] else 'the CPU'}, {one['binary']}" for one in installed
    ]
    return print_lines("", *(lines or ["None is installed. 'tuner engine install' fetches one."]))
