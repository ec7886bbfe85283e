"""The page's plots."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.records import ONE_USER, Knobs
from tuner.deliver.report import plot, wording
from tuner.deliver.report.effects import SearchSpeeds, by_draft_length
from tuner.deliver.report.plot import Line, Mark, Plot
from tuner.deliver.report.wording import ListedRow
from tuner.study.nightly import Night, Status

COLOURS = 6  # as many as the style sheet has
PICK_COLOUR = 1
MAX_WHISKER = 1.5  # times the largest value: a hopeless interval must not flatten the plot
STATUS_COLOURS = {Status.REFERENCE: 0, Status.OK: 1, Status.NOISY: 2, Status.REGRESSION: 4, Status.FAILED: 4}


def front_plots(shown: Sequence[ListedRow]) -> dict[str, Plot]:
    """Decode speed against each thing that it is traded for; first the one over which the configs spread most."""
    if not shown:
        return {}
    speeds = [one.row.figures.decode_tokens_per_s for one in shown]
    top = min(max(speed.high for speed in speeds), MAX_WHISKER * max(speed.value for speed in speeds))
    plots, spread = {}, {}
    axes: dict[str, tuple[str, Sequence[float]]] = {
        "Memory": ("Peak memory, MiB", wording.peak_memories_mib(shown)),
        "Context": ("Context, tokens", [one.row.figures.context_tokens for one in shown]),
        "Prefill": ("Prefill, tokens/s", [one.row.figures.prefill_tokens_per_s.value for one in shown]),
    }
    for name, (title, places) in axes.items():
        marks = [
            Mark(
                place,
                speed.value,
                f"{one.name}: {wording.speed(speed)} t/s",
                colour=PICK_COLOUR if "recommended" in one.marks else 0 if one.number else COLOURS - 1,
                whisker=(speed.low, speed.high),
                text=_badge(one),
                caption=one.marks[0] if one.marks else _caption(one.row.config.knobs),
                pick=index,
            )
            for index, (one, place, speed) in enumerate(zip(shown, places, speeds, strict=True))
        ]
        plots[name] = Plot(plot.across(title, places), plot.upward("Decode, tokens/s", [top]), marks)
        spread[name] = min(places) / (max(places) or 1)
    return dict(sorted(plots.items(), key=lambda item: spread[item[0]]))


def load_plot(shown: Sequence[ListedRow]) -> Plot | None:
    """Speed for each user against total output: a curve for each config, and a point for each load."""
    if all(load == ONE_USER for one in shown for load in one.row.by_load):
        return None
    lines, marks = [], []
    others = itertools.cycle(colour for colour in range(COLOURS) if colour != PICK_COLOUR)
    for index, one in enumerate(shown):
        is_pick = "recommended" in one.marks
        colour, points = PICK_COLOUR if is_pick else next(others), []
        for at in wording.by_load(one.row):
            total, each = at.output_tokens_per_s.value, at.user_tokens_per_s.value
            title = f"{one.name}, {at.load}: {wording.figure(total)} t/s in all, {wording.figure(each)} for each user"
            mark = Mark(total, each, title, colour, caption=str(at.load))
            is_own_load = at.load == one.row.figures.load
            marks.append(replace(mark, text="★" if is_pick else _badge(one), pick=index) if is_own_load else mark)
            points.append((total, each))
        lines.append(Line(one.name, colour, points))
    return Plot(
        plot.across("Total output, tokens/s", [mark.x for mark in marks]),
        plot.upward("Speed for each user, tokens/s", [mark.y for mark in marks]),
        marks,
        lines,
    )


def _badge(one: ListedRow) -> str:
    return one.number or ("Y" if "yours" in one.marks else "?" if "undecided" in one.marks else "N")


def _caption(knobs: Knobs) -> str:
    return f"{'no speculation' if knobs['speculation'] == 'none' else knobs['speculation']}, {knobs['kv_type']}"


def draft_plot(search: SearchSpeeds) -> Plot | None:
    curves = by_draft_length(search.tried)
    if not curves:
        return None
    lines, marks, dots = [], [], []
    for index, (name, curve) in enumerate(curves.items()):
        colour = index % COLOURS
        medians = [(length, statistics.median(gains)) for length, gains in curve.items()]
        lines.append(Line(name, colour, medians))
        marks += [
            Mark(length, gain, f"{name} at {length}: {gain:.2f}× in the search", colour) for length, gain in medians
        ]
        # Trials closer than this would be drawn on each other.
        places = {(length, round(gain, 2)) for length, gains in curve.items() for gain in gains}
        dots += [Mark(length, gain, colour=colour) for length, gain in sorted(places)]
    plain = [one.speedup for one in search.tried if one.knobs["speculation"] == "none"]
    levels = [("no speculation", statistics.median(plain))] if plain else []
    gains = [*(dot.y for dot in dots), *(level for _, level in levels)]
    return Plot(
        plot.doubling("Longest draft, tokens", [mark.x for mark in marks]),
        plot.upward(f"Speed over {search.reference}", gains, unit="×"),
        marks,
        lines,
        dots,
        levels,
    )


def nights_plot(nights: Sequence[Night]) -> Plot | None:
    """A night that served nothing lies at zero. Only nights of one config and workload are joined."""
    if not nights:
        return None
    dates = [wording.when(night.started_at)[5:10] for night in nights]
    marks = []
    joined: dict[str, list[tuple[float, float]]] = {}
    for place, night in enumerate(nights):
        speed = night.decode_tokens_per_s or 0
        marks.append(Mark(place, speed, f"{dates[place]}: {night.status}", STATUS_COLOURS[night.status]))
        if speed:
            joined.setdefault(night.watched, []).append((place, speed))
    lines = [Line("", COLOURS - 1, points) for points in joined.values()]
    return Plot(plot.in_turn("Night", dates), plot.upward("Decode, tokens/s", [mark.y for mark in marks]), marks, lines)
