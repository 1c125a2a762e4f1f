"""The signals of the process and of its active frameworks, read together."""

from collections.abc import Callable

from msgspec.structs import replace

from memwatch.frameworks import registry
from memwatch.model import Sample, SignalName
from memwatch.probes.sampler import Sampler


def take_sample(sampler: Sampler, iteration: int, seconds: float) -> Sample:
    return replace(
        sampler.sample(iteration, seconds),
        device=registry.device_bytes(),
        device_reserved=registry.reserved_device_bytes(),
        functions=registry.registered_functions(),
    )


def wait_for_devices() -> None:
    """Call it before a sample, on the thread that runs the loop."""
    for framework in registry.active():
        framework.synchronize()


def quick_counters(sampler: Sampler) -> dict[SignalName, Callable[[], float]]:
    return sampler.counters() | {"device": lambda: registry.device_bytes() or 0}
