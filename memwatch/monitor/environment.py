"""The versions that a result holds for."""

import platform
import sys

from memwatch import __version__
from memwatch.model import Environment, Instrument


def describe_environment(instrument: Instrument | None = None) -> Environment:
    return Environment(
        python=platform.python_version(),
        tensorflow=getattr(sys.modules.get("tensorflow"), "__version__", None),
        keras=getattr(sys.modules.get("keras"), "__version__", None),
        allocator=instrument.allocator if instrument else None,
        platform=f"{sys.platform}-{platform.machine()}",
        memwatch=__version__,
    )
