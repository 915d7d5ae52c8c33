"""The proofs that nothing depends on which ops the graph has, or on their order and automatic names."""

from collections.abc import Iterator

import libcst as cst

from tfmemlint.fix.proofs.output import becomes_text
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of, require
from tfmemlint.fix.proofs.runs import Runs, calls_ending, fully_walked, spells_attribute
from tfmemlint.model.definitions import Class, Function
from tfmemlint.model.events import Call, Evaluation, Event, Store
from tfmemlint.model.flow import ingredients, is_kind, made_by
from tfmemlint.model.symbols import is_textual, literal
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Dict, Obj, Opaque, Seq, Value, is_none, options

_GRAPH_SEEDS = ("set_random_seed", "set_seed")
_LOOKS_UP_OPS = (
    *("get_tensor_by_name", "get_operation_by_name", "get_operations", "as_graph_element"),
    *("convert_variables_to_constants", "extract_sub_graph", "profiler.profile", "consumers"),
)
_BLIND_TO_OPS = (
    *("as_default", "finalize", "finalized", "device", "name_scope", "control_dependencies", "seed"),
    *("get_collection", "get_collection_ref", "add_to_collection"),
)
_ONLY_HOLD_GRAPHS = ("Session", "Supervisor", "FileWriter", "SummaryWriter", "add_graph", "_global_step")
_DRAW = ("shuffle", "random", "dropout", "sample")
_NEVER_DRAW = ("variables_initializer", "name_scope", "close", "save", "restore", "assign", "load")
_SCOPES = ("tf.name_scope", "tf.variable_scope")
LOAD_GRAPHS = ("import_meta_graph", "import_graph_def", "loader.load")
_EXPORT_GRAPHS = ("write_graph", "export_meta_graph", "export_scoped_meta_graph", "as_graph_def")
_SAVE_MODELS = ("simple_save", "SavedModelBuilder", "add_meta_graph_and_variables")


def graph_may_change(trace: Trace, since: int) -> Proof:
    """Prove that the program can't tell whether ops were added or left out, from that time of the trace on."""
    if any(map(_sets_graph_seed, trace.events)) and any(
        map(_follows_graph_seed, trace.during(since, len(trace.events)))
    ):
        return Proof("a graph seed is set, and later random ops then get other seeds")
    if lookup := next(filter(_sees_op_names, trace.all_calls), None):
        return Proof(f"{line_of(lookup.site)} may rely on an op's name, and automatic names may change")
    if read := next((each for each in trace.evaluations if _reads_op_name(each, since)), None):
        return Proof(f"{line_of(read.site)} reads an op's name, and automatic names may change")
    return all_of(
        require(not spells_attribute(trace, "name", "op"), "a string may read an op's name"),
        graph_is_unlisted(trace),
        saved_graph_is_unread(trace),
        fully_walked(trace, *_GRAPH_SEEDS, *_LOOKS_UP_OPS),
    )


def graph_is_unlisted(trace: Trace) -> Proof:
    """Prove that the program reads nothing of a graph that shows its ops."""
    read = next((each for each in trace.evaluations if _shows_ops(each.value)), None)
    return Proof(f"{line_of(read.site)} reads the graph's ops, whose names or devices may change") if read else HOLDS


def _shows_ops(value: Value) -> bool:
    if not isinstance(value, Opaque) or not value.member:
        return False
    return value.member not in _BLIND_TO_OPS if _is_graph(value.parent) else value.member == "graph_def"


def later_names_stay(runs: Runs) -> Proof:
    """Prove that no later variable or summary has a name that the code takes too, and that is numbered after it."""
    taken = {name for call in runs.calls for name in _numbered_names(call)}
    layers = {call.name for call in runs.calls if _is_numbered_layer(call)}
    for call in runs.trace.during(runs.calls[0].time, len(runs.trace.events)):
        is_elsewhere = call.name in layers and all(call.site != own.site for own in runs.calls)
        if is_elsewhere and _is_numbered_layer(call):
            return Proof(f"the layer on {line_of(call.site)} then gets another name")
        is_saved = call.api.makes_weights or call.name.startswith("tf.summary.")
        if is_saved and not runs.includes(call) and not taken.isdisjoint(_saved_under(call)):
            return Proof(f"what {line_of(call.site)} makes is then saved under another name")
    return HOLDS


def _is_numbered_layer(call: Call) -> bool:
    return call.name.startswith("keras.") and call.api.returns == "layer" and is_none(call.keywords.get("name"))


def _numbered_names(call: Call) -> set[object]:
    """Return the names that the call gives to an op or a scope of ops, where a second use gets a suffix."""
    is_scope = call.name in _SCOPES
    given = call.args[:2] if is_scope else call.args[:1] if call.name.startswith("tf.summary.") else ()
    named = (call.keywords.get(name) for name in ("name", "scope", "name_or_scope", "default_name"))
    return {name for each in (*given, *named) if isinstance(name := literal(each), str)}


def _saved_under(call: Call) -> set[object]:
    """Return the numbered parts of a variable's or summary's name. `get_variable` only numbers default names."""
    scopes = [made for made in map(made_by, call.context.entered) if made and made.name in _SCOPES]
    if "scoped-weights" in call.api.tags:
        return {literal(each.argument("default_name")) for each in scopes if is_none(each.argument("name_or_scope"))}
    return set().union(*map(_numbered_names, (call, *scopes)))


def saved_graph_is_unread(trace: Trace) -> Proof:
    """Prove that the program exports no graph, and that the project never loads the one in its checkpoints."""
    if export := next(calls_ending(trace, _EXPORT_GRAPHS), None):
        return Proof(f"{line_of(export.site)} exports the graph, whose readers may rely on its ops' names and devices")
    saves = trace.making("saver") or any(call.name.endswith(_SAVE_MODELS) for call in trace.all_calls)
    return Proof(unless_used=frozenset(LOAD_GRAPHS)) if saves or has_supervised_session(trace) else HOLDS


def has_supervised_session(trace: Trace) -> bool:
    """Return whether a session saves checkpoints and gathers summaries by itself."""
    return any(map(_is_supervised, trace.tagged("session")))


def finalizes_graph(call: Call) -> bool:
    """Return whether the graph takes no more ops after the call, as after one that opens a supervised session."""
    return call.method == "finalize" or _is_supervised(call)


def _is_supervised(call: Call) -> bool:
    return "session" in call.api.tags and call.name not in ("tf.Session", "tf.InteractiveSession")


def _sets_graph_seed(event: Event) -> bool:
    if not isinstance(event, Call):
        return isinstance(event, Store) and event.key == "seed" and _is_graph(event.target)
    may_set = event.is_unseen and "seed" in event.site.text.lower()
    return may_set or event.name.endswith(_GRAPH_SEEDS) or "tf_random_seed" in event.keywords


def _follows_graph_seed(call: Call) -> bool:
    """Return whether the call may build a random op without a seed of its own, as most weights' initialisers are."""
    if "random" in call.api.tags:
        return is_none(call.keywords.get("seed"))
    return may_make_variables(call) or (_is_of_tensorflow(call) and may_draw(call))


def makes_variables(call: Call) -> bool:
    """Return whether the call is known to make variables, as a layer and a streaming metric do."""
    return call.api.makes_weights or call.name.startswith("tf.metrics.")


def may_make_variables(call: Call) -> bool:
    """Return whether the table leaves open that the call makes variables. A Keras model builds some at first use."""
    tags = call.api.tags
    if call.is_unseen or call.method == "__call__" or "updates" in tags or makes_variables(call):
        return True
    if call.name.startswith("model.") and "runs" in tags:
        return True
    is_described = call.api.shape or call.api.signature or "runs" in tags or call.api.kind not in ("", "tensor")
    return _is_of_tensorflow(call) and not (is_described or (call.method or call.name).endswith(_NEVER_DRAW))


def _is_of_tensorflow(call: Call) -> bool:
    if isinstance(call.callee, Function | Class) or call.name.endswith(_GRAPH_SEEDS):
        return False
    maker = made_by(call.receiver or call.callee) or call
    return maker.name.startswith(("tf.", "slim.", "keras.", "tensor.", "dataset."))


def may_draw(call: Call) -> bool:
    """Return whether the table or the API's own name says that the call gives random numbers."""
    return "random" in call.api.tags or any(word in call.name.lower() for word in _DRAW)


def _is_graph(value: Value | None) -> bool:
    return is_kind(value, "graph") or getattr(value, "member", "") == "graph"


def _sees_op_names(call: Call) -> bool:
    name, given = call.method or call.name, (*call.args, *call.keywords.values())
    if isinstance(call.callee, Function | Class) and not call.is_unseen:
        return False
    if name.endswith(_LOOKS_UP_OPS) or (any(map(_is_graph, given)) and not name.endswith(_ONLY_HOLD_GRAPHS)):
        return True
    if name == "apply" and (made := made_by(call.receiver)) and made.name.endswith("ExponentialMovingAverage"):
        # The average of a tensor is a variable that is named after that tensor's op.
        return any(is_kind(part, "tensor") for part in ingredients(*given))
    return call.name == "session.run" and any(map(_names_an_op, (*call.args, *call.keywords.values())))


def _reads_op_name(each: Evaluation, since: int) -> bool:
    if each.time < since or not isinstance(each.value, Obj | Seq | Dict) or not (member := each.site.parent):
        return False
    is_name = isinstance(member.node, cst.Attribute) and member.node.attr.value in ("name", "op")
    return (is_name or becomes_text(each.site)) and any(op.time >= since for op in ops_in(each.value))


def ops_in(value: Value) -> Iterator[Call]:
    """Yield the call that made a tensor, or each tensor of a container."""
    return filter(None, (made_by(part) for part in ingredients(value) if is_kind(part, "tensor")))


def _names_an_op(value: Value) -> bool:
    if isinstance(value, Seq):
        return any(map(_names_an_op, value.items.values))
    if isinstance(value, Dict):  # a feed's keys end in the output's number, and those of a dict of fetches don't
        return any(":" in str(key) for key, _ in value.pairs() if is_textual(key)) or any(
            is_textual(item) for key, item in value.pairs() if is_textual(key)
        )
    return any(map(is_textual, options(value)))
