"""Nights for the terminal, a pull request and scripts."""

import shlex
from collections.abc import Sequence
from typing import Any

from tuner.deliver.nightly import wording
from tuner.deliver.nightly.wording import Entry, NotRun
from tuner.deliver.report.document import traffic_document
from tuner.deliver.report.excerpts import shareable
from tuner.deliver.report.markdown import code, table, text
from tuner.deliver.report.terminal import print_lines, print_table
from tuner.study.nightly.watch import Watched


def print_night(watched: Watched) -> None:
    night = watched.night
    print_lines(f"{watched.study}, on {watched.card.name} with {night.engine} and {night.load}", style="bold")
    print_lines(*night.notes, "")
    if rows := wording.rows(night):
        print_table(wording.columns(night), rows)
        print_lines(*[wording.INTERVALS] * bool(night.comparisons), "", style="dim")
    if night.offer:
        print_lines(wording.offer_line(night), *(f"  {line}" for line in night.offer.diff))
        print_lines(f"To see the edit: tuner apply PATH --flags {shlex.quote(shlex.join(night.offer.argv))}", "")
    print_lines(*wording.changes(night), night.explanation, *wording.advice(night))
    print_lines(wording.headline(night), style="bold")


def render_markdown(entries: Sequence[Entry]) -> str:
    return "\n\n".join(block for entry in entries for block in _blocks(entry)) + "\n"


def nightly_document(entries: Sequence[Entry]) -> dict[str, Any]:
    return {"studies": [_document(entry) for entry in entries]}


def _blocks(entry: Entry) -> list[str]:
    if isinstance(entry, NotRun):
        return [f"## {text(entry.study)}", f"**Could not run.** {text(shareable(str(entry.error)))}"]
    night = entry.night
    blocks = [f"## {text(entry.study)}", f"**{text(wording.headline(night))}** {text(shareable(night.explanation))}"]
    blocks += [_bullets(wording.changes(night)), *map(text, wording.advice(night))]
    if rows := wording.rows(night):
        blocks += [table(wording.columns(night), rows), wording.INTERVALS * bool(night.comparisons)]
    if night.offer:
        diff = code("\n".join(night.offer.diff))
        blocks += [text(wording.offer_line(night)), diff.replace("\n", "diff\n", 1)]
    blocks += [code(shareable(note)) for note in night.notes if "\n" in note]  # the flags that were renamed
    blocks += [
        _bullets([note for note in night.notes if "\n" not in note]),
        text(shareable(f"Measured on {entry.card.name} with {night.engine} and {night.load}.")),
    ]
    return [block for block in blocks if block]


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {text(shareable(line))}" for line in lines)


def _document(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, NotRun):
        return {"study": entry.study, "status": "error", "error": str(entry.error)}
    night = entry.night.model_dump(mode="json", exclude={"run_id", "watched", "sizing", "program", "image", "counts"})
    night["pinned_replies"] = len(entry.night.counts.rounds) if entry.night.counts else 0
    night["load"] = traffic_document(entry.night.load)
    return {"study": entry.study, "gpu": {"name": entry.card.name}, "engine": entry.night.engine, **night}
