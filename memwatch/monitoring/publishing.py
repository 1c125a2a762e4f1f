"""Opening the outputs that the user asked for, and joining them to the watch."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from memwatch import clock

if TYPE_CHECKING:
    from memwatch.model.journal import Journal
    from memwatch.session.alerts import Alert
    from memwatch.session.job import JobSession


class Monitoring(NamedTuple):
    """The flags of the same names."""

    metrics: str | None = None
    on_alert: str | None = None
    tensorboard: Path | None = None


@contextlib.contextmanager
def publishing(chosen: Monitoring) -> Iterator[Callable[["JobSession"], None]]:
    """Refuses what cannot work before the job starts. Call the result with the job's session.

    Each output is imported only for its own flag, because the job waits meanwhile.
    """
    if chosen == Monitoring():
        yield lambda _: None
        return
    from memwatch.monitoring.alert_command import AlertCommand
    from memwatch.monitoring.figures import Figures

    figures = Figures()
    with contextlib.ExitStack() as stack:
        command = None
        if chosen.on_alert is not None:
            command = stack.enter_context(contextlib.closing(AlertCommand(chosen.on_alert)))
        if chosen.metrics is not None:
            from memwatch.monitoring.metrics import serving_metrics

            stack.enter_context(serving_metrics(chosen.metrics, figures))
        if chosen.tensorboard is not None:
            from memwatch.monitoring.tensorboard import writing_scalars

            stack.enter_context(writing_scalars(chosen.tensorboard, figures))

        def join(session: "JobSession") -> None:
            def send(alert: "Alert") -> None:
                if command and alert.kind != "suspected":
                    command.send(_described(alert, session.journal))

            figures.session = session
            session.alerts.listeners.append(send)

        yield join


def _described(alert: "Alert", journal: "Journal") -> dict[str, object]:
    from memwatch.model.processes import MAIN
    from memwatch.monitoring.figures import bytes_per_second, cause_of

    result, child = alert.result, journal.children.get(alert.process)
    process = child.started if child else journal.first_process
    return {
        "event": alert.kind,
        "name": journal.started.name,
        "host": socket.gethostname(),
        "process": process.role if process else MAIN,
        "pid": process.pid if process else None,
        "time": round(clock.calendar(), 3),
        "verdict": result.verdict,
        "signal": result.signal,
        "unit": result.unit,
        "bytes_per_iteration": result.bytes_per_iteration,
        "bytes_per_second": bytes_per_second(result),
        "seconds_until_limit": result.forecast.seconds if result.forecast else None,
        **{key: text or None for key, text in cause_of(result).items()},
        "text": alert.text,
    }
