import numpy as np
import pytest

from memwatch.explain import native_tracing
from memwatch.explain.allocations import TracerUnavailable
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.native_tracing import native_growth


@pytest.mark.slow
def test_what_each_call_replaces_cancels_and_the_leak_stays():
    kept, latest = [], []

    def leak():
        kept.append(np.empty(1000, np.uint8))

    def replace():
        latest[:] = [np.empty(50_000, np.uint8) for _ in range(4)]

    def advance(iterations, seconds):
        calls = iterations if seconds == float("inf") else min(iterations, 8)
        for _ in range(calls):
            leak()
            replace()
        return calls

    found = native_growth(ExplainedLoop(None, advance, None), 1000, with_frames=False)
    rates = {
        name: sum(entry.bytes_per_iteration for entry in found if name in entry.functions)
        for name in ("leak", "replace")
    }
    assert rates["leak"] == pytest.approx(1000, rel=0.2)
    assert rates["replace"] < 100


def test_naming_frames_that_takes_too_long_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr(native_tracing, "NAMING_SECONDS", 0.001)
    with pytest.raises(TracerUnavailable, match="took over"):
        native_tracing._with_frame_names([tmp_path / "capture.bin"])
