"""The geometry of a small plot. templates/plot.html draws it as SVG.

Across, places are percentages, so a plot fills any screen and its text keeps its size. Upward, they are pixels.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

ACROSS, UPWARD = (0, 100), (270, 0)
WIDTHS = (230, 1100)  # in pixels, on a small phone and at most
CAPTIONED_WIDTH = 750  # the style sheet hides captions on narrower plots
MARGIN = 0.06  # of an axis, left free at each end
TICKS = 5
BADGE, CAPTION_GAP, CHARACTER_WIDTH, LINE_HEIGHT = 24, 15, 7, 14


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    ends: tuple[float, float]
    scale: Callable[[float], float] = float

    def at(self, value: float) -> float:
        """What lies beyond the axis, such as the end of a wide interval, stops at its edge."""
        share = (self.scale(value) - self.scale(self.low)) / (self.scale(self.high) - self.scale(self.low))
        start, end = self.ends
        return round(start + (end - start) * min(max(MARGIN + (1 - 2 * MARGIN) * share, 0), 1), 1)


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str = ""
    colour: int = 0
    whisker: tuple[float, float] | None = None
    text: str = ""  # inside the mark
    caption: str = ""  # beside it
    pick: int | None = None  # the config that a click on it shows


@dataclass(frozen=True)
class Line:
    name: str
    colour: int
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Placed:
    """A mark is drawn beside its true place where it would cover another."""

    mark: Mark
    x: float
    y: float
    right_px: int = 0
    down_px: int = 0

    def center_px(self, width_px: int) -> tuple[float, float]:
        return self.x * width_px / 100 + self.right_px, self.y + self.down_px

    def covers(self, other: "Placed") -> bool:
        """At any width of the plot."""
        apart = [self.center_px(width)[0] - other.center_px(width)[0] for width in WIDTHS]
        return min(apart) < BADGE and max(apart) > -BADGE and abs(self.center_px(0)[1] - other.center_px(0)[1]) < BADGE


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    lines: Sequence[Line] = ()
    dots: Sequence[Mark] = ()  # faint, behind the rest
    levels: Sequence[tuple[str, float]] = ()  # named horizontal rules

    @cached_property
    def placed(self) -> list[Placed]:
        """Every mark that can be picked lies free. The first keeps its place, and a move sideways is tried first."""
        steps = [(right, down) for down in (0, 1, -1, 2, -2, 3, -3) for right in (0, -1, 1, -2, 2, -3, 3)]
        found: list[Placed] = []
        for mark in self.marks:
            x, y = self.x.at(mark.x), self.y.at(mark.y)
            options = (Placed(mark, x, y, BADGE * right, BADGE * down) for right, down in steps)
            free = (
                one for one in options if mark.pick is None or (_is_inside(one) and not any(map(one.covers, found)))
            )
            found.append(next(free, Placed(mark, x, y)))
        return found

    @property
    def captions(self) -> list[tuple[Placed, int]]:
        """The marks with room for their caption, and its side: 1 for the right, -1 for the left."""
        centers = [one.center_px(CAPTIONED_WIDTH) for one in self.placed]
        taken = [(x - CAPTION_GAP / 2, x + CAPTION_GAP / 2, y) for x, y in centers]
        found = []
        for one, (x, y) in zip(self.placed, centers, strict=True):
            reach = CAPTION_GAP + CHARACTER_WIDTH * len(one.mark.caption)
            for side in ((-1, 1) if one.right_px < 0 else (1, -1)) if one.mark.caption else ():
                start, end = sorted((x + side * CAPTION_GAP, x + side * reach))
                is_hit = any(start < right and left < end and abs(y - at) < LINE_HEIGHT for left, right, at in taken)
                if not is_hit and start > 0 and end < CAPTIONED_WIDTH:
                    taken.append((start, end, y))
                    found.append((one, side))
                    break
        return found


def _is_inside(one: Placed) -> bool:
    x, y = one.center_px(WIDTHS[0])
    return 0 <= x <= WIDTHS[0] and 0 <= y <= UPWARD[0]


def across(title: str, values: Sequence[float]) -> Axis:
    return _linear(title, max(values), ACROSS, "")


def upward(title: str, values: Sequence[float], *, unit: str = "") -> Axis:
    return _linear(title, max(values), UPWARD, unit)


def doubling(title: str, values: Sequence[float]) -> Axis:
    low, high = math.floor(math.log2(min(values))), math.ceil(math.log2(max(values)))
    powers = [2.0**power for power in range(low, max(high, low + 1) + 1)]
    ticks = [(power, f"{power:,.0f}") for power in powers]
    return Axis(title, powers[0], powers[-1], ticks, ACROSS, math.log2)


def in_turn(title: str, names: Sequence[str]) -> Axis:
    """Evenly spaced places, as many of them named as there is room for."""
    ticks = [(float(place), name) for place, name in enumerate(names)][:: math.ceil(len(names) / TICKS)]
    return Axis(title, 0, max(len(names) - 1, 1), ticks, ACROSS)


def _linear(title: str, high: float, ends: tuple[float, float], unit: str) -> Axis:
    rough = (high or 1) / TICKS
    magnitude = 10.0 ** math.floor(math.log10(rough))
    step = magnitude * next(factor for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
    values = [step * index for index in range(max(math.ceil(high / step), 1) + 1)]
    divisor, unit = (1000, "k") if step >= 1000 else (1, unit)
    digits = max(0, -math.floor(math.log10(step)))
    ticks = [(value, f"{value / divisor:,.{digits}f}{unit}" if value else "0") for value in values]
    return Axis(title, values[0], values[-1], ticks, ends)
