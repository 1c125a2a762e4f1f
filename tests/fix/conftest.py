import textwrap

import pytest

from memwatch.fix.edit import Cause
from memwatch.fix.edits.registry import edits_for
from memwatch.fix.rewriting import rewritten
from memwatch.fix.source import Code
from memwatch.model import Grower, Holder, KnownLeak, Leak


class Program:
    """Source with a made-up explanation. The lines that allocate end with `#!`."""

    def __init__(self, text, holder="m.log", kind="list", others=None, **found):
        texts = {"m.py": text, **(others or {})}
        self.contents = {
            name: each if isinstance(each, bytes) else textwrap.dedent(each).lstrip("\n").encode()
            for name, each in texts.items()
        }
        code = Code(self.contents)
        lines = [
            (source, number)
            for source in code.files.values()
            for number, line in enumerate(source.text.split("\n"), 1)
            if line.endswith("#!")
        ]
        path = holder.replace("[", ".").replace("]", "").split(".") if holder else []
        known = found.get("known")
        leak = Leak(
            fingerprint="",
            bytes_per_iteration=1000,
            share=1,
            holder=holder
            and Holder(path=path, expression=holder, kind=kind, library=found.get("library")),
            keeps=found.get("keeps", ""),
            known=known and KnownLeak(name=known, fault="usage", cause="", workaround=""),
            grows=[Grower(found.get("grows", "bytes"), 1, detail=found.get("detail", ""))],
        )
        self.cause = Cause(leak, code, lines)
        self.edits, self.obstacles = edits_for(self.cause)

    def changed(self, number=0):
        assert self.edits, self.obstacles
        return rewritten(self.edits[number].changes)

    def text(self, number=0, name="m.py"):
        text = self.changed(number)[name].decode()
        compile(text, name, "exec")
        return text.replace("  #!", "")

    def refusal(self):
        assert not self.edits, self.text()
        return "; ".join(self.obstacles)


@pytest.fixture(scope="session")
def program():
    return Program
