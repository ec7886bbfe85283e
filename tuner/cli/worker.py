"""tuner worker"""

from contextlib import closing
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import say


def worker(
    studies: Annotated[
        list[str] | None,
        typer.Argument(
            help="Run only these study files. By default any, read from the path that the service has.",
            metavar="[STUDY]...",
        ),
    ] = None,
    gpu: options.Gpu = None,
    binary: options.Binary = None,
    image: options.Image = None,
    storage: options.Storage = None,
    lease: Annotated[
        int, typer.Option(min=4, metavar="SECONDS", help="After this much silence, others take over its trial.")
    ] = 30,
    yes: options.Yes = False,
    until_eof: Annotated[bool, typer.Option("--until-eof", hidden=True)] = False,
) -> None:
    """Run the studies that are queued for a GPU, together with other workers that have the same card."""
    from tuner.service.offers import load_offers
    from tuner.service.worker import Worker, stop_at_eof
    from tuner.store.store import Store

    if until_eof:
        stop_at_eof()
    offers = load_offers(studies or ())
    overrides = {"binary": options.only("binary", binary), "image": options.only("image", image)}
    with closing(Store(storage)) as store:
        Worker(store, gpu, offers, overrides=overrides, consent=lambda _: yes, say=say, lease_s=lease).run()
