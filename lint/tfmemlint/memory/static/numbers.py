"""Evaluates numbers that the program takes from shapes, such as `x.get_shape().as_list()[-1]`."""

from typing import TYPE_CHECKING, Any

from tfmemlint.analysis.flow import is_kind
from tfmemlint.analysis.symbols import DESCEND, UndecidedError, evaluate
from tfmemlint.analysis.values import Flag, Opaque, Value
from tfmemlint.memory.static.tensors import Tensor

if TYPE_CHECKING:
    from tfmemlint.memory.static.graph import Graph

_READ_SHAPE = ("tf.shape", "keras.ops.shape", "keras.backend.shape", "keras.backend.int_shape", "np.shape")
_PASS_ON = ("tf.stack", "tf.TensorShape", "tf.dimension_value", "tf.constant")
_ARITHMETIC = ("__mul__", "__rmul__", "__add__", "__radd__", "__sub__", "__floordiv__", "__getitem__")


def evaluated(graph: "Graph", value: Value) -> Any:
    """With flags at their defaults. Raises UndecidedError where it can't be told."""

    def known(part: Value) -> Any:
        return evaluate(part, resolve)

    def shape(part: Value) -> tuple[int | None, ...]:
        tensor = graph.data(part)
        if not isinstance(tensor, Tensor) or tensor.shape is None:
            raise UndecidedError
        return tensor.shape

    def resolve(part: Value) -> Any:
        if isinstance(part, Flag):
            return known(part.default) if part.default else DESCEND
        if not isinstance(part, Opaque):
            return DESCEND
        if part.parent:
            return member(part.parent, part.member)
        if not (call := part.event) or not call.inputs:
            return DESCEND
        first = call.inputs[0]
        if call.name in _READ_SHAPE or call.method == "get_shape":
            return shape(first)
        if call.method == "as_list":
            return list(known(first))
        if call.method in _ARITHMETIC and call.args:
            return getattr(known(first), call.method)(known(call.args[0]))
        return known(first) if call.name in _PASS_ON else DESCEND

    def member(owner: Value, name: str | Value) -> Any:
        if isinstance(name, Value):
            return known(owner)[known(name)]
        if name in ("shape", "_keras_shape"):
            return shape(owner)
        if name in ("ndims", "rank", "__len__") and not is_kind(owner, "array", "dataset"):
            return len(known(owner))
        if name == "num_replicas_in_sync" and graph.step.replicas:
            return graph.step.replicas
        return known(owner) if name in ("value", "dims") else DESCEND

    try:
        return known(value)
    except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise UndecidedError from error
