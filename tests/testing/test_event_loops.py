"""The marker under the plugins that run async tests on an event loop of their own."""

import sys

import pytest

TESTS = """
import asyncio, pytest, pytest_asyncio
pytestmark = [pytest.mark.{marker}, pytest.mark.no_leak(epochs=10, iterations=100)]
kept = []

@pytest.fixture
def anyio_backend():
    return "asyncio"

@{fixture}
async def echo():
    requests = asyncio.Queue()

    async def serve():
        while True:
            (await requests.get()).set_result("answer")

    async def ask():
        requests.put_nowait(answer := asyncio.get_running_loop().create_future())
        return await asyncio.wait_for(answer, 10)

    server = asyncio.create_task(serve())
    yield ask
    server.cancel()

async def test_clean(echo):
    assert await echo() == "answer"

async def test_leaks(echo):
    kept.append(await echo() * 1000)

class TestInAClass:
    async def test_wrong(self, echo):
        assert await echo() == "question"
"""


@pytest.mark.parametrize(
    ("marker", "fixture"), [("anyio", "pytest.fixture"), ("asyncio", "pytest_asyncio.fixture")]
)
def test_a_test_is_repeated_on_the_loop_of_its_fixtures(project, marker, fixture):
    project.write("test_mine.py", TESTS.format(marker=marker, fixture=fixture))
    printed = project.call(sys.executable, "-m", "pytest").stdout
    assert "2 failed, 1 passed" in printed, printed[-3000:]
    assert f"test_mine.py:{project.line_of('test_mine.py', 'kept.append')}   kept" in printed
    assert "assert 'answer' == 'question'" in printed
