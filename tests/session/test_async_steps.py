"""Steps and tests that are coroutines."""

import asyncio
import sys

import pytest

import memwatch


def test_every_call_is_awaited_on_one_event_loop_which_is_then_closed():
    loops, kept = set(), []

    async def handle():
        await asyncio.sleep(0)
        loops.add(asyncio.get_running_loop())
        kept.append(bytes(5000))

    result = memwatch.MemoryMonitor().execute(10, 50, lambda: handle())
    assert (result.verdict, len(kept)) == ("leak", 500)
    (loop,) = loops
    assert loop.is_closed()


def test_inside_a_running_loop_it_is_refused():
    async def measure():
        memwatch.MemoryMonitor().execute(3, 10, lambda: asyncio.sleep(0))

    with pytest.raises(memwatch.MemwatchError, match="inside a running event loop"):
        asyncio.run(measure())


def test_the_marker_repeats_an_async_test(project):
    project.write(
        "test_mine.py",
        """
        import asyncio, pytest
        kept = []

        @pytest.mark.no_leak(epochs=10, iterations=100)
        async def test_leaks():
            await asyncio.sleep(0)
            kept.append(bytes(5000))

        @pytest.mark.no_leak(epochs=10, iterations=100)
        async def test_clean(tmp_path):
            await asyncio.sleep(0)
        """,
    )
    printed = project.call(sys.executable, "-m", "pytest").stdout
    assert "1 failed, 1 passed" in printed
    assert "test_mine.py:7   kept.append(bytes(5000))" in printed
