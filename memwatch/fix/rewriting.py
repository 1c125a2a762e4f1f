"""Making changes with LibCST, which keeps comments, formatting, line endings and the encoding."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from memwatch.fix.edit import ORIGINAL, Change
from memwatch.fix.source import Source, Unsafe, source_of

_NEED_NO_PARENTHESES = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)


def rewritten(changes: Iterable[Change]) -> dict[str, bytes]:
    """The new content of each file that changes."""
    by_source: dict[Source, list[Change]] = defaultdict(list)
    for change in dict.fromkeys(changes):
        by_source[source_of(change.node)].append(change)
    return {source.name: _rewrite(source, own) for source, own in by_source.items()}


def _rewrite(source: Source, changes: list[Change]) -> bytes:
    try:
        module = cst.parse_module(source.content)
        rewriter = _Rewriter(source, changes)
        content = MetadataWrapper(module, unsafe_skip_copy=True).visit(rewriter).bytes
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        raise Unsafe(f"LibCST cannot rewrite {source.name}") from None
    if rewriter.pending:
        raise Unsafe("the code cannot be rewritten", next(iter(rewriter.pending.values()))[0].node)
    return content


class _Rewriter(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, source: Source, changes: list[Change]) -> None:
        lines = source.text.split("\n")

        def position(line: int, offset: int) -> tuple[int, int]:
            return line, len(lines[line - 1].encode()[:offset].decode())  # ast counts bytes

        self.pending: dict[tuple[int, ...], list[Change]] = {}
        for change in changes:
            node: Any = change.node
            key: tuple[int, ...] = position(node.lineno, node.col_offset)
            if not isinstance(node, ast.stmt):
                key += position(node.end_lineno, node.end_col_offset)
            self.pending.setdefault(key, []).append(change)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.BaseExpression):
            end = self.get_metadata(PositionProvider, original_node).end
            for change in self.pending.pop((*self._start(original_node), end.line, end.column), ()):
                updated_node = _filled(change.text, updated_node)
        elif isinstance(original_node, cst.IndentedBlock | cst.Module):
            body, comments = self._block(original_node.body, updated_node.body)
            return updated_node.with_changes(body=body, footer=[*comments, *updated_node.footer])
        elif isinstance(original_node, cst.SimpleStatementSuite) and self._changes(original_node):
            body, _ = self._block([original_node], [cst.SimpleStatementLine(updated_node.body)])
            return cst.IndentedBlock(body, header=updated_node.trailing_whitespace)
        return updated_node

    def _start(self, node: cst.CSTNode) -> tuple[int, int]:
        start = self.get_metadata(PositionProvider, node).start
        return start.line, start.column

    def _changes(self, line: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> bool:
        return any(self._start(small) in self.pending for small in line.body)

    def _block(self, old: Sequence[Any], new: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Its statements, and the comments that stood above removed statements at its end."""
        pairs: list[tuple[Any, Any]] = []
        for before, after in zip(old, new, strict=True):
            if isinstance(after, cst.SimpleStatementLine) and self._changes(before):
                pairs += zip(before.body, _one_a_line(after), strict=True)
            else:
                pairs.append((before, after))
        body: list[Any] = []
        footer: list[Any] = []
        for before, statement in reversed(pairs):
            changes = self.pending.pop(self._start(before), [])
            if not changes:
                body.insert(0, statement)
                continue
            texts = {
                c.action: "\n".join(o.text for o in changes if o.action == c.action)
                for c in changes
            }
            own = [statement.with_changes(leading_lines=[])]
            if "assign" in texts:
                assignment = _parsed(f"{texts['assign']} = None")[0].body[0]
                own = [
                    own[0].with_changes(body=[assignment.with_changes(value=own[0].body[0].value)])
                ]
            if "replace" in texts:
                own = _parsed(texts["replace"])
                if own:
                    own[0] = own[0].with_changes(trailing_whitespace=statement.trailing_whitespace)
            if "finally" in texts:
                body = _guarded(body, _parsed(texts["finally"]))
            body = [
                *_parsed(texts.get("before", "")),
                *own,
                *_parsed(texts.get("after", "")),
                *body,
            ]
            if body:
                above = [*statement.leading_lines, *body[0].leading_lines]
                body[0] = body[0].with_changes(leading_lines=above)
            else:
                footer[:0] = [line for line in statement.leading_lines if line.comment]
        return body, footer


def _one_a_line(line: cst.SimpleStatementLine) -> list[cst.SimpleStatementLine]:
    smalls = (small.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for small in line.body)
    lines = [cst.SimpleStatementLine([small]) for small in smalls]
    lines[0] = lines[0].with_changes(leading_lines=line.leading_lines)
    lines[-1] = lines[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
    return lines


def _parsed(text: str) -> list[Any]:
    return list(cst.parse_module(text).body)


def _guarded(body: list[Any], clean_up: list[Any]) -> list[Any]:
    if not body:
        return clean_up
    return [cst.Try(cst.IndentedBlock(body), finalbody=cst.Finally(cst.IndentedBlock(clean_up)))]


def _filled(text: str, original: Any) -> Any:
    if text.startswith(f"{ORIGINAL}.") and not isinstance(original, _NEED_NO_PARENTHESES):
        original = original.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    elif not text.startswith(ORIGINAL) and "\n" not in cst.Module([]).code_for_node(original):
        original = original.with_changes(lpar=[], rpar=[])

    class Filler(cst.CSTTransformer):
        def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> Any:
            return original if updated_node.value == ORIGINAL else updated_node

    return cst.parse_expression(text).visit(Filler())
