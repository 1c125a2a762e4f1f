import io

import pytest

from memwatch.model import Environment
from memwatch.model.events import Limit, Started
from memwatch.model.options import Options
from memwatch.session.log_diagnosis import diagnose_log
from memwatch.sources.logs.curves import Choices
from memwatch.sources.logs.reader import LogReader


@pytest.fixture(scope="session")
def diagnose():
    def diagnose(content, **options):
        content = content if isinstance(content, bytes) else content.encode()
        limit = Limit(options.get("limit", 64 << 30), "this machine's memory")
        started = Started.of("log", "log", Options(), Environment(python="3.11"), limit)
        reader = LogReader(io.BytesIO(content), started, Choices(**options))
        results = diagnose_log(reader, Options())
        return results[0] if len(results) == 1 else results

    return diagnose
