"""The fix that calls `predict_on_batch`, `train_on_batch` or `test_on_batch` in place of the method for a data set."""

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.proofs import Proof, all_of, fully_walked, in_release, proved_fix, require, withhold_unless
from tfmemlint.fix.proofs.runs import direct_calls, overrides, reads_static_shapes
from tfmemlint.model.definitions import Function, Instance
from tfmemlint.model.layers import DEFAULT_BATCH
from tfmemlint.queries.bindings import is_discarded
from tfmemlint.queries.keras_models import INPUT_SHAPES, calls_on
from tfmemlint.queries.releases import is_keras_3
from tfmemlint.rule_api import (
    Call,
    Const,
    Edit,
    External,
    Fix,
    Opaque,
    Seq,
    Site,
    Trace,
    Value,
    ancestry,
    ingredients,
    is_kind,
    is_none,
    literal,
    made_by,
    options,
)
from tfmemlint_rules.predict_in_loop.fed_rows import (
    certain_rows,
    is_one_batch,
    is_one_step,
)

ON_BATCH = {"predict": "predict_on_batch", "fit": "train_on_batch", "evaluate": "test_on_batch"}
_KEPT = ("x", "y", "sample_weight", "class_weight", "return_dict")  # by the `*_on_batch` methods
_DROPPED = ("verbose", "epochs", "batch_size", "shuffle")
_OVERRIDES = ("predict_step", "predict_on_batch", "make_predict_function")
_INPUTS = ("keras.Input", "keras.layers.Input", "keras.layers.InputLayer")
_NOT_ARRAYS = ("scipy.sparse.", "pandas.DataFrame", "pandas.Series")  # only an input pipeline converts these


def call_on_batch(trace: Trace, calls: list[Call]) -> Fix | None:
    """Return the fix for all the calls of one loop. It must suit every time that the program reaches their lines."""
    sites, methods = {call.site for call in calls}, dict.fromkeys(call.method for call in calls)
    every = [call for call in direct_calls(trace) if call.site in sites]
    return proved_fix(
        "Call " + " and ".join(f"`{ON_BATCH[method]}`" for method in methods),
        [edit for call in calls for edit in _renamed(call)],
        withhold_unless(not trace.making("strategy"), "under a strategy, each replica would get the whole batch"),
        withhold_unless(not any(map(_runs_several_steps, trace.all_calls)), "Keras 2 then runs out of batches"),
        withhold_unless(
            not any(_serves_other_models(trace, call) for call in calls), "the helper gets other models too"
        ),
        in_release(trace, "predict_on_batch", since=(2, 2)),
        require(list(methods) == ["predict"], "callbacks and metrics are then handled differently"),
        *(_takes_one_batch(call) for call in every),
        *(_gives_the_same(call) for call in every),
        require(all(_is_built(trace, call) for call in every), "Keras 2 then builds the model for this batch size"),
        require(not _shares_a_trace(trace, sites), "the model is then traced anew, with other values"),
        require(not any(_is_history(each.value) for each in trace.evaluations), "only `predict` clears `history`"),
        require(not _reads_batch_size(trace, calls[0]), "only under `predict` does Keras 2 hide the batch's size"),
        require(not any(map(_always_trains, trace.all_calls)), "a layer's random numbers start anew with each trace"),
        require(not any(map(_may_keep_doubles, trace.all_calls)), "only `predict` rounds its input to float32"),
        require(
            not any(map(_takes_integers, trace.calls(*_INPUTS))) or all(map(_is_given_no_doubles, every)),
            "only `predict` rounds its input to float32, which changes large integers",
        ),
        fully_walked(trace, "MirroredStrategy", "TPUStrategy", *_OVERRIDES),
    )


def _renamed(call: Call) -> list[Edit | None]:
    """Return the edits of one call. One of them is None where the call asks for more than one step on one batch."""
    node = call.site.node
    if not isinstance(node, cst.Call) or not isinstance(node.func, cst.Attribute) or any(a.star for a in node.args):
        return [None]
    dropped = [each.keyword.value for each in node.args if each.keyword and each.keyword.value not in _KEPT]
    uses_history = call.method == "fit" and not is_discarded(call.site)
    if len(call.args) > (1 if call.method == "predict" else 2) or set(dropped) - set(_DROPPED) or uses_history:
        return [None]
    renamed = edits.replace(call.site.at(node.func.attr), ON_BATCH[call.method])
    return [renamed, *(edits.remove_argument(call.site, name) for name in dropped)]


def _takes_one_batch(call: Call) -> Proof:
    """Prove that the receiver has the other method, and that this accepts what the call is given."""
    if not call.name.startswith("model.") or not (given := call.argument("x")):
        return withhold_unless(False, "the line also serves something that is not a Keras model")
    sources = ancestry(given, stop=lambda part: is_kind(part, "array", "tensor") or _is_converted(part))
    needs_pipeline = any((made := made_by(part)) and made.name.startswith(_NOT_ARRAYS) for part in sources)
    return withhold_unless(is_one_step(call) and is_one_batch(call) and not needs_pipeline, "it is not one batch")


def _is_converted(value: Value) -> bool:
    made = made_by(value)
    return bool(made and (made.name.startswith("np.") or made.method in ("toarray", "todense", "to_numpy")))


def _gives_the_same(call: Call) -> Proof:
    given, model = call.argument("x"), call.receiver
    inputs = given.items.values if isinstance(given, Seq) else tuple(options(given)) if given else ()
    batch = literal(call.argument("batch_size") or Const(DEFAULT_BATCH)) or 0
    return all_of(
        require(0 < (certain_rows(call) or 0) <= batch, "all of the rows then go through in one step"),
        require(
            inputs and all(is_kind(each, "array", "tensor") for each in inputs),
            "the input may be a table or a sparse matrix",
        ),
        require(not any(map(_may_hold_objects, inputs)), "only `predict` converts an array of Python objects"),
        withhold_unless(
            not overrides(model, *_OVERRIDES),
            "the model's own `predict_step` then gets its input without a cast to float32",
        ),
        require(
            not (isinstance(model, Instance) and any(map(_is_list, ingredients(*filter(None, [given]))))),
            "only `predict` gives the model's own `call` a tuple for a list",
        ),
        require(not overrides(model, "__call__"), "only `predict` rounds its input to float32"),
        require(literal(call.argument("verbose")) == 0, "the progress bar is then no longer printed"),
    )


def _is_built(trace: Trace, call: Call) -> bool:
    """Whether the model's input shape is settled before it predicts. Keras 3 settles it alike for both methods."""
    made = made_by(model := call.receiver)
    is_deferred = isinstance(model, Instance) or (made and made.name == "keras.Sequential")
    if not model or not is_deferred or is_keras_3(trace, call):
        return True
    earlier = [each for each in calls_on(trace, model) if each.dominates(call) and each.site != call.site]
    added = (value for each in earlier if each.method == "add" for value in each.args)
    layers = filter(None, map(made_by, ancestry(model, *added)))
    is_shaped = any(layer.name in _INPUTS or not INPUT_SHAPES.isdisjoint(layer.keywords) for layer in layers)
    return is_shaped or any(each.method in ("fit", "build", "__call__") for each in earlier)


def _reads_batch_size(trace: Trace, call: Call) -> bool:
    """Whether the model's own code may read a static shape, whose first axis differs between the two methods."""
    return reads_static_shapes(trace) and _has_own_code(trace) and not is_keras_3(trace, call)


def _always_trains(call: Call) -> bool:
    """Whether a layer is applied with `training=True` whatever its model is told, as for Monte Carlo dropout."""
    given = call.keywords.get("training") if call.name == "layer.__call__" else None
    return isinstance(given, Const) and bool(given.value) and given.origin is not None


def _is_list(value: Value) -> bool:
    return isinstance(value, Seq) and value.type is list


def _may_keep_doubles(call: Call) -> bool:
    """Whether the call makes a layer or policy that would compute on a float64 input as it is."""
    if "autocast" in call.keywords:
        return True
    given = (each.name if isinstance(each, External) else literal(each) for each in call.inputs)
    return call.name.startswith("keras.") and any(isinstance(name, str) and name.endswith("float64") for name in given)


def _takes_integers(model_input: Call) -> bool:
    return "int" in _type_given(model_input.result)


def _is_given_no_doubles(call: Call) -> bool:
    given = call.argument("x")
    inputs = given.items.values if isinstance(given, Seq) else options(given) if given else ()
    return all(_type_given(each).startswith(("int", "uint", "float32")) for each in inputs)


def _serves_other_models(trace: Trace, call: Call) -> bool:
    """Whether the model comes from another file, and a program without TensorFlow imports the call's file too."""
    index, made = trace.project.index, made_by(call.receiver)
    is_handed_in = not made or made.site.path != call.site.path
    return is_handed_in and not index.with_framework.issuperset(index.importers.get(call.site.path, ()))


def _shares_a_trace(trace: Trace, sites: set[Site]) -> bool:
    """Whether another line predicts too, with a graph that froze the Python values which the layers read."""
    if all(call.site in sites for call in trace.calls("model.predict", "model.predict_on_batch")):
        return False
    changed = (store.target for store in trace.stores)
    return _has_own_code(trace) or any(is_kind(part, "layer", "model") for part in ancestry(*changed))


def _has_own_code(trace: Trace) -> bool:
    parts = trace.making("layer", "model")
    return any(isinstance(value, Instance | Function) for made in parts for value in (made.result, *made.inputs))


def _runs_several_steps(call: Call) -> bool:
    steps = call.keywords.get("steps_per_execution")
    return steps is not None and literal(steps) != 1


def _may_hold_objects(array: Value) -> bool:
    """Whether the array comes from a table, a pickle, a None or `dtype=object`, and was not cast since."""
    sources = list(
        ancestry(array, stop=lambda part: is_kind(part, "tensor") or _type_given(part) not in ("", "object"))
    )
    makers = filter(None, map(made_by, sources))
    is_mixed = any(made.name.startswith(("pandas.", "pickle.")) or "allow_pickle" in made.keywords for made in makers)
    lists = (each for each in sources if isinstance(each, Seq) and each.type is list)
    return (
        is_mixed
        or any(is_none(item) for each in lists for item in each.items.values)
        or "object" in map(_type_given, sources)
    )


def _type_given(array: Value) -> str:
    """Return the name of the type that the array is made with or converted to, if the call names one."""
    made = made_by(array)
    given = made.argument("dtype", 0 if made.method == "astype" else None) if made else None
    name = given.name.rpartition(".")[2] if isinstance(given, External) else str(literal(given) or "")
    return "object" if name in ("object_", "O") else name


def _is_history(value: Value) -> bool:
    return isinstance(value, Opaque) and value.member == "history" and is_kind(value.parent, "model")
