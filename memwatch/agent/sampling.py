"""The signals of the process and of its active frameworks, read together."""

import contextlib
from collections.abc import Callable

from memwatch import clock
from memwatch.frameworks import registry
from memwatch.frameworks.protocol import Framework
from memwatch.model import Sample, SignalName
from memwatch.probes.sampler import Probe, Sampler

_FRAMEWORK_PROBES = (
    Probe("device", "device memory", registry.device_bytes),
    Probe("device_reserved", "device memory", registry.reserved_device_bytes),
    Probe("functions", "the count of functions", registry.registered_functions),
)
_LONGEST_WAIT_SECONDS, _POLL_SECONDS = 1.0, 0.0005

_not_worth_a_wait: list[Framework] = []


def take_sample(sampler: Sampler, iteration: int, seconds: float) -> Sample:
    return sampler.sample(iteration, seconds, _FRAMEWORK_PROBES)


def wait_for_devices() -> None:
    """Call it before a sample of a step, on the thread that runs the step."""
    for framework in registry.usable():
        framework.synchronize()


def wait_for_results() -> None:
    """Call it before a sample of a job. The results may need the job to go on, so it gives up."""
    for framework in registry.usable():
        deadline = clock.now() + _LONGEST_WAIT_SECONDS
        with contextlib.suppress(RuntimeError):  # the job sees it when it reads the result
            while framework not in _not_worth_a_wait and framework.has_pending_results():
                clock.sleep(_POLL_SECONDS)
                if clock.now() > deadline:
                    _not_worth_a_wait.append(framework)


def quick_counters(sampler: Sampler) -> dict[SignalName, Callable[[], float]]:
    return sampler.counters() | {"device": lambda: registry.device_bytes() or 0}
