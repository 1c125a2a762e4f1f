"""How a run tells its caller what is going on."""

from memwatch.model import Diagnosis, Result, Sample
from memwatch.processes.launcher import Launcher


class Observer:
    """Ignores everything. Its methods are called from the threads that drive the workers."""

    def planned(self, names: list[str]) -> None: ...

    def started(self, name: str) -> None: ...

    def progressed(self, name: str, iterations: int, share: float, latest: Sample) -> None: ...

    def judged(self, result: Result) -> None:
        """There is a verdict, and an explanation is still to come."""

    def traced(self, name: str, diagnosis: Diagnosis) -> None:
        """A stage of the explanation has ended, and more may follow."""

    def busy_with(self, name: str, activity: str) -> None: ...

    def printed(self, name: str, text: str) -> None: ...

    def finished(self, result: Result) -> None: ...


def wait_for_import(launcher: Launcher, name: str, observer: Observer) -> None:
    """Waits for the launcher of the scenario with that name, and shows what it is doing."""
    if launcher.preload and not launcher.is_ready:
        observer.busy_with(name, f"importing {launcher.title}")
    observer.printed(launcher.title, launcher.wait_until_ready())
