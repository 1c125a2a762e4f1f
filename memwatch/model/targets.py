"""What to measure, in a form that can be sent to a worker."""

import os

from msgspec import Struct

from memwatch.model.run import Expected

DEFAULT_FULL_ITERATIONS = 1000


class Builtin(Struct, frozen=True, tag=True):
    name: str


class Attribute(Struct, frozen=True, tag=True):
    """A function in a file or a module."""

    name: str
    source: str
    attribute: str


class Registered(Struct, frozen=True, tag=True):
    """A scenario that a user's file registers."""

    name: str
    source: str
    function: str = ""


class Snippet(Struct, frozen=True, tag=True):
    """Code from the command line. Its name is that code."""

    name: str
    setup: str


class ModelFile(Struct, frozen=True, tag=True):
    """A `.keras` file or a SavedModel folder."""

    name: str
    path: str


CodeTarget = Builtin | Attribute | Registered | Snippet
Target = CodeTarget | ModelFile


class Listing(Struct, frozen=True):
    """What is known of a scenario without running it."""

    name: str
    description: str = ""
    full_iterations: int = DEFAULT_FULL_ITERATIONS
    expected_leak: Expected | None = None
    function: str = ""
    """The name of the function that sets it up."""


class Workload(Struct, frozen=True, kw_only=True):
    """How a target that is a model becomes a step."""

    batch_size: int = 8
    """For each replica."""
    strategy: str = "default"
    replicas: int = 1
    cluster: str | None = None
    """The TF_CONFIG of this worker."""
    has_own_strategy: bool = False
    train: bool = False
    """Whether a model file is trained. A scenario's model is trained if it is compiled."""
    shapes: dict[str, tuple[int, ...]] = {}
    """Sizes without the batch, by the input's name. Those under "" are for any input."""
    imports: tuple[str, ...] = ()
    signature: str | None = None


def is_file(source: str) -> bool:
    """Whether a source is written as a path, and not as the name of a module."""
    return source.endswith(".py") or "/" in source or os.sep in source
