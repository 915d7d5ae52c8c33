"""Refuses Python that would crash libcst or make it crawl."""

from tree_sitter import Node

from tfmemlint.errors import SourceError
from tfmemlint.source.document import Document

MAX_BRACKETS = 100
MAX_DEPTH = 1000

_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# tree-sitter lists these side by side, where libcst nests each in the one before.
_CHAINS = {"concatenated_string", "if_statement", "dotted_name"}


def refuse_too_deep(document: Document, node: Node) -> None:
    """Looks only into nodes that are large enough to break a limit."""
    pending = [(node, 0, 0)] if node.descendant_count > MAX_BRACKETS else []
    while pending:
        parent, brackets, depth = pending.pop()
        depth += 1
        chains, broken = parent.type in _CHAINS, parent.is_error
        for child in parent.children:
            size = child.descendant_count
            if size == 1 and not child.is_named:
                brackets = max(brackets + _BRACKETS.get(child.type, 0), 0)
                depth += broken
            elif chains and not child.is_extra:
                depth += 1
            if brackets > MAX_BRACKETS:
                raise _refusal(document, child, f"nests brackets deeper than the limit of {MAX_BRACKETS}")
            if depth > MAX_DEPTH:
                raise _refusal(document, child, f"nests or chains more than the limit of {MAX_DEPTH} operations")
            if size > 1 and (brackets + size > MAX_BRACKETS or depth + size > MAX_DEPTH):
                pending.append((child, brackets, depth))


def _refusal(document: Document, node: Node, reason: str) -> SourceError:
    return SourceError(document.path, reason, node.start_point[0] + 1, cell=document.cell)
