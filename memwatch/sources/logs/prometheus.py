"""The JSON that Prometheus answers to a range query, at /api/v1/query_range."""

import re

import msgspec

from memwatch.errors import MemwatchError, nearest
from memwatch.sources.logs import names
from memwatch.sources.logs.cells import LARGEST_FIGURE
from memwatch.sources.logs.curves import Choices, Curve, CurveFile, Meaning, check_series_count
from memwatch.whole_files import too_deep

_START = re.compile(r"\s*(?:(?:```|//).*\s*)?[{\[]")
_KEY = re.compile(r'"(?:resultType|errorType)"\s*:|"values"\s*:\s*\[\s*\[')
_NAME = "__name__"
# A container that is restarted keeps its pod, and gets new values of these.
_CONTAINER_LABELS = ("id", "name", "uid", "container_id")


class _Series(msgspec.Struct, eq=False):
    metric: dict[str, str | None] = {}
    values: msgspec.Raw = msgspec.Raw(b"[]")
    """Decoded one series at a time, to keep memory low."""


class _Data(msgspec.Struct, rename="camel"):
    result_type: str = "matrix"
    result: msgspec.Raw = msgspec.Raw(b"[]")


class _Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""


def is_prometheus(start: str) -> bool:
    return bool(_START.match(start) and _KEY.search(start))


def read_prometheus(content: bytearray, choices: Choices, name: str) -> CurveFile:
    try:
        every = _series(msgspec.json.decode(content, type=_Answer), name)
        chosen = _memory_series(every, choices.column, name)
        check_series_count(len(chosen), name)
        labels = _labels(chosen, choices.labels, name)
        curves = [_curve(series, labels, is_chosen=True) for series in chosen]
        beside = ("limit",) if choices.column else ("limit", "cache")
        others = [_curve(s, labels) for s in every if s not in chosen and _meaning(s) in beside]
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        raise MemwatchError(
            f"{name} is not the JSON of a Prometheus range query ({error}); "
            "save the answer of /api/v1/query_range whole and unchanged"
        ) from None
    curves = [curve for curve in curves if len(curve.envelope)]
    if not curves:
        raise MemwatchError(f"{name} has no samples; check the query and its range of time")
    curves += [curve for curve in others if len(curve.envelope)]
    left_out = sorted({_metric(series) for series in every} - {curve.column for curve in curves})
    return CurveFile("Prometheus range query", curves, "Unix time", left_out=left_out)


def _series(answer: _Answer, name: str) -> list[_Series]:
    if answer.error:
        raise MemwatchError(f"{name} holds an error from Prometheus: {answer.error[:200]}")
    if answer.data is None:
        raise ValueError("it has no `data`")
    if answer.data.result_type != "matrix":
        raise MemwatchError(
            f"{name} has one value for each series, and no curve; ask /api/v1/query_range"
        )
    return msgspec.json.decode(answer.data.result, type=list[_Series])


def _memory_series(every: list[_Series], wanted: str | None, name: str) -> list[_Series]:
    metrics = list(dict.fromkeys(map(_metric, every)))
    if wanted is not None and wanted not in metrics:
        hint = nearest(wanted, metrics) or f"it has {', '.join(metrics[:10])}"
        raise MemwatchError(f"{name} has no metric {wanted!r}; {hint}")
    if wanted:
        return [series for series in every if _metric(series) == wanted]
    kept = [series for series in every if _meaning(series) == "memory"]
    kept = kept or [series for series in every if _meaning(series) == "share"]
    if metrics and not kept:
        raise MemwatchError(
            f"{name}: no metric is plainly memory in use; choose one of "
            f"{', '.join(metrics[:10])} with --column"
        )
    return kept


def _labels(chosen: list[_Series], by: tuple[str, ...], name: str) -> list[str]:
    """Those that the user chose, or else those that differ between the series."""
    keys = sorted({key for series in chosen for key in series.metric} - {_NAME})
    for label in by:
        if label not in keys:
            raise MemwatchError(f"{name} has no label {label!r}; it has {', '.join(keys[:10])}")
    return list(by) or [key for key in keys if len({s.metric.get(key) for s in chosen}) > 1]


def _curve(series: _Series, keys: list[str], *, is_chosen: bool = False) -> Curve:
    metric = _metric(series)
    labels = {key: value for key in keys if (value := series.metric.get(key))}
    curve = Curve(metric, labels, names.stated_unit(metric), on_gpu=names.is_on_gpu(metric))
    curve.place, meaning = _place(series), _meaning(series)
    curve.metric = names.with_kind(metric, curve.place)
    curve.meaning = "memory" if is_chosen and meaning != "share" else meaning
    if "pod" in series.metric:
        curve.labels = {key: labels[key] for key in labels if key not in _CONTAINER_LABELS}
    # Values are strings, because JSON has no NaN or infinity.
    for at, text in msgspec.json.decode(series.values, type=list[tuple[float, str | float]]):
        if abs(size := float(text)) < LARGEST_FIGURE and abs(at) < LARGEST_FIGURE:
            curve.envelope.add(at, size)
    return curve


def _place(series: _Series) -> dict[str, str]:
    return {key: value for key, value in series.metric.items() if value and key != _NAME}


def _meaning(series: _Series) -> Meaning:
    """An expression such as a sum has no name, and the user has asked for its verdict."""
    if not series.metric.get(_NAME):
        return "memory"
    return names.meaning(names.with_kind(_metric(series), _place(series)))


def _metric(series: _Series) -> str:
    return series.metric.get(_NAME) or "value"
