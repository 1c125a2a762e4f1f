"""torch.*: each catalogued leak of PyTorch, and beside it the same work with the work-around."""

import collections
import itertools
import warnings
from collections.abc import Callable
from typing import Any

from memwatch import ExpectedLeak, scenario

Step = Callable[[], object]


def _leaks(name: str, bytes_per_iteration: int) -> Callable[[Callable[[], Step]], object]:
    mark = ExpectedLeak(bytes_per_iteration, "it reproduces a catalogued leak")
    return scenario(f"torch.{name}", full_iterations=20, expected_leak=mark)


def _fixes(name: str) -> Callable[[Callable[[], Step]], object]:
    return scenario(f"torch.{name}Fixed", full_iterations=20)


def _model_and_batch() -> tuple[Any, Any]:
    import torch

    layers = torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16)
    return torch.nn.Sequential(*layers), torch.ones(8, 16)


def _summing(keep: Callable[[Any], Any]) -> Step:
    model, batch = _model_and_batch()
    total = 0.0

    def step() -> None:
        nonlocal total
        loss = model(batch).square().mean()
        loss.backward()
        total += keep(loss)

    return step


@_leaks("KeptGraph", 6_000)
def kept_graph() -> Step:
    """Each loss is added to a total."""
    return _summing(lambda loss: loss)


@_fixes("KeptGraph")
def kept_graph_fixed() -> Step:
    """Each loss.item() is added to a total."""
    return _summing(lambda loss: loss.item())


def _recurrent(*, detaches: bool) -> Step:
    model, state = _model_and_batch()

    def step() -> None:
        nonlocal state
        state = model(state.detach() if detaches else state)
        # For the last layer alone, or each call would take longer than the one before.
        state.sum().backward(inputs=[model[2].bias], retain_graph=not detaches)

    return step


@_leaks("RetainGraph", 6_000)
def retain_graph() -> Step:
    """A state is carried from call to call, with retain_graph=True."""
    return _recurrent(detaches=False)


@_fixes("RetainGraph")
def retain_graph_fixed() -> Step:
    """The state is detached on each call."""
    return _recurrent(detaches=True)


@_leaks("CreateGraph", 25_000)
def create_graph() -> Step:
    """backward(create_graph=True)."""
    model, batch = _model_and_batch()
    warnings.filterwarnings("ignore", "Using backward")
    return lambda: model(batch).square().mean().backward(create_graph=True)


@_fixes("CreateGraph")
def create_graph_fixed() -> Step:
    """torch.autograd.grad(create_graph=True)."""
    import torch

    model, batch = _model_and_batch()
    weights = list(model.parameters())
    return lambda: torch.autograd.grad(model(batch).square().mean(), weights, create_graph=True)


def _hooking(*, removes: bool) -> Step:
    model, batch = _model_and_batch()

    def step() -> None:
        outputs: dict[str, object] = {}
        handle = model[0].register_forward_hook(lambda *call: outputs.update(shape=call[2].shape))
        model(batch)
        if removes:
            handle.remove()

    return step


@_leaks("AddedHooks", 500)
def added_hooks() -> Step:
    """A forward hook is registered on each call."""
    return _hooking(removes=False)


@_fixes("AddedHooks")
def added_hooks_fixed() -> Step:
    """The hook is removed after each call."""
    return _hooking(removes=True)


def _recent_labels(keep: Callable[[Any], Any], most: int | None) -> Step:
    import torch

    loader = torch.utils.data.DataLoader(range(1 << 40), batch_size=4, num_workers=1)
    batches, labels = iter(loader), collections.deque[Any](maxlen=most)
    return lambda: labels.append(keep(next(batches)))


# It has no mark, because a mark covers memory, and this leaks descriptors.
@scenario("torch.SharedTensors", full_iterations=20)
def shared_tensors() -> Step:
    """Each batch from a loader's worker is kept."""
    return _recent_labels(lambda labels: labels, None)


@_fixes("SharedTensors")
def shared_tensors_fixed() -> Step:
    """Copies of the latest batches are kept."""
    return _recent_labels(lambda labels: labels.clone(), 100)


def _compiled_for_lengths(*, dynamic: bool) -> Step:
    import torch

    # At the limit, which is 8 by default, PyTorch warns and stops compiling.
    config = torch._dynamo.config
    config.cache_size_limit = config.accumulated_cache_size_limit = 1 << 20
    score = torch.compile(lambda tokens: (tokens * tokens).sum(), backend="eager", dynamic=dynamic)
    lengths = itertools.count()
    return lambda: score(torch.ones(2 + next(lengths) % 4096))


@_leaks("Recompiling", 100_000)
def recompiling() -> Step:
    """A function is compiled for each new length."""
    return _compiled_for_lengths(dynamic=False)


@_fixes("Recompiling")
def recompiling_fixed() -> Step:
    """The function is compiled once, with dynamic=True."""
    return _compiled_for_lengths(dynamic=True)


@_leaks("CompileEachTrial", 70_000)
def compile_each_trial() -> Step:
    """Each trial compiles a model of its own."""
    import torch

    def trial() -> None:
        torch.compiler.reset()
        torch.compile(torch.nn.Linear(4, 4), backend="eager")(torch.ones(4))

    return trial


@_fixes("CompileEachTrial")
def compile_each_trial_fixed() -> Step:
    """One model is compiled, and each trial resets its weights."""
    import torch

    model = torch.nn.Linear(4, 4)
    compiled = torch.compile(model, backend="eager")

    def trial() -> None:
        model.reset_parameters()
        compiled(torch.ones(4))

    return trial
