import io

import pytest

from memwatch.sources.logs.diagnose import LogReader


@pytest.fixture(scope="session")
def diagnose():
    def diagnose(content, **options):
        content = content if isinstance(content, bytes) else content.encode()
        results = LogReader(io.BytesIO(content), "log", **options).diagnose()
        return results[0] if len(results) == 1 else results

    return diagnose
