"""The proofs that nothing depends on how often some code runs."""

import libcst as cst

from tfmemlint.fix.proofs.graphs import (
    graph_may_change,
    has_supervised_session,
    later_names_stay,
    makes_variables,
    may_draw,
)
from tfmemlint.fix.proofs.output import is_print
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of
from tfmemlint.fix.proofs.runs import Code, Runs, draws_on_host, reads_attribute
from tfmemlint.libraries.shapes.arg_scopes import scopes_around
from tfmemlint.model.definitions import Class, Function, Native
from tfmemlint.model.events import Call, Evaluation, Store
from tfmemlint.model.flow import is_kind, made_by
from tfmemlint.model.symbols import literal
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Dict, Flag, Seq, Stream, Unknown, Value, is_none
from tfmemlint.queries.keras_models import has_weights
from tfmemlint.queries.releases import is_eager

_ONLY_DESCRIBE = (
    *("initializer", "regularizer", "name_scope", "control_dependencies", "colocate_with", "get_default_graph"),
    *("get_shape", "set_shape", "as_list", "TensorShape", "int_shape", "image_data_format", "floatx", "epsilon"),
)
_FILL_COLLECTIONS = ("activity_regularizer", "normalizer_fn", "outputs_collections")
_GATHERED_BY_LAYERS = ("losses", "updates", "get_output_at")
_APPLY_LAYERS = ("model.__call__", "layer.__call__")
_CHANGE_VARIABLES = ("assign", "scatter_", "update", "moving_average_update")
_SEED_NUMPY = ("np.random.seed", "keras.utils.set_random_seed")
_READ_CONTAINERS = ("index", "count", "copy", "get", "items", "keys", "values", "iteritems", "itervalues")
_WRITE_INTO_ARRAYS = ("copyto", "put", "putmask", "place", "fill", "fill_diagonal", "sort", "resize", "itemset")


def can_run_less(trace: Trace, code: Code) -> Proof:
    """Prove that a run of the code whose result is not used can be left out."""
    runs = Runs(trace, code)
    first_op = next((call for call in runs.calls if "op" in call.api.tags or call.api.returns == "tensor"), None)
    in_graph = all_of(graph_may_change(trace, first_op.time), later_names_stay(runs)) if first_op else HOLDS
    return all_of(_no_side_effects(runs), in_graph)


def no_side_effects(trace: Trace, code: Code) -> Proof:
    """Prove that the code only computes its result, and assigns it."""
    return _no_side_effects(Runs(trace, code))


def _no_side_effects(runs: Runs) -> Proof:
    effects = (
        *((call, _effect_of_call(runs, call)) for call in runs.calls),
        *((store, _effect_of_store(runs, store)) for store in runs.among(runs.trace.stores)),
        *((each, _effect_of_evaluation(runs, each)) for each in runs.evaluations),
    )
    return next((Proof(f"{line_of(event.site)} {effect}") for event, effect in effects if effect), HOLDS)


def _effect_of_call(runs: Runs, call: Call) -> str:
    if isinstance(call.callee, Function | Class) and not call.is_unseen:
        return ""
    if draws_on_host(call):
        return "gives another value each time, so that later calls then give other values too"
    if is_eager(runs.trace, call) and _may_keep_state(call):
        return "runs at once, and may change a variable, a layer's state or the next random numbers"
    if _may_seed_from_numpy(call) and any(each.name.endswith(_SEED_NUMPY) for each in runs.trace.all_calls):
        return "may take a seed from NumPy, whose later numbers then change"
    if _adds_to_collection(call) and _reads_collections(runs.trace):
        return "adds to a collection of the graph that the program reads"
    if call.name in _APPLY_LAYERS and reads_attribute(runs.trace, *_GATHERED_BY_LAYERS):
        return "adds to the losses or updates that a Keras layer keeps, which the program reads"
    is_new_layer = call.api.returns == "layer" and has_weights(call)
    if is_new_layer or (makes_variables(call) and "scoped-weights" not in call.api.tags):
        return "makes variables, which checkpoints hold"
    if "draws" in call.api.tags and not call.receiver:
        return "adds a queue runner, which takes examples from the others"
    if call.method == "set_shape" and not _is_made_in(runs, call.receiver):
        return "changes the shape of a tensor that outlives it"
    return "" if _only_computes(call) else "calls code that may have other effects"


def _may_keep_state(call: Call) -> bool:
    """Return whether the op, once it runs, may leave something behind. A recurrent or a noisy layer does."""
    changes = (call.method or call.name.rpartition(".")[2]).startswith(_CHANGE_VARIABLES)
    return changes or call.name in _APPLY_LAYERS or may_draw(call)


def _may_seed_from_numpy(call: Call) -> bool:
    """Return whether Keras may build a random op here. Up to 2.3 it has NumPy draw that op's seed."""
    if call.name in _APPLY_LAYERS:
        return literal(call.keywords.get("training")) is not False
    return call.name.startswith("keras.backend.") and may_draw(call)


def _only_computes(call: Call) -> bool:
    if call.is_unseen:
        return False
    if call.name.startswith(("np.", "array.", "math.")):
        last = call.name.rpartition(".")[2]
        return "out" not in call.keywords and last not in _WRITE_INTO_ARRAYS and not last.startswith(("save", "set"))
    builds = not call.api.tags.isdisjoint(("op", "collects")) or call.api.returns not in ("", "unknown", "self", "file")
    return builds or (call.method or call.name).endswith(_ONLY_DESCRIBE)


def _adds_to_collection(call: Call) -> bool:
    made = made_by(call.receiver) if call.name == "layer.__call__" else None
    if "batch_norm" in call.name or (made and made.name == "tf.layers.BatchNormalization"):
        # These are its updates, which slim builds unless it is told not to.
        given = call.argument("training") or call.argument("is_training")
        return literal(given) is not False if given else call.name.startswith("slim.")
    givers = (call, *scopes_around(call), *filter(None, [made]))
    given_names = (name for each in givers for name, value in each.keywords.items() if not is_none(value))
    return "collects" in call.api.tags or any(name in _FILL_COLLECTIONS for name in given_names)


def _reads_collections(trace: Trace) -> bool:
    readers = (call for call in trace.all_calls if "collection" in call.name and "collects" not in call.api.tags)
    return bool(trace.tagged("reads-collection") or has_supervised_session(trace) or any(readers))


def _effect_of_store(runs: Runs, store: Store) -> str:
    return "" if store.site in runs.sites or _is_made_in(runs, store.target) else "changes an object that outlives it"


def _is_made_in(runs: Runs, value: Value | None) -> bool:
    made = made_by(value)
    return bool(made and runs.includes(made))


def _effect_of_evaluation(runs: Runs, each: Evaluation) -> str:
    """Return what happens that leaves no event: a `print`, a write to a global, or a change to a list or dict."""
    if is_print(each):
        return "prints"
    if each.site not in runs.sites and each.context.scope.outer and not each.site.enclosing(cst.BaseComp):
        return "may assign a variable outside its function"
    node, owner = each.site.node, each.value
    is_iterated = each.site.parent and getattr(each.site.parent.node, "iter", None) is node
    if (
        is_iterated
        and isinstance(owner, Stream | Unknown)
        and not isinstance(owner, Flag)
        and not _first_seen_in(runs, owner)
    ):
        return "may take items from an iterator that outlives it"
    if isinstance(owner, Native) and isinstance(node, cst.Attribute) and owner.holds:
        owner = owner.holds[0]
        changes = isinstance(owner, Seq | Dict) and node.attr.value not in _READ_CONTAINERS
    else:
        is_mutable = isinstance(owner, Seq | Dict | Class | Function) or is_kind(owner, "array")
        changes = is_mutable and _is_written_into(each)
    is_own = changes and not isinstance(owner, Class | Function) and _first_seen_in(runs, owner)
    return "changes a container that outlives it" if changes and not is_own else ""


def _is_written_into(each: Evaluation) -> bool:
    member = each.site.parent
    if member and isinstance(member.node, cst.AugAssign):
        return member.node.target is each.site.node
    holder = member.parent if member and isinstance(member.node, cst.Subscript | cst.Attribute) else None
    return bool(holder and member and getattr(holder.node, "target", None) is member.node)


def _first_seen_in(runs: Runs, value: Value) -> bool:
    first = next((each for each in runs.trace.evaluations if each.value is value), None)
    return bool(first and runs.includes(first))
