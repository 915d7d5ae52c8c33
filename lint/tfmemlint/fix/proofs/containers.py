"""The proof that a list or dict which a call gives can serve many passes."""

import libcst as cst

from tfmemlint.fix.proofs.proof import HOLDS, Proof, line_of
from tfmemlint.model.events import Call, Evaluation
from tfmemlint.model.flow import ingredients, is_kind
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Dict, Seq, Unknown, Value
from tfmemlint.source.fragment import Site

_CHANGING_METHODS = frozenset(
    ("append", "extend", "insert", "pop", "popitem", "remove", "clear", "reverse", "sort", "update", "setdefault")
)
_ONLY_READ = ("tf.", "keras.", "slim.", "builtins.")


def result_is_unchanged(trace: Trace, op: Call) -> Proof:
    """Prove that nothing changes in place what the op's line gives, or a part of that. A sure change refutes it."""
    parts = {call.result for call in trace.calls(op.name) if call.site == op.site}
    later = list(trace.during(op.time, len(trace.events)))
    for call in later:
        if call.method == "__getitem__" and call.receiver in parts:
            parts.add(call.result)
    parts |= {each for each in ingredients(*parts) if isinstance(each, Seq | Dict)}
    uses = [each for each in trace.evaluations if each.time >= op.time and _is_part(each.value, parts)]
    if change := next(filter(is_changed, uses), None):
        return Proof(f"{line_of(change.site)} changes what all passes would share", is_refuted=True)
    foreign = {call.site for call in later if call.name and not call.receiver and not call.name.startswith(_ONLY_READ)}
    arguments = (each.site.parent for each in uses if not is_kind(each.value, "tensor"))
    taker = next((each.parent for each in arguments if each and each.parent in foreign), None)
    return Proof(f"{line_of(taker)} may change what all passes would share") if taker else HOLDS


def _is_part(value: Value | None, parts: set[Value]) -> bool:
    return value in parts or (isinstance(value, Unknown) and _is_part(value.parent, parts))


def is_changed(use: Evaluation) -> bool:
    """Return whether the expression gives a container that its line changes in place."""
    if not (parent := use.site.parent):
        return False
    match parent.node:
        case cst.Attribute(attr=member):
            return member.value in _CHANGING_METHODS
        case cst.Subscript():
            return _is_target(parent)
    return isinstance(parent.node, cst.AugAssign) and _is_target(use.site) and not is_kind(use.value, "tensor")


def _is_target(site: Site) -> bool:
    """Return whether the expression is assigned to or deleted, alone or as one of several."""
    if not (parent := site.parent):
        return False
    if isinstance(parent.node, cst.Element | cst.Tuple | cst.List):
        return _is_target(parent)
    return getattr(parent.node, "target", None) is site.node
