"""A log or a file of curves, judged in each way that it can be read."""

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.judge.conclusion import conclude
from memwatch.model import Result, Run
from memwatch.model.options import Options
from memwatch.sources.logs.reader import LogReader


def diagnose_log(reader: LogReader, options: Options) -> list[Result]:
    """Refuses a file that passes when it is read in one way, and fails in another."""
    results, doubts, unsure = [], [], []
    for reading in reader.readings():
        result = conclude(reading.journal, options)
        environment = reading.journal.environment
        for journals, question in reading.alternatives:
            others = [conclude(journal, options) for journal in journals]
            if Run(environment=environment, results=others).exit_code != result.exit_code:
                raise MemwatchError(question)
        if reading.doubt and result.exit_code:
            doubts.append(reading.doubt)
            unsure += [result.log.curve.column] if result.log and result.log.curve else []
        else:
            results.append(result)
    if doubts and not any(result.verdict == "leak" for result in results):
        raise MemwatchError(doubts[0])
    notes = [
        f"column {title!r} grows too, but may not be memory" for title in dict.fromkeys(unsure)
    ]
    return [replace(r, notes=[*r.notes, *notes]) if r.exit_code else r for r in results]
