"""memwatch, memray and Scalene on whole programs, as they leak and with the flag that fixes each.

Two commands run at a time, on a core each. The slowdown is that of the leaking form.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import memray
from harness import HERE, MEMWATCH, print_table
from pairs import TooMuchMemoryError, side_by_side

# The fix, and the model-labelled lines that make and keep what leaks.
PROGRAMS = {
    "train_convnet.py": ("--keep-last", (40, 43)),
    "custom_loop.py": ("--tensor-rate", (47,)),
    "serve_requests.py": ("--expire", (31, 23)),
}


class Memwatch:
    def command(self, saved, program, *flags):
        return [*MEMWATCH, "watch", "--json", saved, program, *flags]

    def answer(self, saved, program):
        """Whether it reports a leak, and the first line that it names."""
        (result,) = json.loads(saved.read_text())["results"]
        sites = (result["diagnosis"] or {}).get("sites", [])
        return result["verdict"] == "leak", sites[0]["line"] if sites else None


class Memray:
    """It gives no verdict. Its line is the program's own under the widest part of its graph."""

    def command(self, saved, program, *flags):
        return [sys.executable, "-m", "memray", "run", "--aggregate", "-o", saved, program, *flags]

    def answer(self, saved, program):
        widths = Counter()
        for record in memray.FileReader(saved).get_leaked_allocation_records():
            stack = record.stack_trace()
            # Imports are left out, as a reader of the graph would leave them.
            if not any("importlib" in path for _, path, _ in stack):
                lines = [line for _, path, line in stack if path == str(program)]
                widths.update(dict.fromkeys(lines[:1], record.size))
        return None, max(widths, key=widths.get, default=None)


class Scalene:
    """Its leak detector is on by default. Its line is the leak with the highest rate."""

    def command(self, saved, program, *flags):
        return [sys.executable, "-m", "scalene", "run", "-o", saved, program, "---", *flags]

    def answer(self, saved, program):
        leaks = json.loads(saved.read_text())["files"].get(str(program), {}).get("leaks", {})
        line = max(leaks, key=lambda line: leaks[line]["velocity_mb_s"], default=None)
        return bool(leaks), line and int(line)


def rows_for(name, scratch):
    program, (fix, lines) = HERE / "programs" / name, PROGRAMS[name]
    plain, _ = side_by_side([sys.executable, program], [sys.executable, program, fix], swap=False)
    for tool in (Memwatch(), Memray(), Scalene()):
        label = type(tool).__name__.lower()
        leaking, fixed = (Path(scratch, f"{label}-{form}.json") for form in ("leaking", "fixed"))
        commands = tool.command(leaking, program), tool.command(fixed, program, fix)
        try:
            done, _ = side_by_side(*commands, swap=False)
        except TooMuchMemoryError as error:
            yield [name, label, str(error), "", "", ""]
            continue
        leaks, line = tool.answer(leaking, program)
        verdicts = ["none given"] * 2
        if leaks is not None:
            still_leaks, _ = tool.answer(fixed, program)
            verdicts = ["right" if leaks else "missed", "false alarm" if still_leaks else "right"]
        named = "right" if line in lines else f"wrong ({line})" if line else "none"
        ratio = f"{done.seconds / plain.seconds:.2f} of {plain.seconds:.0f} s"
        yield [name, label, *verdicts, named, ratio]


def main(*names):
    rows = []
    for name in names or PROGRAMS:
        with tempfile.TemporaryDirectory() as scratch:
            for row in rows_for(name, scratch):
                print(row, file=sys.stderr)
                rows.append(row)
    headers = ["verdict, leaking", "verdict, fixed", "first line", "times the plain run"]
    print_table(["program", "tool", *headers], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
