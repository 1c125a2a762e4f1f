"""`--metrics`: the figures, served to Prometheus by the watcher."""

import contextlib
import errno
import re
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from memwatch.errors import MemwatchError
from memwatch.monitoring.figures import FIGURES, Figures

_ADDRESS = re.compile(r"(?:(?:\[(.+)\]|([^:\s]*)):)?([0-9]{1,5})")
_LOOPBACK = "127.0.0.1"
_LABELS = ("name", "process")


class _JobCollector(Collector):
    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    def collect(self) -> Iterator[Metric]:
        gauges = {
            key: GaugeMetricFamily(f"memwatch_{key}", meaning, labels=_LABELS)
            for key, meaning in FIGURES.items()
        }
        pids = GaugeMetricFamily("memwatch_process_id", "The pid of the process.", labels=_LABELS)
        causes = InfoMetricFamily(
            "memwatch_cause", "The line and the holder of a leak, once known.", labels=_LABELS
        )
        for process in self._figures.read():
            labels = (self._figures.job_name, process.name)
            for key, value in process.values.items():
                gauges[key].add_metric(labels, value)
            if process.pid:
                pids.add_metric(labels, process.pid)
            if process.cause:
                causes.add_metric(labels, process.cause)
        yield from (*gauges.values(), pids, causes)


@contextlib.contextmanager
def serving_metrics(address: str, figures: Figures) -> Iterator[None]:
    host, port = _parse_address(address)
    # The default registry describes this process, which is only the watcher.
    registry = CollectorRegistry()
    registry.register(_JobCollector(figures))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is taken" if is_taken else getattr(error, "strerror", None) or error
        raise MemwatchError(
            f"cannot serve metrics on {host}:{port}: {cause}; give --metrics another address"
        ) from None
    # A scraper that hangs up would put a traceback among the job's own output.
    server.handle_error = lambda request, client_address: None  # type: ignore[method-assign]
    with server:
        try:
            yield
        finally:
            server.shutdown()


def _parse_address(address: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address.strip())
    if not found or not 0 < int(found[3]) < 1 << 16:
        raise MemwatchError(
            f"--metrics: {address!r} is not an address; write it like 9464 or 0.0.0.0:9464"
        )
    return found[1] or found[2] or _LOOPBACK, int(found[3])
