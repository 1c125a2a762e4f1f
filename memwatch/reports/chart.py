"""One scenario's memory against iterations."""

import io
import math
import statistics
import warnings
from typing import Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from memwatch.model import SIGNALS, Result, Sample
from memwatch.model.measurement import FittedPoint
from memwatch.reports import wording
from memwatch.reports.text import one_line
from memwatch.units import format_duration, plural

# Mid tones on a transparent background suit both a light page and a dark one.
_INK, _LIVE, _RSS, _FIT, _BASELINE = "#7d8590", "#2f81f7", "#a371f7", "#e5534b", "#3fa563"
_MOST_POINTS = 1000
STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "memwatch",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK
    ),
}


def render_chart(
    result: Result,
    image_format: Literal["png", "svg"],
    *,
    titled: bool = True,
) -> bytes:
    """Needs at least two samples. Without a title, the background is transparent, for a page."""
    image = io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # Fixed margins: an automatic layout would draw everything twice.
        figure = Figure(figsize=(6.4, 4.2) if titled else (5.2, 3.4))
        margins = {"left": 0.15, "right": 0.95, "bottom": 0.14, "top": 0.77 if titled else 0.85}
        # A log or a curve has only the one signal.
        heights = (2, 1) if result.is_measured else (1,)
        panels = figure.subplots(
            len(heights), sharex=True, squeeze=False, height_ratios=heights, gridspec_kw=margins
        )
        _draw(result, list(panels.flat))
        if titled:
            title = f"{one_line(result.name, 48)}: {wording.verdict_label(result)}"
            figure.text(0.02, 0.94, title, size=12, weight="bold")
            figure.text(0.02, 0.89, one_line(result.summary, 96), size=8.5)
        metadata = {"Date": None} if image_format == "svg" else None
        figure.savefig(
            image, format=image_format, dpi=130, transparent=not titled, metadata=metadata
        )
    return image.getvalue()


def _draw(result: Result, panels: list[Axes]) -> None:
    live, bottom = panels[0], panels[-1]
    # The first epoch's one-time costs would flatten the signal after them.
    after_first = result.samples[1:] if len(result.samples) > 2 else result.samples
    samples = after_first[:: -(-len(after_first) // _MOST_POINTS)]
    x = [sample.iteration for sample in samples]
    signal = SIGNALS[result.signal]
    values = [getattr(sample, result.signal) or 0 for sample in samples]
    gained = [value - values[0] for value in values]
    unit, scale = _unit(gained) if signal.is_memory else ("count", 1)
    live.plot(x, [value / scale for value in gained], color=_LIVE, label=signal.label)
    live.set_ylabel(f"{unit} gained")
    _draw_fit(result, live, samples, values[0], scale)

    if bottom is not live:
        _draw_rss(result, bottom, [result.samples[0], *samples, result.samples[-1]])
    span = (
        f", over {format_duration(samples[-1].seconds)}"
        if result.signal == "rss" and samples[-1].seconds
        else ""
    )
    bottom.set_xlabel(f"{plural(result.unit)}{span}")
    bottom.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    bottom.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    name = "before this rate" if 4 * result.onset > result.iterations else "warm-up"
    for axes in panels:
        axes.yaxis.set_major_locator(MaxNLocator(4 if axes is live else 2))
        if result.judged_from and not _has_falls(result):
            label = name if axes is live else None
            axes.axvspan(0, result.judged_from, color=_INK, alpha=0.15, linewidth=0, label=label)
    _mark_tracing(live, samples)
    live.legend(
        loc="lower left",
        bbox_to_anchor=(-0.15, 1),
        ncols=4,
        frameon=False,
        fontsize=9,
        columnspacing=1,
        handlelength=1.2,
    )


def _mark_tracing(axes: Axes, samples: list[Sample]) -> None:
    """memwatch's own allocations are in those samples."""
    traced = [sample.iteration for sample in samples if sample.is_traced]
    if traced:
        marks = axes.get_xaxis_transform()
        axes.plot(traced, [0.03] * len(traced), "|", color=_INK, transform=marks, label="traced")


def _draw_rss(result: Result, axes: Axes, samples: list[Sample]) -> None:
    """From before the first epoch, so that it ends at the figure that the tables give."""
    gained = [sample.rss - samples[0].rss for sample in samples]
    unit, scale = _unit(gained)
    x = [sample.iteration for sample in samples]
    label = f"RSS {wording.rss_label(result)}"
    axes.plot(x, [value / scale for value in gained], color=_RSS, label=label)
    axes.set_ylabel(f"{unit} gained")
    axes.legend(loc="best", frameon=False, fontsize=9, handlelength=1.2)


def _draw_fit(result: Result, axes: Axes, samples: list[Sample], base: int, scale: int) -> None:
    """The fitted trend, with what repeats above it and the interval of the rate around it."""
    rate, interval = result.bytes_per_iteration, result.interval
    if not SIGNALS[result.signal].is_memory:
        growth = next((entry for entry in result.growth if entry.signal == result.signal), None)
        rate, interval = (growth.per_iteration, growth.interval) if growth else (0, (0, 0))
    fit = result.fit or _straight_fit(result, samples, rate)
    if result.verdict == "error" or not fit:
        return
    x, level, repeating = np.array(fit, float).T
    level, since = (level - base) / scale, np.maximum(0, x - result.judged_from) / scale
    axes.plot(x, level, color=_FIT, linestyle="--", linewidth=1.2, label="fitted rate")
    if repeating.any():
        top = level + repeating / scale
        axes.fill_between(x, level, top, color=_LIVE, alpha=0.15, linewidth=0, label="repeats")
    low, high = (level + (slope - rate) * since for slope in interval)
    axes.fill_between(
        x, low, high, color=_FIT, alpha=0.2, linewidth=0, label="interval of the rate"
    )
    start = level[np.argmax(x >= result.judged_from)]
    if result.baseline:
        before = result.baseline.rates.get(result.signal)
        line = start + (before.per_iteration if before else 0) * since
        judged = x >= result.judged_from
        axes.plot(x[judged], line[judged], color=_BASELINE, linestyle=":", label="baseline")
    if not result.growth and result.detection_limit:
        # The axis includes the detection limit, so that noise does not look like growth.
        bottom, top = axes.get_ylim()
        axes.set_ylim(bottom, max(top, start + result.detection_limit * since[-1]))


def _straight_fit(result: Result, samples: list[Sample], rate: float) -> list[FittedPoint]:
    """A run that an earlier release saved has a rate, and no fit."""
    end = result.judged_from + (result.linear_over or -1) if _has_falls(result) else math.inf
    judged = [sample for sample in samples if result.judged_from <= sample.iteration <= end]
    levels = [(getattr(s, result.signal) or 0) - rate * s.iteration for s in judged]
    start = statistics.median(levels or [0])
    return [FittedPoint(s.iteration, round(start + rate * s.iteration), 0) for s in judged]


def _has_falls(result: Result) -> bool:
    return bool(result.log and result.log.falls)


def _unit(values: list[int]) -> tuple[str, int]:
    largest = max(map(abs, values))
    if largest >= 2 << 30:
        return "GiB", 1 << 30
    return ("MiB", 1 << 20) if largest >= 2 << 20 else ("KiB", 1 << 10)
