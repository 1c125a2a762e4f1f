"""Prints known-leaks.md. Run it as: python docs/make_known_leaks.py > docs/known-leaks.md"""

from memwatch.frameworks.objects import library_catalogue
from memwatch.frameworks.registry import SUPPORTED

INTRODUCTION = """\
# Known leaks

    memwatch run 'pitfalls.*' 'torch.*' 'jax.*'

That measures the frameworks' leaks, each with its work-around, on your versions. memwatch
recognises them by their stacks, or by what their holder gains. The
[catalogues](../memwatch/frameworks) also give each one's cause, the versions it was reproduced
on, and similar public reports. `--allow-known` accepts only those marked †, which are the
framework's own fault.

Most of TensorFlow's have one root: it caches a kernel of about 36 KB for each distinct set of
op attributes, and never evicts one. `keras.backend.clear_session()` frees most of them."""

catalogues = {framework.title: framework.catalogue() for framework in SUPPORTED}
print(INTRODUCTION)
for title, entries in (catalogues | {"Other libraries": library_catalogue()}).items():
    if entries:
        print(f"\n## {title}\n")
    for entry in entries:
        mark = "" if entry.fault == "usage" else "†"
        print(f"- **{entry.name}**{mark}. {entry.title}: {entry.workaround}.")
