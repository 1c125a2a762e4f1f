"""The rate of each version that a search tried."""

import io

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from memwatch.model import SIGNALS
from memwatch.model.bisect import Bisect
from memwatch.reports import bisect_wording
from memwatch.reports.chart import STYLE
from memwatch.reports.text import one_line
from memwatch.units import format_number, format_size, plural

_MARKS = {"good": ("o", "#3fa563"), "bad": ("s", "#e5534b"), "skipped": ("x", "#7d8590")}


def render_rates(bisect: Bisect) -> bytes:
    """As SVG, on a clear ground."""
    image = io.BytesIO()
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        _figure(bisect).savefig(image, format="svg", transparent=True, metadata={"Date": None})
    return image.getvalue()


def _figure(bisect: Bisect) -> Figure:
    figure = Figure(figsize=(5.2, 3.4), layout="constrained")
    axes = figure.subplots()
    for outcome, (marker, color) in _MARKS.items():
        rates = {x: s.rate or 0 for x, s in enumerate(bisect.steps) if s.outcome == outcome}
        if rates:
            x, y = list(rates), list(rates.values())
            axes.vlines(x, 0, y, color=color, alpha=0.4)
            axes.scatter(x, y, marker=marker, color=color, label=outcome, clip_on=False, zorder=3)
    names = [one_line(bisect_wording.short(bisect, step.version), 16) for step in bisect.steps]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlabel(f"{'releases' if bisect.package else 'commits'} that were tried, oldest first")
    signal = SIGNALS[bisect.signal]
    number = format_size if signal.is_memory else format_number
    axes.set_ylabel(f"{'growth' if signal.is_memory else plural(signal.unit)} per iteration")
    axes.set_ylim(0, 1.1 * max(step.rate or 0 for step in bisect.steps) or 1)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9)
    return figure
