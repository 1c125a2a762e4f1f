import made
import pytest

from memwatch.gate.baselines import baseline_of
from memwatch.gate.comparison import Gate
from memwatch.model import Diagnosis, Failure, Holder, Leak, Site

HOSTILE = "=1+1 <script>alert(1)</script> ]]> a|b `c` $x^$ [bold]d \x1b[31m\x00\r\n::warning::e"


@pytest.fixture(scope="session")
def hostile_run():
    site = Site(file=f"a,b:{HOSTILE}.py", line=7, bytes_per_iteration=900, source=HOSTILE)
    holder = Holder(path=[HOSTILE], expression=HOSTILE, kind="list", items_per_iteration=1)
    leak = Leak(fingerprint="f", bytes_per_iteration=900, share=1, sites=[site], holder=holder)
    failure = Failure("exception", HOSTILE, traceback=f"```\n{HOSTILE}", output=HOSTILE)
    run = made.run(
        made.result("tidy"),
        made.result("unsure", verdict="inconclusive"),
        made.result("broken", verdict="error", summary=HOSTILE, failure=failure),
        made.result(HOSTILE, 900, diagnosis=Diagnosis(sites=[site], leaks=[leak])),
        made.result("x" * 300, 5000),
    )
    return Gate(baseline_of(made.run(made.result(HOSTILE, 100)))).compare(run)
