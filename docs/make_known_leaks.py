"""Prints known-leaks.md. Run it as: python docs/make_known_leaks.py > docs/known-leaks.md"""

from memwatch.agent.builtin import builtin_scenarios
from memwatch.frameworks.objects import library_catalogue
from memwatch.frameworks.registry import BY_MODULE, SUPPORTED
from memwatch.units import format_size

INTRODUCTION = """\
# Known leaks

memwatch recognises each of these by its call stack, or by what its holder gains. The tests run
every one, and its work-around. To try them on your versions:

    memwatch run 'pitfalls.*'    # TensorFlow and Keras
    memwatch run 'torch.*'
    memwatch run 'jax.*'

Most of TensorFlow's have one root: it builds and caches a kernel of about 36 KB for each distinct
set of op attributes, and never evicts one. Anything that makes an attribute unique on each call
therefore leaks, and `keras.backend.clear_session()` frees most of it. `--allow-known` accepts the
leaks that are a framework's own, and never the pitfalls of usage.

The rates are those that the [scenarios](../scenarios) are marked with. This page is made by
`make_known_leaks.py` from the catalogue of each [framework](../memwatch/frameworks).

Two more belong to other libraries: [Prometheus labels](#metriclabels) and
[torchmetrics' states](#metricstates).

| leak | framework | per call | whose |
| --- | --- | ---: | --- |"""
FIXED = """
## Fixed by a release

`tf.zeros((4, 4))` in eager mode leaks 96 B per call on TensorFlow 2.15.1, and 672 B on 2.16.2.
The first release without the leak is 2.17.0, so require `tensorflow>=2.17.0`.
[`memwatch bisect`](bisect.md) found this on Python 3.11, with
`--package tensorflow==2.15.1..2.22.0`."""
ENTRIES = [entry for framework in SUPPORTED for entry in framework.catalogue()]
WHOSE = {"tensorflow": "TensorFlow's", "usage": "usage"}
GROUPS = {"tensorflow": "pitfalls", "torch": "torch", "jax": "jax"}

print(INTRODUCTION)
for entry in ENTRIES:
    scenario = builtin_scenarios().get(f"{GROUPS[entry.framework]}.{entry.name}")
    mark = scenario and scenario.listing.expected_leak
    rate = format_size(mark.bytes_per_iteration) if mark else "see below"
    link = f"[{entry.title}](#{entry.name.lower()})"
    print(f"| {link} | {BY_MODULE[entry.framework].title} | {rate} | {WHOSE[entry.fault]} |")
for entry in ENTRIES:
    print(f"\n## {entry.name}\n\n{entry.title}.\n")
    print(f"- **Cause:** {entry.cause}.\n- **Work-around:** {entry.workaround}.")
    print(f"- **Reproduced on:** {'; '.join(entry.reproduced_on)}.")
    name = f"{GROUPS[entry.framework]}.{entry.name}"
    if entry.fixed_in:
        print(f"- **Releases:** from {entry.since}, and fixed in {entry.fixed_in}.")
    else:
        print(f"- **Scenarios:** `{name}` and `{name}Fixed`.")
    if entry.reports:
        print(f"- **Similar public reports:** {', '.join(f'<{url}>' for url in entry.reports)}.")
for entry in library_catalogue():
    print(f"\n## {entry.name}\n\n{entry.title}.\n")
    print(f"- **Cause:** {entry.cause}.\n- **Work-around:** {entry.workaround}.")
    print(f"- **Reproduced on:** {'; '.join(entry.reproduced_on)}.")
print(FIXED)
