"""tuner studies"""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import print_json, say


def studies(
    delete: Annotated[str | None, typer.Option(help="Delete this study, with its logs.", metavar="NAME")] = None,
    storage: options.Storage = None,
    as_json: options.Json = False,
) -> None:
    """List the stored studies and the best config of each, by GPU."""
    from tuner import api
    from tuner.deliver.report import wording
    from tuner.deliver.report.document import config_document, traffic_document
    from tuner.deliver.report.terminal import print_table
    from tuner.setup.progress import label

    if delete is not None:
        api.delete(delete, storage)
        return say(f"Deleted {delete}.")
    results = sorted(api.results(storage), key=lambda result: result.run.card.name)
    if as_json:
        listed = [
            {
                "study": one.study.name,
                "gpu": {"name": one.run.card.name},
                "model": one.run.info.model,
                "workload": one.run.info.workload,
                "replay": one.run.info.replay,
                "demo": not one.run.info.is_own,
                "load": traffic_document(one.run.info.load),
                "verdict": one.verdict,
                "settled": one.settled,
                "trials": len(one.trials),
                "recommended": one.recommended and config_document(one.recommended),
            }
            for one in results
        ]
        return print_json({"studies": listed})
    if not results:
        return say("No study is stored yet. Run 'tuner optimize' or 'tuner demo'.")
    rows = []
    for one in results:
        best = one.recommended
        summary = (
            (label(best.config.knobs, one.own_knobs), wording.speed(best.figures.decode_tokens_per_s)) if best else ()
        )
        rows.append(
            (
                wording.device(one.run),
                one.study.name,
                str(one.run.info.load),
                str(len(one.trials)),
                wording.verdict(one),
                *summary,
            )
        )
    return print_table(("GPU", "Study", "Load", "Trials", "Verdict", "Best config", "Decode t/s"), rows)
