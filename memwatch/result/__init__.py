"""The saved types. Everything that is measured ends here, and every report starts here."""

from memwatch.result.diagnosis import Diagnosis, Grower, Holder, KnownLeak, Leak, Remedy, Site
from memwatch.result.measurement import (
    HEAP_SIGNALS,
    SIGNALS,
    Cap,
    Growth,
    Instrument,
    Sample,
    Signal,
    SignalName,
)
from memwatch.result.run import FORMAT, Environment, Expected, Failure, Result, Run, Verdict

__all__ = [
    "FORMAT",
    "HEAP_SIGNALS",
    "SIGNALS",
    "Cap",
    "Diagnosis",
    "Environment",
    "Expected",
    "Failure",
    "Grower",
    "Growth",
    "Holder",
    "Instrument",
    "KnownLeak",
    "Leak",
    "Remedy",
    "Result",
    "Run",
    "Sample",
    "Signal",
    "SignalName",
    "Site",
    "Verdict",
]
