"""Unified diffs: writing one, reading somebody else's, and changing the user's files."""

import codecs
import difflib
import io
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.files import write_atomically
from memwatch.fix.project import Project

Contents = Mapping[str, bytes]
"""The content of files, by their paths from the project's root."""


def unified_diff(before: Contents, after: Contents) -> bytes:
    """Lines end at LF alone, as for git, so every other byte of a file is carried as it is."""
    lines = []
    for name in sorted(name for name in after if before.get(name) != after[name]):
        old, new = _quoted(f"a/{name}"), _quoted(f"b/{name}")
        lines.append(b"diff --git %s %s\n" % (old, new))
        if name not in before:
            lines.append(b"new file mode 100644\n")
        sides = (io.BytesIO(side.get(name, b"")).readlines() for side in (before, after))
        old = old if name in before else b"/dev/null"
        for line in difflib.diff_bytes(difflib.unified_diff, next(sides), next(sides), old, new):
            lines.append(
                line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            )
    return b"".join(lines)


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = (bytes([b]) if 32 <= b < 127 and b not in b'"\\' else b"\\%03o" % b for b in name)
    text = b"".join(escaped)
    return name if text == name and b" " not in name else b'"%s"' % text


def read_patch(
    patch: bytes, label: Path, project: Project, tree: Path
) -> tuple[Contents, Contents]:
    """The files that a patch changes, before and after. It is applied in a copy."""
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's `>` saves it
        patch = patch.decode("utf-16", "replace").encode()
    patch = patch.removeprefix(codecs.BOM_UTF8)
    patch += b"" if patch.endswith(b"\n") else b"\n"
    project.copy_to(tree, {})
    below = os.path.relpath(project.moved(project.folder, tree), tree)
    places = [[], [f"--directory={below}"]] if not below.startswith(".") else [[]]
    complaints = []
    for text in dict.fromkeys([patch, patch.replace(b"\r\n", b"\n")]):
        for flags in (place + more for place in places for more in ([], ["--recount"], ["-p0"])):
            done = _git_apply(["--check", "--numstat", "-z", *flags], text, tree)
            if not done.returncode:
                names = [
                    os.fsdecode(row.split(b"\t", 2)[2]) for row in done.stdout.split(b"\0") if row
                ]
                return _applied(names, flags, text, label, tree)
            complaints.append(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    raise MemwatchError(
        f"{label} does not apply ({complaints[0].removeprefix('error: ')}); "
        f"give a unified diff of the files in {project.root} as they are now"
    )


def _applied(
    names: list[str], flags: list[str], text: bytes, label: Path, tree: Path
) -> tuple[Contents, Contents]:
    def read() -> dict[str, bytes]:
        return {name: (tree / name).read_bytes() for name in names if (tree / name).is_file()}

    summary = _git_apply(["--summary", *flags], text, tree).stdout.splitlines()
    if not all(line.startswith(b" create mode 100") for line in summary):
        raise MemwatchError(
            f"{label} deletes, renames or links a file, or changes its mode; "
            "give a patch that only edits and adds files"
        )
    before = read()
    if (
        any((tree / name).resolve() != tree / name for name in names)
        or _git_apply(flags, text, tree).returncode
    ):
        raise MemwatchError(
            f"{label} changes an installed package or a linked file; patch only your own code"
        )
    return before, read()


def _git_apply(flags: list[str], patch: bytes, tree: Path) -> subprocess.CompletedProcess[bytes]:
    """Outside any repository, and without settings that would change line endings or spaces."""
    own = {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "apply", "--whitespace=nowarn", *flags]
    try:
        return subprocess.run(
            command, input=patch, cwd=tree, env=os.environ | own, capture_output=True
        )
    except FileNotFoundError:
        raise MemwatchError("--patch needs git, which is not on the PATH; install it") from None


def apply(root: Path, before: Contents, after: Contents) -> None:
    """Every draft is on the disk before the first file is replaced, so all change or none does."""
    replaced = []

    def check_unchanged() -> None:
        for name in after:
            now = (root / name).read_bytes() if (root / name).exists() else None
            if now != before.get(name):
                raise MemwatchError(
                    f"{name} changed while memwatch ran, so nothing was applied; "
                    "use `git apply` on the diff, or run the command again"
                )

    def write(names: list[str]) -> None:
        if not names:
            return check_unchanged()

        def write_the_rest(_: Path) -> None:
            write(names[1:])
            replaced.append(names[0])

        write_atomically(root / names[0], after[names[0]], write_the_rest)

    try:
        write(list(after))
    except BaseException:
        for name in replaced:
            if name in before:
                write_atomically(root / name, before[name])
            else:
                (root / name).unlink(missing_ok=True)
        raise
