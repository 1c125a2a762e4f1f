"""A `tf.data` dataset or iterator as a `Pipeline`."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from memwatch.frameworks.pipelines import Pipeline, Stage
from memwatch.model import Cap

_CACHE = "CacheDataset"
_STAGES = {
    "GroupByWindowDataset": Stage(
        "group_by_window",
        "GroupByWindowDataset",
        "windows that are not full yet, one for each key",
        "give group_by_window a few keys that all come again; a window is kept until it is full",
    ),
    "GroupByReducerDataset": Stage(
        "group_by_reducer",
        "GroupByReducerDataset",
        "one state for each key",
        "give group_by_reducer a bounded set of keys",
    ),
    "UniqueDataset": Stage(
        "unique",
        "UniqueDataset",
        "every distinct element so far",
        "apply unique() to a finite part of the stream",
    ),
    _CACHE: Stage(
        "cache",
        "CacheDatasetOp",
        "every element of the first pass",
        "give cache() a file name, or put it before repeat(); it stops only when its input ends",
    ),
}
_SETTLING_ELEMENTS, _WEIGHED_ELEMENTS, _WEIGHING_SECONDS = 16, 2048, 1.0


def pipeline_types() -> tuple[type, ...]:
    homes = {"dataset_ops": "DatasetV2", "iterator_ops": "OwnedIterator"}
    modules = {name: sys.modules.get(f"tensorflow.python.data.ops.{name}") for name in homes}
    return tuple(getattr(module, homes[name]) for name, module in modules.items() if module)


class DataPipeline(Pipeline):
    def __init__(self, value: Any) -> None:
        self._value = value
        self.is_iterator = hasattr(type(value), "get_next")
        self.kind = "tf.data iterator" if self.is_iterator else "tf.data.Dataset"
        self._last = vars(value).get("_dataset") if self.is_iterator else value

    def stages(self) -> list[Stage]:
        names = (_name(dataset) for dataset, _ in _upstream(self._last))
        return [_STAGES[name] for name in names if name in _STAGES]

    def filling_cache(
        self, path: str, advance: Callable[[], int], iterations: int, live: Callable[[], int]
    ) -> Cap | None:
        caches = [entry for entry in _upstream(self._last) if _name(entry[0]) == _CACHE]
        if not (self.is_iterator and caches) or len(caches) < len(self.stages()):
            return None
        # With several caches, as in a zip of inputs and labels, each must end.
        lengths = [int(cache.cardinality()) for cache, _ in caches]
        if min(lengths) <= 0:  # endless, or not known
            return None
        # The sizes come first, because the iterator goes on reading ahead after the step's calls.
        sizes = [_bytes_per_element(cache._inputs()[0], live) for cache, _ in caches]
        reads = self._reads_per_call(advance)
        rate = sum(reads * each * size for (_, each), size in zip(caches, sizes, strict=True))
        # A cache that the set-up has filled is not growing, and does not go with its iterator.
        before = live()
        vars(self._value).pop("_iterator_resource", None)
        rate = min(rate, (before - live()) / iterations)
        items = reads * caches[0][1]
        if rate <= 0 or items * iterations >= lengths[0]:
            return None
        return Cap(
            path, "tf.data cache", round(items * iterations), lengths[0], items, rate / items, False
        )

    def _reads_per_call(self, advance: Callable[[], int]) -> float:
        reads, read = 0, self._value._next_internal

        def counted_read() -> Any:
            nonlocal reads
            reads += 1
            return read()

        self._value._next_internal = counted_read
        try:
            calls = advance()
        finally:
            del self._value._next_internal
        return reads / calls


def _name(dataset: Any) -> str:
    name = type(dataset).__name__.lstrip("_")
    is_in_a_file = name == _CACHE and bytes(getattr(dataset._filename, "_numpy", bytes)())
    return "" if is_in_a_file else name


def _upstream(dataset: Any, each: int = 1) -> Iterator[tuple[Any, int]]:
    """Every stage, with the number of its elements that go into one of the last stage's."""
    if dataset is not None:
        yield dataset, each
        size = vars(dataset).get("_batch_size")
        for source in dataset._inputs():
            yield from _upstream(
                source, each * int(size._numpy()) if hasattr(size, "_numpy") else each
            )


def _bytes_per_element(source: Any, live: Callable[[], int]) -> float:
    """Measured, by filling the start of a second cache."""
    # Autotuning adds a prefetch, which would cache more elements than are counted here.
    options = sys.modules["tensorflow"].data.Options()
    options.autotune.enabled = False
    elements = iter(source.cache().with_options(options))
    for _ in itertools.islice(elements, _SETTLING_ELEMENTS):
        pass
    before, deadline, count = live(), time.monotonic() + _WEIGHING_SECONDS, 0
    for _ in itertools.islice(elements, _WEIGHED_ELEMENTS):
        count += 1
        if time.monotonic() > deadline:
            break
    return max(0, live() - before) / max(1, count)
