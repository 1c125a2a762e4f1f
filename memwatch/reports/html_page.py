"""One page that needs no network and runs no script."""

import base64
import functools

import jinja2

from memwatch.model import Result, Run
from memwatch.reports import bisect_wording, process_curves, wording
from memwatch.reports.bisect_chart import render_rates
from memwatch.reports.chart import render_chart
from memwatch.reports.text import printable
from memwatch.units import counted


def render_html(run: Run) -> str:
    return _template("page.html").render(
        run=run,
        results=wording.worst_first(run.results),
        wording=wording,
        chart=_chart_address,
        counted=counted,
        process_curves=process_curves,
        bisect_wording=bisect_wording,
        rates_chart=lambda bisect: _address(render_rates(bisect)),
    )


def render_fragment(results: list[Result]) -> str:
    """For a notebook. It has no style sheet, because one would affect the other cells."""
    template = _template("fragment.html")
    return template.render(results=results, wording=wording, chart=_chart_address)


def _chart_address(result: Result) -> str:
    return _address(render_chart(result, "svg", titled=False))


def _address(drawing: bytes) -> str:
    # Inside an image, the SVG's ids and styles cannot affect the page or another chart.
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing).decode()}"


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("memwatch.reports", ""),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)
