"""A study in Markdown, for a forum post or a pull request."""

import re
import shlex
from collections.abc import Iterable, Sequence

from tuner.core.text import inert
from tuner.deliver.report import excerpts, summary, wording
from tuner.deliver.report.effects import effects, searched
from tuner.study.nightly import Night
from tuner.study.result import Result

MAX_EFFECTS = 5


def render_markdown(result: Result, nights: Sequence[Night] = ()) -> str:
    run = result.run
    blocks = [f"## {text(wording.subject(result))}", f"**{text(excerpts.shareable(summary.headline(result)))}**"]
    if row := result.recommended:
        if changed := summary.changed_flags(result, row):
            blocks.append(table(summary.FLAG_COLUMNS, changed))
        said = [summary.gain_over_no_speculation(result), *wording.particulars(row)]
        blocks += [code(shlex.join(row.config.argv)), text(" ".join(said))]
    if listed := wording.listed(result):
        blocks.append(table(*wording.front_table(result, listed)))
        blocks.append(text(f"{wording.provenance(result, listed)} {wording.ACCEPTED}"))
    columns, loads = wording.load_table(result, listed)
    if loads:
        blocks += ["### Speed under load", table(columns, loads), wording.LATENCIES]
    blocks += map(text, summary.rereading(result))
    if rows := wording.unconfirmed_rows(result):
        blocks += [table(wording.HELD, rows), wording.UNCONFIRMED]
    if found := effects(searched(result).tried)[:MAX_EFFECTS]:
        cells = ((wording.knob(one.knob, one.speculation), one.best, one.worst, f"{one.ratio:.2f}×") for one in found)
        blocks += ["### Which flags mattered", table(("Setting", "Best", "Worst", "Ratio"), cells), wording.EFFECTS]
    if quality := wording.quality_rows(result):
        blocks += ["### KV cache quality", table(wording.QUALITY_COLUMNS, quality)]
    if failures := excerpts.failures(result):
        blocks.append("### Failures")
        for group in failures:
            first = group.examples[0]
            blocks.append(f"**{group.outcome}** ({group.count}), as with {text(f'{first.config}: {first.message}')}")
            blocks += [code(first.log)] if first.log else []
    if nights:
        blocks += ["### Nightly history", table(wording.NIGHT_COLUMNS, wording.night_rows(nights))]
    if result.notes:
        blocks += ["### Notes", "\n".join(f"- {text(excerpts.shareable(note))}" for note in result.notes)]
    taken = "Replayed" if run.info.replay else "Measured"
    blocks.append(text(f"{wording.tally(result)} {taken} {wording.when(run.started_at)} with {run.engine}."))
    return "\n\n".join(blocks) + "\n"


def text(plain: object) -> str:
    """On one line, and with nothing that a renderer would take for markup or for a link."""
    line = inert(" ".join(str(plain).split()))
    return re.sub(r"[\\`*\[\]<>|~&#@$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", line)


def code(plain: str) -> str:
    plain = inert(plain)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", plain))])
    return f"{fence}\n{plain}\n{fence}"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, columns), ["---"] * len(columns), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
