"""assert_no_leak"""

from collections.abc import Callable

from memwatch.model import Result
from memwatch.model.options import Options
from memwatch.reports.text import printable
from memwatch.reports.wording import plain_text
from memwatch.session.in_process import measure_here
from memwatch.testing.captures import Captures, unreported_subtests
from memwatch.units import parse_size


def assert_no_leak(
    step: Callable[[], object],
    *,
    epochs: int | None = None,
    iterations: int | None = None,
    budget: float | str | None = None,
    tolerance: float | str = 0,
    allow_known: bool = False,
    explain: bool = True,
) -> Result:
    """Call `step` many times in this process, and return the result if it does not leak.

    Raises AssertionError, with the explanation, on a leak and on an inconclusive result.
    """
    __tracebackhide__ = True
    options = Options().updated(
        epochs=epochs,
        iterations=iterations,
        budget=budget,
        tolerance=parse_size(tolerance),
        allow_known=allow_known,
        explain=explain,
    )
    with unreported_subtests():
        result = measure_here(step, options, before_each=Captures().rewind)
    if result.exit_code:
        raise AssertionError(printable(plain_text(result)))
    return result
