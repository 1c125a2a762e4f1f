"""The references under which the heap grew between two walks."""

import functools
import sys
from collections.abc import Iterator

from memwatch.explain import containers, known_holders
from memwatch.explain.contents import NewObjects
from memwatch.explain.evidence import HolderEvidence
from memwatch.explain.fingerprints import path_digest
from memwatch.explain.heap_tree import Census, HeapTree
from memwatch.explain.object_rules import HEADER_BYTES
from memwatch.explain.owners import library_of
from memwatch.explain.paths import Link, expression, newest_keys, path_to
from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.model import Holder

_LEAST_BYTES = 64
_MOST_SIBLINGS = 4  # with more of its items growing than this, the container is the holder
_DEEPEST = 24
_MOST_HOLDERS = 12


def digest_of(links: list[Link]) -> str:
    return path_digest("".join(link.hidden_text or link.text for link in links))


class HolderSearch:
    def __init__(self, tree: HeapTree, before: Census, iterations: int, describer: ObjectDescriber):
        self._tree = tree
        self._old_totals = dict(zip(before.keys, before.totals, strict=True))
        self._before = before
        self._old_lengths = dict(zip(before.sized_ids, before.lengths, strict=True))
        self._iterations, self._describer = iterations, describer

    def find(self) -> list[HolderEvidence]:
        """Largest first."""
        roots = [root for root in self._tree.holder_roots if self._is_old(root)]
        found = [hit for root in roots for hit in self._descend(root, 0)]
        found.sort(key=lambda hit: -hit[1])
        return [self._describe(node, gain) for node, gain in found[:_MOST_HOLDERS]]

    def _descend(self, node: int, depth: int) -> Iterator[tuple[int, int]]:
        """The nodes at or below this one whose own items account for growth, and how much."""
        tree, gain = self._tree, self._gain(node)
        value = tree.objects[node]
        if self._is_opaque(node) and self._added_items(node) > 0:
            yield node, max(gain, _LEAST_BYTES)
            return
        children = tree.children.get(node, [])
        # Objects that are new in place of an old one, such as an instance's dict, are seen through.
        fresh = [child for child in children if not self._is_old(child)]
        if tree.kept_by_tensor(node) > 0:  # the newest node of its graph is no name of the user's
            fresh = []
        below = [
            *children,
            *(sub for new in fresh[:_MOST_SIBLINGS] for sub in tree.children.get(new, [])[:50]),
        ]
        grown = [
            child
            for child in below
            if self._is_old(child) and (self._gain(child) >= _LEAST_BYTES or self._is_opaque(child))
        ]
        is_namespace = depth == 0 or not containers.is_container_type(type(value))
        if grown and not is_namespace and self._added_items(node) > 0:
            # A new item may have the address of an object that was freed, and so seem old.
            grown = [child for child in grown if self._was_below(child, node)]
        if depth < _DEEPEST and (is_namespace or len(grown) <= _MOST_SIBLINGS):
            for child in grown:
                yield from self._descend(child, depth + 1)
                gain -= self._gain(child)
        if gain >= _LEAST_BYTES:
            # No more items than before, yet more bytes: a name was bound to something larger.
            fresh = [child for child in fresh if tree.kept_by_tensor(child) >= gain] or fresh
            # A larger tensor may be at the old one's address, and its new parts are not the gain.
            is_theirs = 2 * sum(map(tree.totals.__getitem__, fresh)) >= gain
            rebound = is_theirs and self._added_items(node) <= 0 and len(fresh) <= _MOST_SIBLINGS
            yield (max(fresh, key=tree.totals.__getitem__) if rebound else node), gain

    def _describe(self, node: int, gain: int) -> HolderEvidence:
        tree, describer, iterations = self._tree, self._describer, self._iterations
        value, links = tree.objects[node], path_to(tree, node)
        # A larger tensor may have the address of the one that it replaces, and so seem old.
        is_tensor = describer.is_tensor_type(type(value))
        is_new = is_tensor or not self._is_old(node)
        added = 0 if is_new else self._added_items(node)
        nodes = [node] if is_tensor else list(self._new_nodes(node))
        new = NewObjects(tree, nodes, iterations, describer)
        kind, grows = containers.kind_of(value), new.growers() if added or nodes[1:] else []
        if describer.is_graph_type(type(value)):
            before = self._old_lengths.get(id(value), 0)
            graphs = describer.graph_growth(value, before, iterations)
            kind, grows, added = describer.graph_kind(value), [graphs] if graphs else [], 0
        known = describer.known_leak(links[-1].name, value, new.values)
        library = library_of(tree, node, tree.code)
        owners = [tree.objects[above] for above in tree.chain(node)[-3:-1]]
        in_library = known_holders.known_leak(owners)
        contents = known_holders.recognise(value, new.values)
        contents = contents or new.contents(node, is_library=bool(library))
        holder = Holder(
            path=[link.name for link in links],
            expression=expression(links),
            kind=kind,
            items_per_iteration=added / iterations if added > 0 else None,
            library=in_library[1] if in_library else library,
            keys=newest_keys(value) if library and added > 0 and contents == "other" else [],
        )
        kept = new.kept_alive(gain, has_graph=bool(known))
        return HolderEvidence(
            holder=holder,
            digest=digest_of(links),
            weight=(gain + len(nodes) * HEADER_BYTES) / iterations,
            grows=grows,
            contents=contents,
            item_library=self._library_among(new.values),
            kept_alive=kept,
            tensor_bytes=max(0, min(gain, new.tensor_bytes())) / iterations,
            rebound_gain=gain / iterations if is_new else None,
            length=tree.lengths.get(id(value)),
            can_empty=added > 0 and containers.can_empty(value),
            lasts=not new.are_weak_references(),
            known=known or (in_library[0] if in_library and not kept else None),
        )

    def _library_among(self, values: list[object]) -> str | None:
        """The first installed package that one of these objects comes from."""
        kinds = {id(type(value)): type(value) for value in values}.values()
        own = self._tree.code.modules()
        tops = (
            name.partition(".")[0] for k in kinds if (name := containers.module_name(k)) not in own
        )
        return next((top for top in tops if top and top not in sys.stdlib_module_names), None)

    def _new_nodes(self, top: int) -> Iterator[int]:
        pending = [top]
        while pending:
            node = pending.pop()
            if not self._is_old(node):
                yield node
            if not self._describer.is_tensor_type(type(self._tree.objects[node])):
                below = self._tree.children.get(node, [])
                pending += [child for child in below if self._gain(child) > 0]

    def _is_opaque(self, node: int) -> bool:
        """Whether its contents are an implementation detail, which a path should not enter."""
        value = self._tree.objects[node]
        return self._describer.is_graph_type(type(value)) or containers.is_wrapper(value)

    def _is_old(self, node: int) -> bool:
        return self._tree.keys[node] in self._old_totals

    def _was_below(self, child: int, node: int) -> bool:
        return self._old_parents[self._tree.keys[child]] == self._tree.keys[node]

    @functools.cached_property
    def _old_parents(self) -> dict[int, int]:
        keys, parents = self._before.keys, self._before.parents
        return dict(zip(keys, map(keys.__getitem__, parents), strict=True))

    def _gain(self, node: int) -> int:
        return self._tree.totals[node] - self._old_totals.get(self._tree.keys[node], 0)

    def _added_items(self, node: int) -> int:
        key = id(self._tree.objects[node])
        return self._tree.lengths.get(key, 0) - self._old_lengths.get(key, 0)
