"""Saving the `state_dict` of a running job's module."""

import gc
import os
from pathlib import Path
from typing import Any


def save_state(torch: Any, path: Path, model: Any) -> bool:
    """Saves that module, or else the largest one. Returns whether there was one to save."""
    if not isinstance(model, torch.nn.Module):
        model = _largest_module(torch)
    if model is None:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        torch.save(_unwrapped(torch, model).state_dict(), draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def _largest_module(torch: Any) -> Any:
    """One that is being trained wins over a frozen one, and a parent over its only child."""

    def size(module: Any) -> tuple[int, int, int]:
        weights = [w for w in module.parameters() if not torch.nn.parameter.is_lazy(w)]
        trained = sum(weight.numel() for weight in weights if weight.requires_grad)
        return trained, sum(weight.numel() for weight in weights), len(list(module.modules()))

    modules = [
        value
        for value in gc.get_objects()
        if type.__subclasscheck__(torch.nn.Module, type(value)) and "_modules" in vars(value)
    ]
    largest = max(modules, key=size, default=None)
    return largest if largest is not None and size(largest)[1] else None


def _unwrapped(torch: Any, model: Any) -> Any:
    """The wrappers put a prefix before each key, and the plain model would refuse the file."""
    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    if isinstance(model, parallel):
        return _unwrapped(torch, model.module)
    compiled = model._modules.get("_orig_mod")
    return model if compiled is None else _unwrapped(torch, compiled)
