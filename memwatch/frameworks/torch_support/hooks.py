"""Reporting PyTorch's module calls, optimizer steps and `DataLoader` epochs to the agent.

`torch.compile` reads the Python code that runs under it, and would compile ours or break its graph
there. So each hook is marked as code to skip, and does nothing while compiled code runs.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from memwatch.frameworks.hooks import Listener, contained, hook_call, this_thread
from memwatch.hook_registry import Hooks


def hook_torch(torch: Any, listener: Listener) -> None:
    """An unknown version raises AttributeError before anything is changed."""
    frames, loaders = torch._C._dynamo.eval_frame, torch.utils.data.dataloader
    # The compiler reads the first as True. The second tells whether it is waiting for frames.
    is_compiling, compiler = torch.compiler.is_dynamo_compiling, frames.get_eval_frame_callback

    def before_step(optimizer: object, args: object, kwargs: object) -> None:
        if not (is_compiling() or compiler() is not None or this_thread.is_in_call):
            contained(listener, listener.on_step, id(optimizer), sys._getframe(1))

    def after_iter(loader: Any, iterator: Any, caller: FrameType) -> None:
        if torch.is_grad_enabled() and isinstance(iterator, loaders._BaseDataLoaderIter):
            batches = _length(loader)
            left = functools.partial(_share_left, weakref.ref(iterator), batches)
            listener.on_epoch(f"{batches} batches", caller, left)

    def hook(kind: Any, method: str, what: str, unit: str = "call", after: Any = None) -> None:
        plain = getattr(kind, method)
        hook_call(kind, method, what, listener, unit=unit, after=after)
        reporting = getattr(kind, method)

        @functools.wraps(plain)
        def outside_the_compiler(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return plain(self, *args, **kwargs)
            is_quiet = this_thread.is_in_call or compiler() is not None
            try:
                return (plain if is_quiet else reporting)(self, *args, **kwargs)
            except BaseException as error:
                # The same as `hide_our_frame`, which the compiler would pick up.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        _never_compile(frames, outside_the_compiler)
        listener.hooks.patch(kind, method, outside_the_compiler)

    _never_compile(frames, before_step)
    _hook_optimizers(sys.modules["torch.optim.optimizer"], before_step, listener.hooks)
    hook(torch.nn.Module, "__call__", "a module")
    hook(loaders.DataLoader, "__iter__", "a DataLoader", "epoch", after_iter)
    hook(loaders._BaseDataLoaderIter, "__next__", "a DataLoader", "batch")


def _length(loader: Any) -> int | None:
    """A sampler of the job's own is not asked, because it might shuffle in order to answer."""
    samplers = [each for each in (loader.sampler, loader.batch_sampler) if each is not None]
    if not all(type(each).__module__.startswith("torch.") for each in samplers):
        return None
    try:
        return len(samplers[-1])
    except (TypeError, NotImplementedError):  # an iterable dataset
        return None


def _share_left(iterator: Callable[[], Any], batches: int | None) -> float | None:
    done = getattr(iterator(), "_num_yielded", None)
    if done is None:
        return None
    return max(1, batches - done) / batches if batches else 0.0  # the last batch is still at work


def _hook_optimizers(module: Any, before_step: Callable[..., None], hooks: Hooks) -> None:
    """A step that is under way fails if its hooks change, unless ours is the only one."""
    others = getattr(module, "_global_optimizer_pre_hooks", {})
    if not others:
        handle = module.register_optimizer_step_pre_hook(before_step)
        hooks.add("register_optimizer_step_pre_hook", lambda: len(others) > 1 or handle.remove())


def _never_compile(frames: Any, function: Callable[..., object]) -> None:
    if hasattr(frames, "skip_code"):  # older releases
        frames.skip_code(function.__code__)
        return
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)
