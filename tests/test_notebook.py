"""`%%memwatch` in a real Jupyter kernel."""

import base64
import html
import os
import re
import sys
from dataclasses import dataclass, field

import pytest
from jupyter_client.manager import start_new_kernel


@dataclass
class Cell:
    name: str = ""
    printed: str = ""
    shown: list[dict[str, str]] = field(default_factory=list)
    error: str = ""

    @property
    def verdict(self):
        assert not self.error, self.error
        return self.shown[-1]["text/plain"]


class Notebook:
    def __init__(self, client):
        self._client = client

    def run(self, source):
        cell = Cell()

        def collect(message):
            content = message["content"]
            match message["msg_type"]:
                case "execute_input":
                    cell.name = f"In[{content['execution_count']}]"
                case "stream":
                    cell.printed += content["text"]
                case "display_data" | "execute_result":
                    cell.shown.append(content["data"])
                case "error":
                    cell.error = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))

        self._client.execute_interactive(
            source, output_hook=collect, stop_on_error=False, timeout=300
        )
        return cell


@pytest.fixture(scope="module")
def notebook(shared_project):
    folder = str(shared_project.folder)
    own_folders = {"IPYTHONDIR": folder, "JUPYTER_RUNTIME_DIR": folder}
    manager, client = start_new_kernel(cwd=folder, env=os.environ | own_folders)
    try:
        notebook = Notebook(client)
        assert not notebook.run("%load_ext memwatch").error
        yield notebook
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_leak_is_shown_with_its_line_holder_and_chart(notebook):
    notebook.run("kept = []")
    cell = notebook.run("%%memwatch\n\nsize = 2000\nkept.append(bytes(size) + b'<b>');")
    assert cell.verdict.startswith(f"leak  {cell.name}  2")
    assert f"allocated at  {cell.name}, line 4   kept.append(" in cell.verdict
    assert re.search(r"held by +__main__\.kept ", cell.verdict)
    page = cell.shown[-1]["text/html"]
    assert f"{cell.name}, line 4   kept.append(bytes(size) + b'<b>')" in html.unescape(page)
    assert "&lt;b&gt;" in page
    assert b"<svg" in base64.b64decode(re.search(r'base64,([^"]+)"', page)[1])
    assert notebook.run("del kept; print(size)").printed == "2000\n"


def test_a_line_in_an_earlier_cell_has_that_cells_number(notebook):
    earlier = notebook.run("log = []\ndef step():\n    log.append(bytes(3000))")
    assert f"{earlier.name}, line 3   log.append(" in notebook.run("%%memwatch\nstep()").verdict
    notebook.run("log.clear()")


def test_output_is_shown_once_and_is_not_a_leak(notebook):
    notebook.run("import logging; logging.basicConfig()")
    cell = notebook.run(
        "%%memwatch\nprint('x' * 500)\nlogging.warning('careful')\ndisplay('a table')\n%pwd"
    )
    assert cell.verdict.startswith("clean")
    assert (cell.printed.count("x" * 500), cell.printed.count("careful")) == (1, 1)
    assert len(cell.shown) == 2
    assert notebook.run("print('again')").printed == "again\n"


def test_flags_set_the_length_and_the_tolerance(notebook):
    notebook.run("calls = []")
    flags = "--epochs 5 --iterations 200 --tolerance 1MB --no-explain"
    cell = notebook.run(f"%%memwatch {flags}\ncalls.append(bytes(2000))")
    assert not cell.verdict.startswith("leak  ")
    assert notebook.run("print(len(calls))").printed == "1001\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("%%memwatch --budgte 3\npass", "--budget"),
        ("%%memwatch --budget soon\npass", "soon"),
        ("%%memwatch --epochs 1\npass", "a verdict needs at least"),
        ("%%memwatch 'open\npass", "quotation"),
        ("%%memwatch\n# nothing", "has no code"),
        ("%%memwatch\nawait later()", "`await`"),
    ],
)
def test_bad_usage_gets_one_line(notebook, source, cause):
    cell = notebook.run(source)
    assert cause in cell.printed
    assert len(cell.printed.splitlines()) == 1
    assert not (cell.error or cell.shown)


@pytest.mark.parametrize(
    ("code", "kind"), [("1 / next(divisors)", "ZeroDivisionError"), ("1 +", "SyntaxError")]
)
def test_an_error_in_the_cell_points_at_its_line(notebook, code, kind):
    notebook.run("divisors = iter([3, 2, 1, 0])")
    cell = notebook.run(f"%%memwatch\npass\n{code}")
    assert f"{cell.name}, line 3" in cell.error
    assert kind in cell.error
    assert "in_process" not in cell.error and "_measure" not in cell.error


def test_an_interrupt_gives_the_kernel_back_as_it_was(notebook):
    notebook.run("import gc, itertools, os, signal; count = itertools.count()")
    frozen = notebook.run("print(gc.get_freeze_count() > 1000)").printed
    cell = notebook.run("%%memwatch\nif next(count) == 50: os.kill(os.getpid(), signal.SIGINT)")
    assert "KeyboardInterrupt" in cell.error
    assert notebook.run("print(gc.get_freeze_count() > 1000)").printed == frozen


def test_importing_memwatch_does_not_import_ipython(project):
    check = "import memwatch, sys; print({'IPython', 'numpy', 'click'} & set(sys.modules))"
    assert project.call(sys.executable, "-c", check).stdout == "set()\n"
