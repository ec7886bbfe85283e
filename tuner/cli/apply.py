"""`tuner apply`: the edit that puts a config into a deployment."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.inspect import DeploymentPath
from tuner.cli.options import Json, Row, Select, Sets, Storage, StoredName, Values, only
from tuner.cli.output import BAD_NEWS, print_json, say
from tuner.core.errors import BadInput
from tuner.core.text import inert


def apply(
    path: DeploymentPath,
    name: StoredName = None,
    row: Row = None,
    flags: Annotated[
        str | None, typer.Option(help='Set just these, in place of a study\'s: "-ub 128 -c 8192".')
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="FLAG", help="Take a flag away. Repeatable.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Make the edit; without this it is only shown.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Set the study's whole config, though it measured another server.")
    ] = False,
    bump: Annotated[bool, typer.Option("--bump", help="Raise the chart's version too.")] = False,
    select: Select = None,
    values: Values = None,
    sets: Sets = None,
    engine: Annotated[str | None, typer.Option(help="The deployment's dialect, where it cannot be probed.")] = None,
    binary: Annotated[list[str] | None, typer.Option(help="Ask this llama-server for the dialect.")] = None,
    image: Annotated[
        list[str] | None, typer.Option(help="Ask this image for the dialect, and pull it if need be.")
    ] = None,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Show the edit that puts a config into a deployment. --write makes it."""
    from tuner.deliver.apply import plan_change, read_flags, with_flags
    from tuner.deliver.apply_engine import engine_for
    from tuner.deliver.apply_study import with_study
    from tuner.deployments.files import shown_path
    from tuner.deployments.source import Source

    by_flags = flags is not None or bool(remove)
    if by_flags and (name is not None or row is not None or force):
        raise BadInput(
            "A study's name, --row and --force do not go with --flags or --remove.", "Give a study or flags."
        )
    source = Source(path, select=select, values=[Path(file) for file in values or ()], sets=sets or ())
    ask = partial(engine_for, source.server, name=engine, binary=only("binary", binary), image=only("image", image))
    unproved: list[str] = []
    if by_flags:
        words = () if flags is None else read_flags(flags)
        speaks, how_known = ask(words)
        target = with_flags(source.server, words, speaks, remove or ())
    else:
        from tuner import api
        from tuner.deliver.report.wording import FULL_SHARE

        result = api.result(name, storage)
        chosen = result.chosen(row)
        words, info = chosen.config.argv, result.run.info
        say(f"From the study {result.study.name}, measured on {result.run.card.name}.")
        if "build" in chosen.config.knobs and not force:
            raise BadInput(
                f"This config was measured on {chosen.engine}, which is not the build of the study's baseline.",
                "Put that build into the deployment, and then add --force.",
            )
        proved, context = chosen.proved_context_tokens, chosen.figures.context_tokens
        if proved < FULL_SHARE * context:
            unproved.append(
                f"The config's context was only partly proved: {proved:,} of {context:,} tokens. "
                "'tuner verify' fills all of it."
            )
        speaks, how_known = ask(words, measured_on=info.of(chosen.config.knobs).dialect)
        target = with_study(source.server, words, info, speaks, force=force)
    change = plan_change(source, target, speaks, bump=bump)
    edited = [] if change.by_hand else [shown_path(file) for file in change.draft.files.edits]
    if write and edited:
        change.write()
    notes = [how_known, *source.server.notes, *source.server.undecided, *change.notes, *unproved]
    if as_json:
        outcome = {"diff": change.diff if edited else "", "files": edited, "written": write and bool(edited)}
        print_json({**outcome, "by_hand": change.by_hand, "notes": notes})
    elif edited:
        print(inert(change.diff), flush=True)
    for note in notes:
        say(note)
    if change.by_hand:
        say(f"No safe edit of {path} gives these flags, so nothing is written. Change these by hand:")
        say("\n".join(f"  {line}" for line in change.by_hand))
        raise typer.Exit(BAD_NEWS)
    if not edited:
        say("These flags are in effect already; there is nothing to change.")
        return
    say("\n".join(["With this edit, only these flags change:", *(f"  {line}" for line in change.summary)]))
    say(f"Wrote {', '.join(edited)}." if write else "Nothing is written yet. Add --write to make the edit.")
