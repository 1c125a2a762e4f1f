"""Clearing the global state of whichever Keras the code has imported."""

import sys


def clear_session() -> None:
    for keras in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
        clear = keras.backend.clear_session
        try:
            clear(free_memory=False)  # each sample collects garbage anyway
        except TypeError:  # Keras 2 and early releases of Keras 3
            clear()
