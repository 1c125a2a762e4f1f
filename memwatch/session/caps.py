"""Asking a step for its containers with a cap, once its samples show a leak."""

from collections.abc import Callable

from memwatch.agent.steps.worker_session import STEP_LOOP
from memwatch.judge.conclusion import conclude
from memwatch.model.events import Capped, Event
from memwatch.model.journal import Journal
from memwatch.model.options import Options
from memwatch.sources.steps import MeasuredStep


def check_for_caps(
    step: MeasuredStep, journal: Journal, options: Options, emit: Callable[[Event], None]
) -> None:
    result = conclude(journal, options)
    if result.verdict == "leak":
        emit(Capped(STEP_LOOP, result.iterations, step.find_caps()))
