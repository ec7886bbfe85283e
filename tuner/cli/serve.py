"""tuner serve"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import say
from tuner.core.errors import BadInput

DEFAULT_PORT = 8642  # llama-server has 8080


def serve(
    studies: Annotated[
        list[str] | None,
        typer.Argument(
            help="The files or presets that callers may queue. By default ./tuner.yaml.", metavar="[STUDY]..."
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    token_file: Annotated[Path | None, typer.Option(help="Holds the token. By default it is $TUNER_TOKEN.")] = None,
    gpus: Annotated[
        list[str] | None, typer.Option("--gpu", help="Run a worker on this card. By default on each attached one.")
    ] = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the studies to 'tuner worker'.")] = False,
    storage: options.Storage = None,
    yes: options.Yes = False,
) -> None:
    """Serve a page of all studies and an HTTP API, and run what is queued there."""
    from tuner.service import app
    from tuner.service.access import read_token
    from tuner.service.offers import load_offers
    from tuner.service.own_workers import default_gpus, running_workers
    from tuner.setup.settings import DEFAULT_FILE
    from tuner.store.store import Store

    if gpus and no_worker:
        raise BadInput("--gpu chooses the card of a worker, and --no-worker runs none.", "Give one of them.")
    token = read_token(token_file, host)
    offers = load_offers(studies or [str(DEFAULT_FILE)] * DEFAULT_FILE.is_file())
    gpus = [] if no_worker or not offers else gpus or default_gpus(offers.values())
    if offers and not gpus and not no_worker:
        say("No NVIDIA GPU was found, so queued studies wait for a 'tuner worker'. Add --gpu cpu to run CPU studies.")
    arguments = [*["--yes"] * yes, *(offer.location for offer in offers.values())]
    with (
        closing(Store(storage)) as store,
        app.listen(host, port) as listener,
        running_workers(gpus, arguments, storage),
    ):
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        say(f"Serving {store.database.shown} at {address}" + (" with a token." if token else ""))
        app.serve(app.create_app(store, offers, token), listener)
