"""Fixes for a graph that grows: build an op before the loop, or load a variable without one."""

import re
from typing import Final

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.hoisting import Hoist
from tfmemlint.fix.proofs import Proof, all_of, graph_may_change, proved_fix, require, withhold_unless
from tfmemlint.fix.proofs.containers import result_is_unchanged
from tfmemlint.fix.proofs.output import routes_the_log
from tfmemlint.fix.proofs.runs import Runs, reads_attribute
from tfmemlint.queries.bindings import is_discarded
from tfmemlint.queries.exceptions import catching
from tfmemlint.queries.releases import release
from tfmemlint.queries.repeats import within
from tfmemlint.rule_api import (
    Call,
    Carried,
    Const,
    Edit,
    Expr,
    External,
    Fix,
    Flag,
    Index,
    Loop,
    Obj,
    Seq,
    Trace,
    Unknown,
    Value,
    ancestry,
    assumed,
    ingredients,
    is_kind,
    is_none,
    literal,
    made_by,
)
from tfmemlint_rules.graph_grows_in_loop.growing_ops import assigned, makes_weights

_GRAPH_OBJECTS: Final = ("tensor", "tensors", "variable", "iterator", "tensor_queue", "dataset", "layer", "model")
_COUNT_THEIR_RUNS = frozenset(("seed", "first_n"))  # arguments that only an op with a state takes
_REPLACE_INITIALIZERS = (".init_from_checkpoint", ".warm_start")
_NARROW = ("int8", "int16", "uint32", "uint64")
_LARGE = 2**20  # times a few thousand passes, this is past int32
_FILE_OPS = ("read_file", "matching_files", "write_file", "load_and_remap_matrix")  # which count as stateless
_RISKS = {
    "random": "the op then draws other random numbers",
    "collects": "the graph's collections then hold it once, and summaries keep one tag",
}


def stop_growth(trace: Trace, loop: Loop, ops: list[Call]) -> Fix | None:
    """Return the fix for one loop, if it can deal with every op that the loop adds."""
    if any(op.name == "model.compile" for op in ops):
        return None
    # A `K.function` can only move once its outputs have, so it waits for the next round of fixes.
    ops = [op for op in ops if op.name != "keras.backend.function"] or ops
    ops = [*ops, *(pick for pick in trace.calls("tensors.__getitem__") if _is_assigned_item(pick, ops))]
    hoist, loads, proofs = Hoist(trace, loop), [], []
    outermost = [op for op in ops if not any(op.site != other.site and op.site.within(other.site) for other in ops)]
    for op in {op.site: op for op in outermost}.values():
        inner = [each for each in ops if each.site.within(op.site)]
        if all(each.site == op.site for each in inner) and (load := _load(trace, op, loop)):
            loads.append(load)
            proofs += [_can_be_loaded(trace, each) for each in Runs(trace, op.site).calls if each.site == op.site]
        elif all(_is_ready(trace, each, loop) for each in inner) and _calls_only(op, inner):
            if not hoist.expression(op, _name_for(op)):
                return None
            proofs += (_can_be_shared(trace, each) for each in inner)
        else:
            return None
    return proved_fix(
        "Build the ops once, before the loop" if hoist.edits else "Load the value without an op",
        [*hoist.edits, *loads],
        all_of(*proofs),
        hoist.proof,
        graph_may_change(trace, loop.start),
    )


def _is_assigned_item(pick: Call, ops: list[Call]) -> bool:
    """Whether it is the `[0]` of `grads = K.gradients(loss, x)[0]`, so that the whole assignment can move."""
    made, holder = made_by(pick.receiver), pick.site.parent
    is_direct = made in ops and made and made.site.within(pick.site) and isinstance(pick.args[0], Const)
    return bool(is_direct and holder and isinstance(holder.node, cst.Assign))


def _name_for(op: Call) -> str:
    return "saver" if op.api.returns == "saver" else f"{op.name.rpartition('.')[2].strip('_').lower()}_op"


def _can_be_shared(trace: Trace, op: Call) -> Proof:
    """Prove that one op can serve all the passes."""
    flags = {part for part in ingredients(*op.inputs) if isinstance(part, Flag)}
    guards = [arm.condition for arm in op.context.arms if arm not in op.context.passes[-1].loop.arms]
    is_ruled_out = not op.by_default and not flags.isdisjoint(ingredients(*guards))
    lacks_a_flag = guards and any(assumed(flag) is None for flag in flags)
    return all_of(
        withhold_unless(not (lacks_a_flag or is_ruled_out), "the op would be built with a flag that doesn't suit it"),
        require(
            not _outlives_its_pass(trace, op), "the program keeps each pass's op, and would then hold one op many times"
        ),
        result_is_unchanged(trace, op),
        require(op.api.returns != "saver", "one Saver deletes all but its last `max_to_keep` checkpoints"),
        require(
            not any(isinstance(value, Unknown) and not isinstance(value, Flag) for value in op.inputs),
            "an input comes from code that can't be seen",
        ),
        require(not _reads_files(op), "TensorFlow may keep what one op read from a file, even if the file changes"),
        withhold_unless(not _is_named_by_its_pass(trace, op), "the program asks for a later pass's op by its name"),
        require(_COUNT_THEIR_RUNS.isdisjoint(op.keywords), "the op keeps a state from one run to the next"),
        *(Proof(risk) for tag, risk in _RISKS.items() if tag in op.api.tags),
    )


def _reads_files(op: Call) -> bool:
    makers = filter(None, map(made_by, ancestry(op.result, stop=_is_host_value)))
    return any(made.name.startswith("tf.") and made.name.endswith(_FILE_OPS) for made in makers)


def _is_named_by_its_pass(trace: Trace, op: Call) -> bool:
    """Whether a string spells one of the names that the graph numbers for this op, such as `ArgMax_3:0`."""
    given = literal(op.keywords.get("name"))
    stem = re.escape(given) if isinstance(given, str) else op.name.rpartition(".")[2].replace("_", "")
    texts = (literal(each.value) for each in trace.evaluations)
    return any(isinstance(text, str) and re.fullmatch(rf"(?i){stem}_\d+:\d+", text) for text in texts)


def _outlives_its_pass(trace: Trace, op: Call) -> bool:
    """Whether a container, unseen code or a later pass gets an op that this line makes."""
    loop = op.context.passes[-1].loop
    passes = {call.result: call.pass_of(loop) for call in trace.calls(op.name) if call.site == op.site}
    reads = (
        {each.pass_of(loop), *map(passes.get, ingredients(each.value))} - {None}
        for each in trace.evaluations
        if each.time >= loop.start
    )
    is_carried = any(len(involved) > 1 for involved in reads)
    return is_carried or any(value in passes for _, _, value in trace.kept) or any(map(trace.escaped, passes))


def _calls_only(op: Call, inner: list[Call]) -> bool:
    nodes = {each.site.node for each in inner}
    return all(node in nodes for node in op.site.find(cst.Call))


def _is_ready(trace: Trace, op: Call, loop: Loop) -> bool:
    """Whether the op makes no state, and all that it is given exists before the loop and can't change in place."""
    has_state = makes_weights(op) or not op.api.tags.isdisjoint(("updates", "gradients"))
    if has_state or op.spread or op.api.calls or op.api.returns in ("dataset", "iterator", "tensor_queue"):
        return False
    if op.name.endswith("__call__") or ("draws" in op.api.tags and not op.receiver):
        return False
    start = trace.events[loop.start]

    def is_fixed(value: Value) -> bool:
        made = made_by(value)
        if made and (made.pass_of(loop) or not made.accompanies(start)):
            return "op" in made.api.tags and made.pass_of(loop) is op.pass_of(loop)
        if isinstance(value, Seq):
            return bool(value.site and value.site.within(op.site)) and all(map(is_fixed, value.items.values))
        if isinstance(value, Const | Expr):
            return not any(isinstance(part, Index | Carried) for part in ingredients(value))
        return isinstance(value, Flag | External) or is_kind(value, *_GRAPH_OBJECTS)

    return all(map(is_fixed, op.inputs))


def _load(trace: Trace, op: Call, loop: Loop) -> Edit | None:
    """Return the edit that writes `sess.run(v.assign(x))` or `v.assign(x).eval()` as `v.load`, if nothing uses it."""
    is_method, node = op.method == "assign", op.site.node
    if not (is_method or op.name == "tf.assign") or len(op.inputs) != 2 or not isinstance(node, cst.Call):
        return None
    run = next((call for call in within(trace.all_calls, loop) if op.result in call.inputs), None)
    session = _session_argument(run, op) if run else None
    variable = op.site.at(node.func.value) if is_method and isinstance(node.func, cst.Attribute) else None
    variable, source = variable or op.argument_site("ref"), op.argument_site("value", 0 if is_method else 1)
    if not run or session is None or not variable or not source or _can_be_loaded(trace, op).is_refuted:
        return None
    return edits.replace(run.site, f"{edits.operand(variable)}.load({source.text}{session})")


def _can_be_loaded(trace: Trace, op: Call) -> Proof:
    """Prove that the target is a plain variable, and the value one that a session can be fed."""
    value, target = op.argument("value", 0 if op.method == "assign" else 1), assigned(op)
    sources = list(ancestry(value, stop=_is_host_value)) if value else []
    is_plain = all(_is_host_value(part) or not isinstance(part, Obj | Unknown) or _is_number(part) for part in sources)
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
        withhold_unless(not any(is_kind(part, *_GRAPH_OBJECTS) for part in sources), "a tensor can't be fed"),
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
    if not value or not site or not _is_host_value(value) or isinstance(site.node, cst.BinaryOperation):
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


def _is_host_value(value: Value) -> bool:
    made = made_by(value)
    return is_kind(value, "array") or bool(made and "runs" in made.api.tags)


def _is_number(value: Value) -> bool:
    return isinstance(value, Flag | Index | Carried)
