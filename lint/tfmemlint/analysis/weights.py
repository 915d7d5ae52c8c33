"""Whether a call makes new weights, or shares those that the same line made before."""

from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import made_by
from tfmemlint.analysis.symbols import literal, template
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Obj, Value, is_none

_WEIGHTED_LAYERS = ("Dense", "Conv", "Embedding", "LSTM", "GRU", "SimpleRNN", "Attention")


def uses_weights(call: Call) -> bool:
    return not call.api.tags.isdisjoint(("weights", "scoped-weights")) or call.name in (
        "layer.__call__",
        "model.__call__",
    )


def is_unnamed_layer(call: Call) -> bool:
    """It takes the next free name, such as `dense_1`."""
    named = (
        call.spread
        or call.api.returns == "variable"
        or any(not is_none(call.keywords.get(key)) for key in ("name", "scope"))
    )
    return "scoped-weights" in call.api.tags and not named and not call.name.endswith(("repeat", "stack"))


def makes_new_weights(trace: Trace, call: Call, earlier: Call) -> bool:
    """Certainly, and without an error, given that the same line already ran as `earlier`."""
    if any(step.name in ("template.__call__", "traced.__call__", "layer.__call__") for step in call.context.stack):
        return False
    if "weights" in call.api.tags:
        trainable = call.argument("trainable")
        return trainable is None or literal(trainable) is True
    if call.name == "layer.__call__":
        made = made_by(call.receiver)
        return bool(made and made.time > earlier.time and any(word in made.name for word in _WEIGHTED_LAYERS))
    if "scoped-weights" not in call.api.tags or call.spread or literal(call.keywords.get("trainable")) is False:
        return False
    before, now = earlier.inside("variable_scope"), call.inside("variable_scope")
    if not all(map(_never_raises, (call.keywords.get("reuse"), *map(_reuse_of, now)))) or _reuse_was_turned_on(
        trace, call
    ):
        return False
    if call.inside("arg_scope") and any(
        scope.event and "reuse" in scope.event.keywords for scope in call.inside("arg_scope")
    ):
        return False
    if len(before) != len(now) or any(_is_opaque(scope) for scope in now):
        return False
    # Entering a scope again starts its count of unnamed layers again.
    return any(_differ(one, two) for one, two in zip(before, now, strict=True)) or (
        is_unnamed_layer(call) and before == now
    )


def has_own_scope(call: Call, earlier: Call) -> bool:
    """The author gave the two copies different names."""
    before, now = earlier.inside("variable_scope"), call.inside("variable_scope")
    return len(before) != len(now) or any(_differ(one, two) for one, two in zip(before, now, strict=True))


def _reuse_of(scope: Obj) -> Value | None:
    return scope.event.argument("reuse") if scope.event else None


def _never_raises(reuse: Value | None) -> bool:
    """With `reuse=True`, a new name is an error, not a copy."""
    return is_none(reuse) or literal(reuse) is False or getattr(reuse, "name", "") == "tf.AUTO_REUSE"


def _reuse_was_turned_on(trace: Trace, call: Call) -> bool:
    return any(
        other.method == "reuse_variables" and other.time < call.time
        for other in trace.calls("variable_scope.reuse_variables")
    ) or any(other.is_unseen and other.method == "reuse_variables" for other in trace.all_calls)


def _name_of(scope: Obj) -> Value | None:
    return scope.event.argument("name_or_scope") if scope.event else None


def _is_opaque(scope: Obj) -> bool:
    name = _name_of(scope)
    return not name or (scope.event is not None and scope.event.spread) or template(name).text == "\0"


def _differ(one: Obj, two: Obj) -> bool:
    first, second = _name_of(one), _name_of(two)
    return bool(first and second and first.key != second.key and template(second).text != "\0")
