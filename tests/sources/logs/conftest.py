import io

import pytest

from memwatch.judge.conclusion import conclude
from memwatch.model import Environment
from memwatch.model.events import Started
from memwatch.model.options import Options
from memwatch.sources.logs.reader import LogReader


@pytest.fixture(scope="session")
def diagnose():
    def diagnose(content, **options):
        content = content if isinstance(content, bytes) else content.encode()
        started = Started.of("log", "log", Options(), Environment(python="3.11"))
        journals = LogReader(io.BytesIO(content), started, **options).journals()
        results = [conclude(journal, Options()) for journal in journals]
        return results[0] if len(results) == 1 else results

    return diagnose
