"""The proofs that a program can't notice a variable which a fix adds or moves, by listing them all."""

import re
from collections.abc import Set

import libcst as cst

from tfmemlint.fix.proofs.proof import HOLDS, Proof, line_of
from tfmemlint.fix.proofs.runs import taker_of
from tfmemlint.model.definitions import Class, Function, Instance, Module
from tfmemlint.model.events import Evaluation
from tfmemlint.model.flow import is_kind
from tfmemlint.model.symbols import literal
from tfmemlint.model.trace import Trace, per_trace
from tfmemlint.model.values import External
from tfmemlint.source.fragment import Site

_REACH_ALL_VARIABLES = ("builtins.globals", "builtins.locals", "builtins.eval", "builtins.exec", "builtins.execfile")
_LIST_MEMBERS = ("vars", "dir", "getmembers", "signature", "getargspec", "getfullargspec")
_LIST_CLASS_TOO = ("dir", "getmembers")
_TAKE_ONE_KEY = ("get", "setdefault", "pop", "update")


@per_trace
def variable_listings(trace: Trace) -> list[Site]:
    """Return the places that reach variables without spelling their names, as `globals()` and `vars(module)` do."""
    return [each.site for each in trace.evaluations if _lists_variables(each)]


def variables_are_unlisted(trace: Trace) -> Proof:
    """Prove that the program only reaches its variables by their names."""
    listings = variable_listings(trace)
    return Proof(f"{line_of(listings[0])} may see each variable that is added or moved") if listings else HOLDS


def _lists_variables(each: Evaluation) -> bool:
    if isinstance(each.site.node, cst.Attribute) and each.site.node.attr.value in ("f_globals", "f_locals"):
        return True
    if isinstance(each.value, Instance):
        return taker_of(each.site).rpartition(".")[2] in _LIST_CLASS_TOO
    if not isinstance(each.value, External | Module | Function | Class) or not (parent := each.site.parent):
        return False
    if isinstance(each.value, External):
        is_bare = isinstance(parent.node, cst.Call) and not parent.node.args
        return each.value.name in _REACH_ALL_VARIABLES or (is_bare and each.site.text in _LIST_MEMBERS)
    if isinstance(parent.node, cst.Arg):
        return taker_of(each.site).rpartition(".")[2] in _LIST_MEMBERS
    return isinstance(parent.node, cst.Attribute) and parent.node.attr.value in ("__dict__", "__defaults__")


def lists_environment(each: Evaluation) -> bool:
    """Return whether the expression is `os.environ`, and is used for more than one variable that it names."""
    if not is_kind(each.value, "environ") or not (parent := each.site.parent):
        return False
    if isinstance(parent.node, cst.Attribute):
        return parent.node.attr.value not in _TAKE_ONE_KEY
    return not isinstance(parent.node, cst.Subscript | cst.ComparisonTarget | cst.Assign)


def may_use_variables(each: Evaluation, names: Set[object]) -> bool:
    """Return whether the expression lists the environment, or is a string that holds `$NAME` for one of these."""
    text = literal(each.value)
    return lists_environment(each) or (isinstance(text, str) and not names.isdisjoint(re.findall(r"\$\{?(\w+)", text)))
