"""Every kind of edit, and the search for those that fit a cause."""

from collections.abc import Callable
from typing import NamedTuple

from memwatch.fix.edit import Cause, Edit
from memwatch.fix.edits import (
    cancel_task,
    close_figure,
    copy_view,
    detach,
    drop,
    drop_traceback,
    keep_number,
    limit_cache,
    limit_dict,
    pass_tensor,
    remove_hook,
    trim,
    workarounds,
)
from memwatch.fix.source import Unsafe

_MOST_WITHOUT_EDIT = 0.25

# Each gives None if it is not meant for the cause, and raises Unsafe if it is, but has no proof.
# Those that leave no growth come before those that make each item smaller.
_KINDS: tuple[Callable[[Cause], Edit | None], ...] = (
    close_figure.derive,
    remove_hook.derive,
    cancel_task.derive,
    limit_cache.derive,
    limit_dict.derive,
    drop.derive,
    trim.derive,
    keep_number.derive,
    detach.derive,
    copy_view.derive,
    drop_traceback.derive,
    pass_tensor.derive,
    workarounds.reduce_retracing,
    workarounds.predict_on_batch,
    workarounds.numpy_function,
    workarounds.print_tensors,
)


class Found(NamedTuple):
    edits: list[Edit]
    """The best comes first."""
    obstacles: list[str]
    """Why other edits are not safe."""


def edits_for(cause: Cause) -> Found:
    found = Found([], [])
    for derive in _KINDS:
        try:
            edit = derive(cause)
        except Unsafe as obstacle:
            found.obstacles.extend({str(obstacle)} - {*found.obstacles})
        else:
            found.edits.extend([edit] if edit and edit.changes else [])
    return found


def is_worth_trying(causes: list[Cause], found: list[Found]) -> bool:
    """Shares are rough, so the measurement decides, unless much of the growth has no edit."""
    left = sum(c.leak.share for c, each in zip(causes, found, strict=True) if not each.edits)
    has_edits = any(each.edits for each in found)
    return has_edits and left <= _MOST_WITHOUT_EDIT * sum(cause.leak.share for cause in causes)
