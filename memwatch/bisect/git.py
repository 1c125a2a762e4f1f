"""Reading a repository. Nothing here writes to it."""

import os
import subprocess
from pathlib import Path

from memwatch.bisect.measuring import Unusable, run_to_end
from memwatch.errors import MemwatchError

_SUBMODULE_MODE = "160000"
# With these, a checkout into another folder is whole, and leaves no trace in the repository.
_ISOLATING = (
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    f"core.hooksPath={os.devnull}",
)


class Repository:
    def __init__(self, folder: Path) -> None:
        self.root = folder
        try:
            done = self._call("rev-parse", "--show-toplevel")
        except FileNotFoundError:
            raise MemwatchError("--good needs git, which is not on the PATH; install it") from None
        if done.returncode:
            raise MemwatchError(
                f"{folder} is not in a git repository that can be read ({_complaint(done)}); "
                "run the command in your project's checkout"
            )
        self.root = Path(done.stdout.removesuffix("\n")).resolve()

    def commit(self, revision: str) -> str:
        done = self._call("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        if done.returncode or done.stdout.startswith("^"):
            raise MemwatchError(
                f"this repository has no revision {revision!r}; give a tag, a branch or a commit"
            )
        return done.stdout.strip()

    def subject(self, commit: str) -> str:
        return self._read("log", "-1", "--no-show-signature", "--format=%s", commit, "--").strip()

    def parents(self, commit: str) -> list[str]:
        return self._read("rev-parse", f"{commit}^@").split()

    def merge_base(self, one: str, other: str) -> str | None:
        return self._call("merge-base", one, other).stdout.strip() or None

    def path(self, newest: str, oldest: str) -> list[str]:
        """From a commit down to an ancestor, through the first parent that leads there."""
        listed = self._read("rev-list", "--parents", "--ancestry-path", f"{oldest}..{newest}", "--")
        parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
        path = [newest]
        while path[-1] != oldest:
            path.append(next(p for p in parents[path[-1]] if p in parents or p == oldest))
        return path

    def oldest_first(self, commits: list[str]) -> list[str]:
        depths = {c: int(self._read("rev-list", "--count", c, "--")) for c in commits}
        return sorted(commits, key=depths.__getitem__)

    def untracked(self) -> list[str]:
        """Ignored files too. A folder that holds no tracked file is one entry."""
        listed = self._read("ls-files", "-z", "--others", "--directory")
        return [name.removesuffix("/") for name in listed.split("\0") if name]

    def has_uncommitted_changes(self) -> bool:
        return bool(self._read("status", "--porcelain", "--untracked-files=no"))

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """Write a commit's files, with those of the submodules that the user has checked out."""
        folder.mkdir(parents=True, exist_ok=True)
        index.unlink(missing_ok=True)
        settings = [word for setting in _ISOLATING for word in ("-c", setting)]
        arguments = (*settings, f"--work-tree={folder}", "read-tree", "--reset", "-u", commit)
        done = self._call(*arguments, GIT_INDEX_FILE=str(index))
        if done.returncode:
            raise Unusable(f"it cannot be checked out: {_complaint(done)}")
        for entry in self._read("ls-tree", "-rz", commit).split("\0"):
            details, _, name = entry.partition("\t")
            if details.startswith(_SUBMODULE_MODE) and (self.root / name / ".git").exists():
                Repository(self.root / name).export(details.split()[2], folder / name, index)

    def _read(self, *arguments: str) -> str:
        done = self._call(*arguments)
        if done.returncode:
            raise MemwatchError(f"git {arguments[0]} failed ({_complaint(done)}); try `git fsck`")
        return done.stdout

    def _call(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        # Without optional locks, `git status` does not rewrite the user's index.
        environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | variables
        return run_to_end(["git", *arguments], environment=environment, folder=self.root)


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    return done.stderr.strip().partition("\n")[0].removeprefix("fatal: ")
