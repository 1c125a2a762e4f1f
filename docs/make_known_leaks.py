"""Prints known-leaks.md. Run it as: python docs/make_known_leaks.py > docs/known-leaks.md"""

from memwatch.agent.builtin import builtin_scenarios
from memwatch.frameworks.registry import SUPPORTED
from memwatch.units import format_size

INTRODUCTION = """\
# Known leaks in TensorFlow and Keras

memwatch recognises each of these by its call stack. The tests run every one, and its work-around,
on the installed TensorFlow. To try yours:

    memwatch run 'pitfalls.*'

Most have one root: eager TensorFlow builds and caches a kernel of about 36 KB for each distinct
set of op attributes, and never evicts one. Anything that makes an attribute unique on each call
therefore leaks, and `keras.backend.clear_session()` frees most of it. `--allow-known` accepts the
leaks that are TensorFlow's, and never the pitfalls of usage.

The rates are those that the scenarios in [pitfalls.py](../scenarios/pitfalls.py) are marked with.
This page is made by `make_known_leaks.py` from
[the catalogue](../memwatch/frameworks/tensorflow_support/catalogue.toml).

| leak | per call | whose |
| --- | ---: | --- |"""
FIXED = """
## Fixed by a release

`tf.zeros((4, 4))` in eager mode leaks 96 B per call on TensorFlow 2.15.1, and 672 B on 2.16.2.
The first release without the leak is 2.17.0, so require `tensorflow>=2.17.0`.
[`memwatch bisect`](bisect.md) found this on Python 3.11, with
`--package tensorflow==2.15.1..2.22.0`."""
ENTRIES = [entry for framework in SUPPORTED for entry in framework.catalogue()]
WHOSE = {"tensorflow": "TensorFlow's", "usage": "usage"}

print(INTRODUCTION)
for entry in ENTRIES:
    mark = builtin_scenarios()[f"pitfalls.{entry.name}"].listing.expected_leak
    link = f"[{entry.title}](#{entry.name.lower()})"
    print(f"| {link} | {format_size(mark.bytes_per_iteration)} | {WHOSE[entry.fault]} |")
for entry in ENTRIES:
    print(f"\n## {entry.name}\n\n{entry.title}.\n")
    print(f"- **Cause:** {entry.cause}.\n- **Work-around:** {entry.workaround}.")
    print(f"- **Reproduced on:** {'; '.join(entry.reproduced_on)}.")
    print(f"- **Scenarios:** `pitfalls.{entry.name}` and `pitfalls.{entry.name}Fixed`.")
    if entry.reports:
        print(f"- **Similar public reports:** {', '.join(f'<{url}>' for url in entry.reports)}.")
print(FIXED)
