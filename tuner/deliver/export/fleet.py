"""One file for each GPU, from several studies."""

from collections.abc import Sequence
from pathlib import PurePath

from tuner.core.errors import BadInput
from tuner.deliver.export.formats import export, find_format
from tuner.deliver.export.helm import product_label
from tuner.study.result import Result


def without_demos(results: Sequence[Result]) -> Sequence[Result]:
    """Demos and replays count only where the user has no study of their own."""
    return [result for result in results if result.run.info.is_own] or results


def latest_for_each_gpu(results: Sequence[Result]) -> list[Result]:
    """Of those with a recommendation. `results` are in the order in which they ran."""
    latest = {result.run.card.name: result for result in without_demos(results) if result.recommended}
    if not latest:
        raise BadInput("No stored study has a recommendation.", "Run 'tuner optimize' to its end.")
    return list(latest.values())


def files_by_gpu(results: Sequence[Result], format: str, *, key: str | None = None) -> dict[str, str]:
    """Each file's name and text."""
    studies: dict[str, Result] = {}
    for result in results:
        card = result.run.card
        gpu = "cpu" if card.is_cpu else product_label(card.name).lower()
        name = f"{'values' if format == 'helm' else format}-{gpu}{PurePath(find_format(format).file_name).suffix}"
        if (other := studies.setdefault(name, result)).study != result.study:
            cause = f"The studies {other.study.name} and {result.study.name} would both be written to {name}."
            raise BadInput(cause, "Name one study for each GPU.")
    return {name: export(result, format, key=key) for name, result in studies.items()}
