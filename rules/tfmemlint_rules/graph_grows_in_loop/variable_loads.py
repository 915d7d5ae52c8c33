"""The edit that loads a value into a variable without an op, and its proof."""

from typing import Final

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.proofs import Proof, all_of, require, withhold_unless
from tfmemlint.fix.proofs.output import routes_the_log
from tfmemlint.fix.proofs.runs import reads_attribute
from tfmemlint.queries.bindings import is_discarded
from tfmemlint.queries.exceptions import catching
from tfmemlint.queries.releases import release
from tfmemlint.queries.repeats import within
from tfmemlint.rule_api import (
    Call,
    Carried,
    Edit,
    External,
    Flag,
    Index,
    Loop,
    Obj,
    Trace,
    Unknown,
    Value,
    ancestry,
    assumed,
    ingredients,
    is_kind,
    is_none,
    made_by,
)
from tfmemlint_rules.graph_grows_in_loop.growing_ops import assigned

GRAPH_OBJECTS: Final = ("tensor", "tensors", "variable", "iterator", "tensor_queue", "dataset", "layer", "model")
_REPLACE_INITIALIZERS = (".init_from_checkpoint", ".warm_start")
_NARROW = ("int8", "int16", "uint32", "uint64")
_LARGE = 2**20  # times a few thousand passes, this is past int32


def as_load(trace: Trace, op: Call, loop: Loop) -> Edit | None:
    """Return the edit that writes `sess.run(v.assign(x))` or `v.assign(x).eval()` as `v.load`, if nothing uses it."""
    is_method, node = op.method == "assign", op.site.node
    if not (is_method or op.name == "tf.assign") or len(op.inputs) != 2 or not isinstance(node, cst.Call):
        return None
    run = next((call for call in within(trace.all_calls, loop) if op.result in call.inputs), None)
    session = _session_argument(run, op) if run else None
    variable = op.site.at(node.func.value) if is_method and isinstance(node.func, cst.Attribute) else None
    variable, source = variable or op.argument_site("ref"), op.argument_site("value", 0 if is_method else 1)
    if not run or session is None or not variable or not source or can_be_loaded(trace, op).is_refuted:
        return None
    return edits.replace(run.site, f"{edits.operand(variable)}.load({source.text}{session})")


def can_be_loaded(trace: Trace, op: Call) -> Proof:
    """Prove that the target is a plain variable, and the value one that a session can be fed."""
    value, target = op.argument("value", 0 if op.method == "assign" else 1), assigned(op)
    sources = list(ancestry(value, stop=is_host_value)) if value else []
    is_plain = all(is_host_value(part) or not isinstance(part, Obj | Unknown) or _is_number(part) for part in sources)
    made = made_by(target)
    settings = [made, *map(made_by, made.inside("variable_scope"))] if made else []
    is_split = any(each and not is_none(each.keywords.get("partitioner")) for each in settings)
    first = made_by(made.argument("initial_value") or made.argument("initializer")) if made else None
    is_made_apart = made and first and "op" in first.api.tags and not first.site.within(made.site)
    shares_first_value = is_made_apart or reads_attribute(trace, "initial_value")
    users = (call for call in trace.tagged("op") if first and first.result in call.inputs and call is not made)
    is_first_shared = is_made_apart and any(users)
    may_be_wrapped = any(each and (each.spread or "custom_getter" in each.keywords) for each in settings)
    waits = any(each and each.name.endswith("control_dependencies") for each in map(made_by, op.context.entered))
    may_change_shape = made and (
        "validate_shape" in made.keywords or ("shape" in made.keywords and made.name != "tf.get_variable")
    )
    is_warm_started = any(call.name.endswith(_REPLACE_INITIALIZERS) for call in trace.all_calls)
    return all_of(
        withhold_unless(not is_warm_started, "`load` raises for a variable that a checkpoint initialises"),
        withhold_unless(not may_change_shape, "`load` only takes the shape of the variable's first value"),
        withhold_unless(not is_first_shared, "`load` feeds the initial tensor, which other ops may have folded in"),
        withhold_unless(not waits, "`load` would not run the ops that the assignment waits for"),
        withhold_unless(not any(is_kind(part, *GRAPH_OBJECTS) for part in sources), "a tensor can't be fed"),
        withhold_unless(not is_kind(target, "tensor") and not is_split, "only a whole variable has `load`"),
        require(
            is_plain and is_kind(target, "variable") and not may_be_wrapped and not trace.making("strategy"),
            "`load` needs a plain variable, and a value that is no tensor",
        ),
        require(set(catching(op, "TypeError")) == set(catching(op, "ValueError")), "`load` raises other errors"),
        require(not _may_share_memory(trace, op, settings), "a resource variable may then share the array's memory"),
        require(not _may_overflow(made, value), "`load` raises for an integer that the variable's type can't hold"),
        require(not routes_the_log(trace), "`load` logs that it is deprecated, and the program sets where logs go"),
        require(not shares_first_value, "`load` feeds the variable's initial tensor, which another use may forbid"),
    )


def _may_overflow(variable: Call | None, value: Value | None) -> bool:
    """Return whether the variable has a narrow integer type, or the value is computed from a very large integer."""
    types = (each.name for each in ancestry(*(variable.inputs if variable else ())) if isinstance(each, External))
    numbers = map(assumed, ingredients(*filter(None, [value])))
    return any(name.endswith(_NARROW) for name in types) or any(type(n) is int and abs(n) > _LARGE for n in numbers)


def _may_share_memory(trace: Trace, op: Call, settings: list[Call | None]) -> bool:
    """Return whether the program keeps the array, and the variable is one that holds a fed array without a copy."""
    position = 0 if op.method == "assign" else 1
    value, site = op.argument("value", position), op.argument_site("value", position)
    if not value or not site or not is_host_value(value) or isinstance(site.node, cst.BinaryOperation):
        return False
    is_asked = any(each and ("use_resource" in each.keywords or each.name.startswith("keras.")) for each in settings)
    return is_asked or release(trace) >= (2,) or bool(trace.calls("tf.enable_resource_variables"))


def _session_argument(run: Call, op: Call) -> str | None:
    """Return the session as `load` takes it: "" for the default, and None unless the statement only runs the op."""
    node = run.site.node
    if not isinstance(node, cst.Call) or not isinstance(node.func, cst.Attribute) or not op.site.within(run.site):
        return None
    if not is_discarded(run.site) or "\n" in run.site.text:
        return None
    if run.method == "run" and run.args == (op.result,) and not run.keywords:
        return f", {run.site.at(node.func.value).text}"
    if run.method != "eval" or run.args or set(run.keywords) - {"session"}:
        return None
    return f", {session.text}" if (session := run.argument_site("session")) else ""


def is_host_value(value: Value) -> bool:
    made = made_by(value)
    return is_kind(value, "array") or bool(made and "runs" in made.api.tags)


def _is_number(value: Value) -> bool:
    return isinstance(value, Flag | Index | Carried)
