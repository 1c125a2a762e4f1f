"""The saved types. Everything that is measured ends here, and every report starts here."""

from memwatch.model.baseline import BaselineEntry, Change, Comparison, Rate
from memwatch.model.diagnosis import Diagnosis, Grower, Holder, KnownLeak, Leak, Remedy, Site
from memwatch.model.job import Call, Drift, Job, Performance, Plan, Strategy
from memwatch.model.log_findings import AllocationGroup, Forecast, LogFindings, Oddity, OddityKind
from memwatch.model.measurement import (
    FEWEST_EPOCHS,
    HEAP_SIGNALS,
    SIGNALS,
    Cap,
    Growth,
    Instrument,
    Sample,
    Signal,
    SignalName,
    Verdict,
)
from memwatch.model.run import FORMAT, Environment, Expected, Failure, Result, Run

__all__ = [
    "FEWEST_EPOCHS",
    "FORMAT",
    "HEAP_SIGNALS",
    "SIGNALS",
    "AllocationGroup",
    "BaselineEntry",
    "Call",
    "Cap",
    "Change",
    "Comparison",
    "Diagnosis",
    "Drift",
    "Environment",
    "Expected",
    "Failure",
    "Forecast",
    "Grower",
    "Growth",
    "Holder",
    "Instrument",
    "Job",
    "KnownLeak",
    "Leak",
    "LogFindings",
    "Oddity",
    "OddityKind",
    "Performance",
    "Plan",
    "Rate",
    "Remedy",
    "Result",
    "Run",
    "Sample",
    "Signal",
    "SignalName",
    "Site",
    "Strategy",
    "Verdict",
]
