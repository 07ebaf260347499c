"""Where the lines, dots and ticks of a small chart go. The `chart` macro draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

WIDTH, HEIGHT = 360, 264
TOP, RIGHT, BOTTOM = 10, 340, 222
LETTER_WIDTH = 7.2


@dataclass(frozen=True)
class Series:
    """Points and how to draw them. A series with a `name` is in the legend."""

    x: Sequence[float | None]
    y: Sequence[float | None]
    name: str = ""
    style: Literal["line", "marked", "reference", "cloud", "point"] = "line"

    def points(self) -> list[tuple[float, float]]:
        return [
            (x, y)
            for x, y in zip(self.x, self.y, strict=True)
            if x is not None and y is not None and math.isfinite(x) and math.isfinite(y)
        ]


@dataclass(frozen=True)
class Axis:
    """An axis, widened to round numbers so that it takes in all points and `include`.

    If it has `names`, they label the places 0, 1, 2 and so on.
    """

    title: str
    include: Sequence[float] = ()
    percent: bool = False
    whole: bool = False
    names: Sequence[str] = ()

    def ticks(self, values: Sequence[float]) -> dict[float, str]:
        """Round values that span `values`, with their labels.

        >>> list(Axis("rows").ticks([0, 93_000]).values())
        ['0', '20k', '40k', '60k', '80k', '100k']
        """
        if self.names:
            return (
                dict(enumerate(self.names))
                if len(self.names) > 1
                else {-1: "", 0: self.names[0], 1: ""}
            )
        low, high = min([*values, *self.include]), max([*values, *self.include])
        if high - low <= 1e-12 * abs(high):
            margin = abs(high) / 10 or 1.0
            low, high = low - margin, high + margin
        rough = max((high - low) / 5, float(self.whole))
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= rough * (1 - 1e-9))
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return {i * step: self._label(i * step, step) for i in range(first, last + 1)}

    def _label(self, value: float, step: float) -> str:
        if self.percent:
            return f"{100 * value:g}%"
        for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
            if value and step >= (unit if suffix == "k" else unit / 10):
                return f"{value / unit:,.12g}{suffix}"
        return f"{value:,.{max(0, -math.floor(math.log10(step) + 1e-9))}f}"


@dataclass(frozen=True)
class Chart:
    """A chart laid out in the units of its SVG."""

    title: str
    caption: str
    x_title: str
    y_title: str
    left: float
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    drawn: list[tuple[Series, list[tuple[float, float]]]]
    width, height, top, right, bottom = WIDTH, HEIGHT, TOP, RIGHT, BOTTOM


def chart(title: str, caption: str, x: Axis, y: Axis, *series: Series) -> Chart | None:
    """Lay out `series`, the last on top. None if there is nothing to draw."""
    points = [point for one in series for point in one.points()]
    if not points:
        return None
    x_ticks, y_ticks = x.ticks([p[0] for p in points]), y.ticks([p[1] for p in points])
    left = 28 + LETTER_WIDTH * max(map(len, y_ticks.values()))
    across, up = _scale(list(x_ticks), left, RIGHT), _scale(list(y_ticks), BOTTOM, TOP)
    # Long labels go on every second or third tick, and not on the last, which has no room.
    widest = LETTER_WIDTH * max(map(len, x_ticks.values())) + 6
    every = math.ceil(widest * (len(x_ticks) - 1) / max(RIGHT - left, 1))
    labelled = [(across(value), label) for value, label in x_ticks.items()][::every]
    return Chart(
        title,
        caption,
        x.title,
        y.title,
        left,
        [(at, label) for at, label in labelled if at + LETTER_WIDTH * len(label) / 2 <= WIDTH],
        [(up(value), label) for value, label in y_ticks.items()],
        [(one, [(across(a), up(b)) for a, b in one.points()]) for one in series if one.points()],
    )


def _scale(ticks: list[float], start: float, end: float) -> Callable[[float], float]:
    low, high = ticks[0], ticks[-1]
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)
