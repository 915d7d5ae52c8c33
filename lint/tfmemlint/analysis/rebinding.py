"""What a piece of code binds or changes, for fixes that move other code past it."""

from collections.abc import Iterator

import libcst as cst

from tfmemlint.source.fragment import Site, descendants

MUTATORS = ("append", "appendleft", "extend", "insert", "add", "put", "update", "remove", "pop")
_DECLARES_FLAGS = ("add_argument", "set_defaults")
_ASSIGNMENTS = (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For, cst.NamedExpr, cst.Del)


def rebound(code: Site) -> list[str]:
    """Names and attributes that it binds, and those of the containers that it changes, once for each place."""
    return [name for node in descendants(code.node) for target in _targets(node) for name in _names(target)]


def _targets(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    if isinstance(node, _ASSIGNMENTS):
        yield node.target
    elif isinstance(node, cst.AsName | cst.FunctionDef | cst.ClassDef):
        yield node.name
    elif isinstance(node, cst.Expr) and isinstance(node.value, cst.Call):
        callee = node.value.func
        if isinstance(callee, cst.Attribute) and callee.attr.value in (*MUTATORS, *_DECLARES_FLAGS):
            yield callee.value


def _names(target: cst.CSTNode) -> Iterator[str]:
    match target:
        case cst.Tuple() | cst.List():
            yield from (name for element in target.elements for name in _names(element.value))
        case cst.Subscript():
            yield from _names(target.value)
        case cst.Attribute():
            yield target.attr.value
        case cst.Name():
            yield target.value
