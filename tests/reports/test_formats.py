"""Each format, read back by a parser, with users' text that tries to be markup."""

import csv
import io
import re
from xml.etree import ElementTree

import made
import pytest
from markdown_it import MarkdownIt
from matplotlib.image import imread
from rich.console import Console

from memwatch.reports.chart import render_chart
from memwatch.reports.folder import write_report
from memwatch.reports.formats import FORMATS
from memwatch.reports.terminal import print_run

SHOWN = r"=1+1 <script>alert(1)</script> ]]> a|b `c` $x^$ [bold]d \x1b[31m\x00\r\n::warning::e"


def rendered(name, run):
    return FORMATS[name].render(run).decode()


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_carries_a_control_character(hostile_run, name):
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", rendered(name, hostile_run))


def test_the_terminal_shows_text_as_text(hostile_run):
    console = Console(file=io.StringIO(), width=1000)
    print_run(hostile_run, console, verbose=True)
    output = console.file.getvalue()
    assert f"leak (regressed)  {SHOWN}  900 B per iteration" in output
    assert "\x1b" not in output
    assert not any(line.lstrip().startswith("::") for line in output.splitlines())


def test_junit_counts_an_inconclusive_result_as_a_failure(hostile_run):
    suite = ElementTree.fromstring(rendered("junit", hostile_run)).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["5", "3", "1"]
    assert suite[3].get("name") == SHOWN
    assert "allocated at" in suite[3].find("failure").text


def test_markdown_keeps_its_table_and_makes_no_markup(hostile_run):
    html = MarkdownIt("commonmark").enable("table").render(rendered("markdown", hostile_run))
    page = ElementTree.fromstring(f"<page>{html}</page>")
    rows = [["".join(cell.itertext()) for cell in row] for row in page.findall("table/tbody/tr")]
    assert [row[0] for row in rows] == [*["leak (regressed)"] * 2, "error", "inconclusive", "clean"]
    assert rows[1][1] == SHOWN
    assert not page.findall(".//script")
    assert len(page.findall("pre")) == 5


def test_an_annotation_sits_on_the_leaking_line(hostile_run):
    lines = rendered("github", hostile_run).splitlines()
    assert len(lines) == 4
    properties = dict(
        p.split("=", 1) for p in lines[1].removeprefix("::error ").split("::")[0].split(",")
    )
    assert properties["file"].startswith("a%2Cb%3A=1+1")
    assert properties["line"] == "7"


def test_csv_has_every_sample_and_no_formula(hostile_run):
    rows = list(csv.DictReader(io.StringIO(rendered("csv", hostile_run))))
    assert len(rows) == 5 * 11
    assert (rows[34]["scenario"], rows[34]["iteration"], rows[34]["heap"]) == (
        f"'{SHOWN}",
        "1000",
        "200900000",
    )


def test_a_chart_labels_what_it_draws_and_takes_no_name_for_a_formula(hostile_run):
    result = hostile_run.results[3]
    drawing = ElementTree.fromstring(render_chart(result, "svg"))
    texts = {element.text for element in drawing.iter("{http://www.w3.org/2000/svg}text")}
    assert {"live heap", "fitted rate", "baseline", "warm-up", "iterations"} <= texts
    assert any(text.startswith("=1+1 <script>") for text in texts)
    assert imread(io.BytesIO(render_chart(result, "png"))).std() > 0


def test_names_cannot_leave_the_folder_or_overwrite_each_other(tmp_path):
    write_report(made.run(*map(made.result, ("../a", "/A", "a"))), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.rglob("*.png")) == ["A+2.png", "a+3.png", "a.png"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
