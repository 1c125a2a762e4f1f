"""Asking uv what the index has, and installing from it into a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from memwatch.bisect.measuring import Unusable, run_to_end
from memwatch.errors import MemwatchError
from memwatch.processes.index_settings import settings_from_pip

_PIN = re.compile(r"^([A-Za-z0-9][\w.-]*)==([^\s;\\]+)", re.MULTILINE)
_EXIT_NO_SOLUTION = 1
# For a refusal, uv says that the package was not found, and gives the status only in a hint.
_REFUSAL = re.compile(r"hint:.*?\b(401\s+Unauthorized|403\s+Forbidden)", re.DOTALL)
# These would hold the package at one release.
_IGNORED_VARIABLES = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_REQUIRE_HASHES")


class NoSolution(Unusable):
    """The index answered, but no releases meet the requirements."""


class Refused(NoSolution):
    """An index did not accept the credentials."""


class Uv:
    def __init__(self, scratch: Path, python: str, *, build: bool) -> None:
        self._scratch = scratch
        try:
            self._program = find_uv_bin()
        except FileNotFoundError:
            raise MemwatchError("the uv program is missing; reinstall the uv package") from None
        flags, variables = settings_from_pip()
        self._flags = [*flags, "--python", python, *([] if build else ["--no-build"])]
        self._environment = {
            name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES
        } | variables

    def cache_folder(self) -> str:
        return self._call("cache", "dir").strip()

    def releases(self, name: str, specifier: str = "") -> Iterator[Version]:
        """Newest first, without yanked releases and pre-releases.

        uv has no command that lists releases, so it is asked for the next older one each time.
        """
        newest = self.best(name, specifier)
        while newest:
            yield newest
            older = ",".join(filter(None, [specifier, f"<{newest.public}"]))
            # The first answer left the package's page in uv's cache, unless the index forbids it.
            try:
                found = self.best(name, older, "--offline")
            except Unusable:
                found = None
            found = found or self.best(name, older)
            if found and found >= newest:
                raise MemwatchError(f"uv's settings hold {name} at {found}; remove that override")
            newest = found

    def best(self, name: str, specifier: str, *flags: str) -> Version | None:
        if not specifier.startswith("=="):
            flags = (*flags, "--prerelease", "disallow")
        try:
            pins = self.resolve([f"{name}{specifier}"], flags=("--no-deps", *flags))
        except NoSolution as error:
            # Another index may have the package, and just not these releases.
            if isinstance(error, Refused) and not specifier:
                raise
            return None
        return pins.get(canonicalize_name(name))

    def resolve(
        self,
        requirements: Iterable[str],
        *,
        constraints: Iterable[str] = (),
        preferred: Iterable[str] = (),
        flags: Iterable[str] = (),
    ) -> dict[str, Version]:
        wanted = self._write("wanted.in", requirements)
        limits = self._write("constraints.txt", constraints)
        pins = self._write("pins.txt", preferred)  # uv keeps the pins that its output file has
        arguments = [wanted, "--constraints", limits, "--output-file", pins, *flags]
        self._call("pip", "compile", "--resolution", "highest", *arguments, *self._flags)
        found = _PIN.findall(Path(pins).read_text(encoding="utf-8"))
        return {canonicalize_name(name): Version(version) for name, version in found}

    def install(self, requirements: Iterable[str], folder: Path) -> None:
        target = ["--no-deps", "--target", str(folder)]
        self._call("pip", "install", *target, *self._flags, "--", *requirements)

    def _write(self, name: str, lines: Iterable[str]) -> str:
        file = self._scratch / name
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return str(file)

    def _call(self, *arguments: str) -> str:
        command = [self._program, "--color", "never", "--no-progress", *arguments]
        done = run_to_end(command, environment=self._environment)
        if done.returncode == 0:
            return done.stdout
        if refusal := _REFUSAL.search(done.stderr):
            raise Refused(f"the index refused the credentials ({' '.join(refusal[1].split())})")
        message = re.split(r"^(?:error:|  ×)", done.stderr, maxsplit=1, flags=re.MULTILINE)[-1]  # noqa: RUF001
        message = " ".join(re.split(r"^\s*hint:", message, flags=re.MULTILINE)[0].split())
        kind = NoSolution if done.returncode == _EXIT_NO_SOLUTION else Unusable
        raise kind(message[:400].replace(" cause:", ":"))
