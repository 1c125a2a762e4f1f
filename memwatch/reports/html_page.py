"""One page that needs no network and runs no script."""

import base64
import functools
from importlib import resources

import jinja2

from memwatch.model import Result, Run
from memwatch.reports import wording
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
    )


def render_fragment(results: list[Result]) -> str:
    """For a notebook: it brings no style sheet, which would reach the other cells."""
    template = _template("fragment.html")
    return template.render(results=results, wording=wording, chart=_chart_address)


def _chart_address(result: Result) -> str:
    # As an image, a drawing can neither clash with another's ids nor reach the page.
    drawing = render_chart(result, "svg", titled=False)
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing).decode()}"


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    source = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return environment.from_string(source)
