"""The text formats, by name. Each is imported only when it is asked for."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from memwatch.model import Run


class Format(NamedTuple):
    file_name: str
    module: str
    function: str

    def render(self, run: "Run") -> bytes:
        module = importlib.import_module(f"{__package__}.{self.module}")
        return str(getattr(module, self.function)(run)).encode()


FORMATS = {
    "html": Format("index.html", "html_page", "render_html"),
    "markdown": Format("summary.md", "markdown", "render_markdown"),
    "github": Format("annotations.txt", "annotations", "render_annotations"),
    "junit": Format("junit.xml", "junit", "render_junit"),
    "csv": Format("samples.csv", "samples_csv", "render_csv"),
    "processes": Format("processes.csv", "samples_csv", "render_processes_csv"),
}
RUN_FILE = "run.json"
