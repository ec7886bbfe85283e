"""A study's trials as CSV, one a line. Speeds are the search's own, and their columns say so."""

import csv
import io
import shlex

from tuner.core.history import Launch, Trial
from tuner.core.text import inert
from tuner.deliver.report.excerpts import shareable
from tuner.describe.dialect import shared_knobs
from tuner.prove.figures import figures
from tuner.study.result import Result

FIGURES = (
    *("search_decode_tokens_per_s", "search_prefill_tokens_per_s", "search_acceptance", "replies"),
    *("context_tokens", "peak_memory_mib"),
)
UNDER_LOAD = (
    *("load", "search_output_tokens_per_s", "search_user_tokens_per_s"),
    *("search_ttft_p50_ms", "search_ttft_p90_ms", "search_tpot_p50_ms", "search_tpot_p90_ms"),
)
BYTE_ORDER_MARK = "\ufeff"  # without it Excel reads UTF-8 in the local code page


def render_csv(result: Result) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    knobs = list(dict.fromkeys((*shared_knobs(), *(knob for trial in result.trials for knob in trial.config.knobs))))
    columns = ("trial", "gpu", "outcome", "seconds", *knobs, *FIGURES, "message", "argv", *UNDER_LOAD)
    writer.writerow(map(_as_data, columns))
    for number, trial in enumerate(result.trials, 1):
        writer.writerow(map(_as_data, (number, result.run.card.name, *_cells(trial, knobs))))
    return BYTE_ORDER_MARK + text.getvalue()


def _cells(trial: Trial, knobs: list[str]) -> tuple[object, ...]:
    return (
        *(trial.outcome, round(trial.seconds, 2)),
        *(trial.config.knobs.get(knob) for knob in knobs),
        *(_figures(trial.launch) if trial.launch else [None] * len(FIGURES)),
        trial.message and shareable(trial.message),
        shlex.join(trial.config.argv),
        *(_under_load(trial.launch) if trial.launch and trial.launch.counted else [None] * len(UNDER_LOAD)),
    )


def _under_load(launch: Launch) -> tuple[object, ...]:
    found = figures([launch])
    rates = found.output_tokens_per_s.value, found.user_tokens_per_s.value
    latencies = found.ttft_ms.p50, found.ttft_ms.p90, found.tpot_ms.p50, found.tpot_ms.p90
    return str(launch.load), *(round(one, 3) for one in (*rates, *latencies))


def _figures(launch: Launch) -> tuple[object, ...]:
    replies = [sample.reply for sample in launch.counted]
    return (
        _rate(sum(one.decoded_tokens for one in replies), sum(one.decode_ms for one in replies) / 1000),
        _rate(sum(one.prompt_tokens for one in replies), sum(one.prompt_ms for one in replies) / 1000),
        _rate(sum(one.accepted for one in replies), sum(one.drafted for one in replies)),
        len(replies),
        launch.context_tokens or None,
        round(launch.peak_memory_mib) or None,
    )


def _rate(top: float, bottom: float) -> float | None:
    return round(top / bottom, 3) if bottom else None


def _as_data(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, as every list of flags does. An apostrophe prevents it."""
    if not isinstance(cell, str):
        return cell
    text = inert(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
