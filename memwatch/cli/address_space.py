"""Loading NumPy under a limit on the address space, such as `ulimit -v` sets."""

import importlib
import os
import sys

from memwatch.units import format_size


def load_numpy_if_limited() -> None:
    """Raises ImportError where NumPy does not fit.

    Its BLAS library would end the process with code 1, which means a leak. No handler can catch
    that, so a copy of this process tries first.
    """
    if sys.platform != "linux" or "numpy" in sys.modules:
        return
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            importlib.import_module("numpy")
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        raise ImportError(f"NumPy does not load in {format_size(limit)} of address space")
    importlib.import_module("numpy")
