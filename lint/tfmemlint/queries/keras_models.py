"""What a program does with the Keras models that it makes."""

from collections import defaultdict

from tfmemlint.libraries.shapes.operation import MAKES_WEIGHTS
from tfmemlint.model.events import Call
from tfmemlint.model.flow import is_kind
from tfmemlint.model.trace import Trace, per_trace
from tfmemlint.model.values import Value

INPUT_SHAPES = frozenset(("input_shape", "input_dim", "batch_input_shape"))


@per_trace
def _methods(trace: Trace) -> dict[Value, list[Call]]:
    found = defaultdict(list)
    for call in trace.all_calls:
        if call.name and call.receiver and is_kind(call.receiver, "model"):
            found[call.receiver].append(call)
    return found


def calls_on(trace: Trace, model: Value) -> list[Call]:
    return _methods(trace).get(model, [])


def has_weights(layer: Call | None) -> bool:
    """Whether the call makes one of Keras' own layers that has weights."""
    return bool(layer and layer.api.returns == "layer" and layer.api.shape in MAKES_WEIGHTS)
