"""The buffers of a program's input pipelines, in host memory."""

from collections.abc import Iterator
from typing import NamedTuple

from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import made_by
from tfmemlint.analysis.trace import Trace
from tfmemlint.memory.static.graph import Graph, Setting
from tfmemlint.memory.static.pipelines import QUEUES, Pipeline, pipeline, sliced

_CAPACITY = {"tf.train.batch": 3, "tf.train.shuffle_batch": 2}


class Buffer(NamedTuple):
    call: Call
    parameter: str  # that sets its length
    length: int
    element: int  # bytes
    grew_in_map: bool = False  # its elements were small, or of unknown size, one stage earlier

    @property
    def size(self) -> int:
        return self.length * self.element


def buffers(trace: Trace) -> Iterator[Buffer]:
    calls = [
        call for call in trace.calls("dataset.shuffle", "dataset.prefetch", "dataset.cache", *QUEUES) if call.by_default
    ]
    for call in calls:
        graph = Graph(trace, Setting(call))
        try:
            yield from filter(None, [_queue(graph, call) if call.name in QUEUES else _stage(graph, call)])
        except RecursionError:
            continue


def _stage(graph: Graph, call: Call) -> Buffer | None:
    if call.method == "cache":
        named = call.spread or ((name := call.argument("filename", 0)) and graph.constant(name) != "")
        source = pipeline(graph, call.receiver)
        return (
            Buffer(call, "", source.length, source.element_bytes)
            if source.exact and source.length and not named
            else None
        )
    count = graph.size(call.argument("buffer_size"))
    asked = made_by(call.argument("buffer_size"))
    source = pipeline(graph, call.receiver)
    if count is None and asked and asked.method == "cardinality" and source.exact:
        count = source.length
    if not count or count < 0:
        return None
    before = made_by(call.receiver)
    grew = bool(before and 100 * pipeline(graph, before.receiver).element_bytes < source.element_bytes)
    return Buffer(call, "buffer_size", min(count, source.length or count), source.element_bytes, grew)


def _queue(graph: Graph, call: Call) -> Buffer | None:
    given = graph.data(call.argument("tensors"))
    source = sliced(given) if call.keywords.get("enqueue_many") else Pipeline(given)
    count = graph.size(call.argument("capacity", _CAPACITY[call.name]))
    return Buffer(call, "capacity", count, source.element_bytes) if count else None
