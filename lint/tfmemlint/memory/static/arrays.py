"""The bytes of the NumPy arrays that a call turns into tensors."""

from collections.abc import Iterator

from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import ancestry, is_kind, made_by
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Dict, Opaque, Seq, Value
from tfmemlint.frameworks.arrays import shape_of, type_width, width_of
from tfmemlint.memory.static.graph import Graph, Setting
from tfmemlint.memory.static.tensors import count

_KERAS_WIDTH = 4  # Keras turns doubles into floats before it copies them


def arrays_in(trace: Trace, call: Call) -> dict[Call, int]:
    """By the call that made each."""
    is_keras = call.name.startswith("model.")
    names = ("x", "y") if is_keras else ("tensors", "value", "initial_value")
    given = [value for name in names if (value := call.argument(name))] or list(call.args[:1])
    graph, sizes = Graph(trace, Setting(call)), dict[Call, int]()
    dtype = call.argument("dtype")
    for array in (array for value in given for array in _arrays(graph, value, 0)):
        width = (
            (type_width(dtype) or 1) if dtype else min(width_of(array), _KERAS_WIDTH) if is_keras else width_of(array)
        )
        origins = (made_by(part) for part in ancestry(array) if is_kind(part, "array"))
        origin = next(filter(None, origins), call)
        sizes[origin] = sizes.get(origin, 0) + count(map(graph.size, shape_of(array) or ())) * width
    if is_keras and "validation_split" in call.keywords:  # only the training part is sure to be there at once
        share = 1 - (graph.constant(call.keywords["validation_split"]) or 0.5)
        return {origin: int(size * share) for origin, size in sizes.items()}
    return sizes


def _arrays(graph: Graph, value: Value | None, depth: int) -> Iterator[Value]:
    value = graph.chosen(value)
    if isinstance(value, Opaque) and shape_of(value):
        yield value
    elif isinstance(value, Seq | Dict) and depth < 3:
        parts = value.items.values if isinstance(value, Seq) else [part for _, part in value.pairs()]
        for part in dict.fromkeys(parts):
            yield from _arrays(graph, part, depth + 1)
