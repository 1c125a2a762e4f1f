"""How a result shows itself in a notebook.

A notebook asks the result for its HTML, but reports depend on results and not the other way
round. So the package sets the renderer here when it is imported.
"""

from collections.abc import Callable, Sequence
from typing import Any

renderer: Callable[[Sequence[Any]], str] = repr


def notebook_html(results: Sequence[Any]) -> str:
    return renderer(results)
