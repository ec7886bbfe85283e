"""What `bench` and `verify` found, as JSON and in the terminal."""

import shlex
from dataclasses import asdict, fields
from typing import Any

from tuner.core.records import ONE_USER
from tuner.deliver.report import wording
from tuner.deliver.report.document import config_document, traffic_document
from tuner.deliver.report.terminal import print_lines, print_table, print_wrapped
from tuner.measure.attached import UNKNOWN
from tuner.prove.figures import Figures
from tuner.study.bench import Assessment, Measured
from tuner.study.result import Row

NOTHING_KNOWN = {"", "0", UNKNOWN}  # a column of these is left out


def assessment_document(assessment: Assessment) -> dict[str, Any]:
    document: dict[str, Any] = {
        "study": assessment.study,
        "gpu": {"name": assessment.card.name},
        "engine": assessment.own.engine,
        "load": traffic_document(assessment.load),
        "config": measured_document(assessment.own),
        "findings": [asdict(finding) for finding in assessment.findings],
        "unchecked": [asdict(one) for one in assessment.unchecked],
        "notes": assessment.notes,
    }
    if other := assessment.other:
        row = assessment.own.row
        ratios = {
            "speedup": row and row.speedup,
            "decode_speedup": assessment.decode_speedup,
            "prefill_speedup": assessment.prefill_speedup,
        }
        document |= {"against": measured_document(other), "against_engine": other.engine}
        document |= {name: asdict(ratio) if ratio else None for name, ratio in ratios.items()}
    return document


def measured_document(measured: Measured) -> dict[str, Any]:
    """A config that served nothing has its flags, and null for every figure."""
    if measured.row:
        return config_document(measured.row)
    nothing = dict.fromkeys(field.name for field in fields(Figures))
    return {"argv": measured.config.argv, "knobs": dict(measured.config.knobs), **nothing}


def print_bench(assessment: Assessment) -> None:
    _print_figures(assessment)
    if assessment.decode_speedup and assessment.prefill_speedup:
        decode, prefill = map(wording.ratio, (assessment.decode_speedup, assessment.prefill_speedup))
        print_lines(f"A over B: decode {decode}, prefill {prefill}.")
    _print_end(assessment, _bench_line(assessment))


def print_verify(assessment: Assessment) -> None:
    _print_figures(assessment)
    row = assessment.own.row
    if row and row.quality and row.quality.reference != row.quality.kv_type:
        quality = row.quality
        print_lines(
            f"Against {quality.reference} at {quality.depth_tokens:,} tokens, the {quality.kv_type} cache diverges by "
            f"{quality.divergence:.4f} nats, picks the same token {quality.same_top_token:.0%} of the time, and "
            f"recalls {quality.recall:.0%} of planted facts, against {quality.reference_recall:.0%}."
        )
    if assessment.findings or not row:
        return _print_end(assessment, f"Failed: {', '.join(finding.kind for finding in assessment.findings)}.")
    proved = f"{row.proved_context_tokens:,} of {row.figures.context_tokens:,}"
    if assessment.unchecked:
        left = wording.unchecked(assessment.unchecked)
        return _print_end(assessment, f"No finding, but {left} Its context was proved to {proved} tokens.")
    return _print_end(assessment, f"Passed, with its context proved to {proved} tokens.")


def _print_figures(assessment: Assessment) -> None:
    own, other = assessment.own, assessment.other
    sides = [("A", own), ("B", other)] if other else [("", own)]
    print_lines(f"On {assessment.card.name}, with {assessment.load}", style="bold")
    for name, side in sides:
        if side.config.argv:  # a running server does not tell its flags
            print_lines(f"{name + ': ' if name else ''}{shlex.join(side.config.argv)}")
        print_lines(f"  on {side.engine}")
    print_lines(*assessment.notes, "")
    if rows := [(name, *wording.cells(side.row, own.config.knobs)) for name, side in sides if side.row]:
        columns = zip(("", *wording.COLUMNS[1:]), *rows, strict=True)
        titles, *cells = zip(*(column for column in columns if set(column[1:]) - NOTHING_KNOWN), strict=True)
        print_table(titles, cells)
        print_wrapped("Intervals are 95%." + f" {wording.ACCEPTED}" * ("Accepted" in titles), "", style="dim")
    for name, side in sides:
        if side.row:
            print_wrapped(f"{name + ': ' if name else ''}{_service(side.row.figures)}")
    if own.row:
        print_wrapped(*wording.particulars(own.row))


def _service(figures: Figures) -> str:
    goodput = figures.goodput_requests_per_s
    return (
        f"Output {wording.speed(figures.output_tokens_per_s)} t/s in all. At p50 and p90, the first token takes "
        f"{figures.ttft_ms.p50:,.0f} and {figures.ttft_ms.p90:,.0f} ms, and each further one "
        f"{figures.tpot_ms.p50:,.1f} and {figures.tpot_ms.p90:,.1f} ms."
        f"{'' if goodput is None else f' Goodput is {goodput:.2f} requests a second.'}"
    )


def _print_end(assessment: Assessment, last_line: str) -> None:
    print_lines(*(f"Finding, {finding.kind}: {finding.message}" for finding in assessment.findings))
    print_lines(last_line, style="bold")


def _bench_line(assessment: Assessment) -> str:
    row = assessment.own.row
    if assessment.findings or row is None:
        return f"Failed: {', '.join(finding.kind for finding in assessment.findings)}."
    if assessment.other:
        return _comparison(row)
    figures = row.figures
    if assessment.load != ONE_USER:
        total, each = map(wording.speed, (figures.output_tokens_per_s, figures.user_tokens_per_s))
        return f"With {assessment.load}: {total} t/s in all, and {each} t/s for each user."
    return (
        f"Decode {wording.speed(figures.decode_tokens_per_s)} t/s, "
        f"prefill {wording.speed(figures.prefill_tokens_per_s)} t/s."
    )


def _comparison(row: Row) -> str:
    if row.speedup is None:
        return "One round cannot tell A from B: give a larger --budget, or --rounds 3 at least."
    ratio = row.speedup
    verdict = "faster" if ratio.low > 1 else "slower" if ratio.high < 1 else "no difference beyond noise"
    return f"A runs at {wording.ratio(ratio)} the speed of B: {verdict}."
