"""Whether a NaN that a run fetches reaches the program, which is then not working."""

from collections.abc import Callable

import libcst as cst

from tfmemlint.fix.proofs.output import becomes_text
from tfmemlint.fix.proofs.runs import calls_ending
from tfmemlint.model.events import Evaluation
from tfmemlint.queries.exceptions import catching
from tfmemlint.queries.tensor_rows import fetches
from tfmemlint.rule_api import Call, Choice, Dict, Seq, Site, Trace, Unknown, Value, ancestry, literal, options

_ONLY_HAND_ON = (cst.Assign, cst.Expr, cst.Return, cst.Subscript)
_SET_LEVEL = ("basicConfig", "setLevel", "set_verbosity", "app.run")
_TESTS = ("isnan", "isfinite", "isinf", "isna", "isnull", "notna", "notnull", "dropna", "nan_to_num")


def shows_nan(trace: Trace, run: Call, is_nan: Callable[[Value], bool], in_every_step: bool) -> bool:
    """Return whether the program prints a fetched NaN or stops at it, or else shows nothing that comes from the run."""
    if catching(run, "ValueError"):  # which `int` raises for a NaN
        return False
    fetched = fetches(run)
    if isinstance(fetched, Seq) and not fetched.items.open:
        keys: list[object] = [number for number, item in enumerate(fetched.items.values) if is_nan(item)]
    else:
        keys = [literal(key) for key, item in fetched.pairs() if is_nan(item)] if isinstance(fetched, Dict) else []
    later = [each for each in trace.evaluations if each.time >= run.time]
    reads = [each for each in later if run.result in (each.value, _whole_of(each.value))]
    if all(not each.site.parent or isinstance(each.site.parent.node, _ONLY_HAND_ON) for each in reads):
        others = (call for call in trace.tagged("runs") if run.precedes(call) and call.site != run.site)
        return not any(others) and not trace.making("saver")
    nans = {each.value for each in reads if each.value is run.result or _key_of(each.value) in keys}
    opaque = {each.value for each in reads} | {each.value for each in later if _picks(each.site.node)}

    def may_hide(value: Value) -> bool:
        return value in opaque or (isinstance(value, Choice) and not nans.issuperset(options(value)))

    def is_sure(output: Evaluation) -> bool:
        tests = (arm.condition for arm in output.context.arms if arm not in run.context.arms)
        return output.accompanies(run) or (in_every_step and nans.isdisjoint(ancestry(*tests)))

    outputs = (each for each in later if _stops_the_program(each) or (_is_shown(trace, each.site) and is_sure(each)))
    return not nans.isdisjoint(ancestry(*(each.value for each in outputs), stop=may_hide))


def _is_shown(trace: Trace, value: Site) -> bool:
    """Return whether the expression becomes text, and not for a log whose level hides it."""
    if not becomes_text(value):
        return False
    calls = (site.node.func for site in value.ancestors() if isinstance(site.node, cst.Call))
    methods = {callee.attr.value for callee in calls if isinstance(callee, cst.Attribute)}
    return "debug" not in methods and ("info" not in methods or any(calls_ending(trace, _SET_LEVEL)))


def _picks(node: cst.CSTNode) -> bool:
    """Return whether the expression can leave a NaN out, as where the best loss is kept."""
    match node:
        case cst.Call(func=cst.Name(value="max" | "min")) | cst.Comparison() | cst.Subscript():
            return True
        case cst.Call(args=[cst.Arg(value=cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Slice())])), *_]):
            return True  # the call's record holds a copy of the list
    return False


def _whole_of(item: Value) -> Value | None:
    return item.parent if isinstance(item, Unknown) else None


def _key_of(item: Value) -> object:
    return literal(item.member) if isinstance(item, Unknown) and isinstance(item.member, Value) else None


def handles_nan(each: Evaluation) -> bool:
    """Return whether the expression tests for NaN or skips it, other than to stop the program."""
    match each.site.node:
        case cst.Call(func=cst.Name(value=name) | cst.Attribute(attr=cst.Name(value=name))):
            is_test = name in _TESTS or name.startswith("nan")
        case cst.Comparison(left=left, comparisons=[cst.ComparisonTarget(comparator=right)]):
            is_test = left.deep_equals(right)
        case _:
            return False
    return is_test and not _stops_the_program(each)


def _stops_the_program(test: Evaluation) -> bool:
    statement = test.site.statement
    raises = statement.find(cst.Raise) if isinstance(statement.node, cst.If) else ()
    errors = {name.value for each in raises for name in statement.at(each).find(cst.Name)}
    return bool(raises or test.site.enclosing(cst.Assert)) and not catching(test, "AssertionError", *errors)
