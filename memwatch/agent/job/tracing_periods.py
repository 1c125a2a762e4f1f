"""The stretches in which memwatch's own allocations are a part of the process's memory."""


class TracingPeriods:
    def __init__(self) -> None:
        self.changes = 0
        """How often a period has started or ended, so it is odd during one."""

    @property
    def is_running(self) -> bool:
        return bool(self.changes % 2)

    def set_running(self, is_running: bool) -> None:
        self.changes += is_running != self.is_running

    def mark_since(self, changes_before: int) -> int | None:
        """For a sample that began at that count. It is traced if any part of it was."""
        changes = self.changes
        if changes != changes_before and not changes % 2:
            return changes - 1
        return changes or None


periods = TracingPeriods()
"""Tracing is global to the process, so it marks the samples of every agent in it."""
