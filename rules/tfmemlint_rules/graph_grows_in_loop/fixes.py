"""Fixes for a graph that grows: build an op before the loop, or load a variable without one."""

import re

import libcst as cst

from tfmemlint.fix.hoisting import Hoist
from tfmemlint.fix.proofs import Proof, all_of, graph_may_change, proved_fix, require, withhold_unless
from tfmemlint.fix.proofs.containers import result_is_unchanged
from tfmemlint.fix.proofs.runs import Runs
from tfmemlint.queries.strings import known_strings
from tfmemlint.rule_api import (
    Call,
    Carried,
    Const,
    Expr,
    External,
    Fix,
    Flag,
    Index,
    Loop,
    Seq,
    Trace,
    Unknown,
    Value,
    ancestry,
    assumed,
    ingredients,
    is_kind,
    literal,
    made_by,
)
from tfmemlint_rules.graph_grows_in_loop.growing_ops import makes_weights
from tfmemlint_rules.graph_grows_in_loop.variable_loads import GRAPH_OBJECTS, as_load, can_be_loaded, is_host_value

_COUNT_THEIR_RUNS = frozenset(("seed", "first_n"))  # arguments that only an op with a state takes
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
        if all(each.site == op.site for each in inner) and (load := as_load(trace, op, loop)):
            loads.append(load)
            proofs += [can_be_loaded(trace, each) for each in Runs(trace, op.site).calls if each.site == op.site]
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
    makers = filter(None, map(made_by, ancestry(op.result, stop=is_host_value)))
    return any(made.name.startswith("tf.") and made.name.endswith(_FILE_OPS) for made in makers)


def _is_named_by_its_pass(trace: Trace, op: Call) -> bool:
    """Whether a string spells one of the names that the graph numbers for this op, such as `ArgMax_3:0`."""
    given = literal(op.keywords.get("name"))
    stem = re.escape(given) if isinstance(given, str) else op.name.rpartition(".")[2].replace("_", "")
    return any(re.fullmatch(rf"(?i){stem}_\d+:\d+", text) for text in known_strings(trace))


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
        return isinstance(value, Flag | External) or is_kind(value, *GRAPH_OBJECTS)

    return all(map(is_fixed, op.inputs))
