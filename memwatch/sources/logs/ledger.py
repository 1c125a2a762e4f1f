"""Pairing allocations with their releases."""

from collections import Counter
from collections.abc import Callable, Hashable

from memwatch.model import AllocationGroup, Oddity, OddityKind
from memwatch.sources.logs.envelope import Envelope, Points

# Its group, bytes, line, and place among the allocations.
_Entry = tuple[Hashable, int, int, int]

_REMEMBERED_RELEASES = 50_000
_FEWEST_AT_END = 10
_LEVELS_AT_ONCE = 2_048


class Oddities:
    def __init__(self) -> None:
        self._seen: dict[OddityKind, tuple[int, int]] = {}

    def add(self, kind: OddityKind, line: int) -> None:
        count, first_line = self._seen.get(kind, (0, line))
        self._seen[kind] = count + 1, first_line

    def summary(self) -> list[Oddity]:
        return [Oddity(kind, *seen) for kind, seen in sorted(self._seen.items())]


class Ledger:
    """Holds what is live, and a fixed number of recent releases to tell a double one by."""

    def __init__(self) -> None:
        self.live: dict[Hashable, _Entry] = {}
        self.allocations = 0
        self._counts, self._sizes = Envelope(), Envelope()
        self._new_counts: list[float] = []
        self._new_sizes: list[float] = []
        self.oddities = Oddities()
        self._bytes = 0
        self._released: set[Hashable] = set()
        self._released_earlier: set[Hashable] = set()
        # A process that exits frees its leak too, so the last run of releases is kept apart.
        self._closing: list[_Entry] = []

    def allocate(self, key: Hashable, group: Hashable, size: int, line: int) -> None:
        if old := self.live.pop(key, None):
            self.oddities.add("reused while live", line)  # so its release was not logged
            self._bytes -= old[1]
        self._new_counts.append(len(self.live))
        self._new_sizes.append(self._bytes)
        self.live[key] = group, size, line, self.allocations
        self.allocations += 1
        self._bytes += size
        if self._closing:
            self._closing.clear()
        if not self.allocations % _LEVELS_AT_ONCE:
            self._save_levels()

    def levels(self) -> tuple[Points, Points]:
        """How many allocations were live before each new one, and their bytes."""
        self._save_levels()
        return self._counts.points(), self._sizes.points()

    def _save_levels(self) -> None:
        places: list[float] = [*range(self.allocations - len(self._new_counts), self.allocations)]
        self._counts.extend(places, self._new_counts)
        self._sizes.extend(places, self._new_sizes)
        self._new_counts, self._new_sizes = [], []

    def describe(self, key: Hashable, group: Hashable, size: int, line: int) -> None:
        """Fill in an allocation that was known only by its key."""
        _, old_size, _, place = self.live[key]
        self.live[key] = group, size, line, place
        self._bytes += size - old_size

    def release(self, key: Hashable, line: int) -> None:
        if entry := self.live.pop(key, None):
            self._bytes -= entry[1]
            self._closing.append(entry)
            self._released.add(key)
            if len(self._released) > _REMEMBERED_RELEASES:
                self._released_earlier, self._released = self._released, set()
        elif key in self._released or key in self._released_earlier:
            self.oddities.add("double release", line)
        else:
            self.oddities.add("unmatched release", line)

    def groups(self, name: Callable[[Hashable], tuple[str, bool]]) -> list[AllocationGroup]:
        """Largest first. `name` gives a group's words, and whether its sizes are known."""
        closing: dict[Hashable, list[_Entry]] = {}
        for entry in self._closing:
            closing.setdefault(entry[0], []).append(entry)
        # The last step's temporaries are in the closing run too, but they were all made late.
        members = {
            group: [(entry, True) for entry in entries]
            for group, entries in closing.items()
            if len(entries) >= _FEWEST_AT_END and len({self._tenth(e) for e in entries}) > 2
        }
        for entry in self.live.values():
            members.setdefault(entry[0], []).append((entry, False))
        groups = [self._group(*name(group), entries) for group, entries in members.items()]
        return sorted(groups, key=lambda group: (-(group.bytes or 0), -group.count))

    def _tenth(self, entry: _Entry) -> int:
        return 10 * entry[3] // self.allocations

    def _group(self, what: str, sized: bool, members: list[tuple[_Entry, bool]]) -> AllocationGroup:
        tenths = Counter(self._tenth(entry) for entry, _ in members)
        return AllocationGroup(
            what=what,
            count=len(members),
            bytes=sum(entry[1] for entry, _ in members) if sized else None,
            released_at_end=sum(released for _, released in members),
            first_line=min(entry[2] for entry, _ in members),
            by_tenth=[tenths[tenth] for tenth in range(10)],
        )
