"""The versions on which a result was measured."""

import platform
import sys

from memwatch.frameworks import registry
from memwatch.model import Environment, Instrument
from memwatch.version import __version__


def describe_environment(instrument: Instrument | None = None) -> Environment:
    """A framework that this process has not imported has no version."""
    versions = {name: value for f in registry.active() for name, value in f.versions().items()}
    return Environment(
        python=platform.python_version(),
        allocator=instrument.allocator if instrument else None,
        platform=f"{sys.platform}-{platform.machine()}",
        memwatch=__version__,
        **versions,
    )
