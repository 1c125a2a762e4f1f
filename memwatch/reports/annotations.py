"""GitHub Actions workflow commands, which put each failure on its line in a pull request."""

from memwatch.model import Result, Run
from memwatch.reports import wording
from memwatch.reports.text import one_line, printable


def render_annotations(run: Run) -> str:
    failing = [result for result in wording.worst_first(run.results) if result.exit_code]
    return "".join(_command(result, place) for result in failing for place in _places(result))


def _places(result: Result) -> list[dict[str, str]]:
    """The first line of each leak, or no location if none is known."""
    leaks = result.diagnosis.leaks if result.diagnosis else []
    sites = [site for leak in leaks for site in leak.sites[:1]]
    sites = sites or (result.diagnosis.sites[:1] if result.diagnosis else [])
    lines = dict.fromkeys((site.file, site.line) for site in sites)
    return [{"file": one_line(file), "line": str(line)} for file, line in lines] or [{}]


def _command(result: Result, place: dict[str, str]) -> str:
    title = f"memwatch: {wording.verdict_label(result)} in {one_line(result.name, 200)}"
    properties = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in (place | {"title": title}).items()
    )
    return f"::error {properties}::{_escaped(printable(wording.plain_text(result)))}\n"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\n", "%0A")
