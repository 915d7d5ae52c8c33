"""A huge array is copied whole into the graph or onto the GPU.

## What it finds

NumPy arrays of known size that become a tensor, as in `tf.constant`, `convert_to_tensor`, `cast`, `one_hot` or
`image.resize`, or go to `from_tensor_slices`, `from_tensors`, a variable, an initializer, a Keras layer or model, or
`fit`, `evaluate` or `predict`. In graph mode they are reported above 2 GiB, and in eager mode above the GPU's size,
unless the call is placed on the CPU.

## What happens to memory

In graph mode the array becomes a constant inside the graph, which can't exceed 2 GiB. From TensorFlow 2.6, eager mode
copies all of it to the first GPU, whatever the batch size, and fails with "Failed copying input tensor".

## Example

```toml
gpu-memory = "8GiB"
```

```python
import numpy as np
import tensorflow as tf

clips = np.zeros((40_000, 256, 256), dtype="float32")
dataset = tf.data.Dataset.from_tensor_slices(clips).batch(32)
```

## Use instead

```python
import numpy as np
import tensorflow as tf

clips = np.zeros((40_000, 256, 256), dtype="float32")
with tf.device("/cpu:0"):
    dataset = tf.data.Dataset.from_tensor_slices(clips).batch(32)
```

## Fix safety

In eager mode the fix puts the statement under `tf.device("/cpu:0")`. That is safe for a dataset, which runs on the host
anyway. It is unsafe for a tensor, which is then copied to the GPU at each use. Graph mode, `resize` and Keras's calls
get no fix.
"""

from collections import Counter
from collections.abc import Iterator

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.proofs import proved_fix, require
from tfmemlint.fix.proofs.runs import Runs
from tfmemlint.memory.budget import WRONG_UNIT_BELOW, ask_for_card, budget_at
from tfmemlint.model.layers import CUT_INTO_BATCHES
from tfmemlint.queries.devices import placed_on
from tfmemlint.queries.naming import tensorflow_alias
from tfmemlint.queries.releases import is_eager, is_on_other_backend, release
from tfmemlint.rule_api import GIB, Call, Fix, Place, Problem, Severity, Trace, Value, format_size
from tfmemlint_rules.dataset_in_graph.copied_arrays import (
    EXPANDING,
    INITIALIZERS,
    ONE_HOT,
    RESIZE,
    array_maker,
    arrays_in,
)

SEVERITY: Severity = "error"
FILLS_GPU = True
SUPERSEDES = ("oversized-tensor",)
LARGEST_GRAPH = 2 * GIB
COPIES_FROM = (2, 6)

_DATASETS = ("tf.data.Dataset.from_tensor_slices", "tf.data.Dataset.from_tensors")
_TENSORS = ("tf.constant", "tf.convert_to_tensor", "tf.cast", "tf.expand_dims", "tf.reshape", "tf.transpose")
_APPLIED = ("model.__call__", "layer.__call__")
_BY_KERAS = (*CUT_INTO_BATCHES, *_APPLIED)
_IN_GRAPH_MODE = (
    "tf.Variable",
    "tf.get_variable",
    "tf.assign",
    "tensor.assign",
    "tf.train.slice_input_producer",
    *INITIALIZERS,
)


def check(trace: Trace) -> Iterator[Problem]:
    for call in trace.calls(*_DATASETS, *_TENSORS, *EXPANDING, *_IN_GRAPH_MODE, *_BY_KERAS):
        arrays = arrays_in(call)
        if (size := sum(arrays.values())) < WRONG_UNIT_BELOW or not call.by_default:  # no budget is smaller
            continue
        if not is_eager(trace, call):
            if size > LARGEST_GRAPH and call.name not in (*_BY_KERAS, *EXPANDING):
                yield Problem(
                    f"{format_size(size)} of host memory is copied into the graph, which can't hold more than 2 GiB",
                    "make it a `tf.placeholder` and feed the array, or read the data with `Dataset.from_generator`",
                    call.site,
                    "this becomes a constant",
                    _origins(arrays),
                )
        elif _goes_to_gpu(trace, call) and (budget := budget_at(trace, call)):
            if size <= budget.size:
                ask_for_card(trace, budget, size)
                continue
            yield Problem(
                f"all {format_size(size)} of this data is copied into GPU memory at once, {budget.phrase(size)}",
                _advice(call),
                call.site,
                "copied whole, whatever the batch size",
                _origins(arrays) if call.name not in EXPANDING else [],
                _keep_on_host(trace, call) if call.name not in EXPANDING else None,
            )


def _origins(arrays: dict[Value, int]) -> list[tuple[Place, str]]:
    sizes: Counter[Call | None] = Counter()
    for array, size in arrays.items():
        sizes[array_maker(array)] += size
    return [(origin.site, f"{format_size(size)} of data") for origin, size in sizes.items() if origin]


def _advice(call: Call) -> str:
    if call.name == RESIZE:
        return "resize one batch at a time, in `Dataset.map` or with a `Resizing` layer"
    if call.name in _APPLIED:
        return "apply it to one batch at a time, as `predict` or `Dataset.map` after `batch` does"
    if call.name == ONE_HOT:
        return "keep the labels as numbers and use a sparse loss, or encode one batch at a time in `Dataset.map`"
    what = "a `tf.data.Dataset` from it" if call.name in CUT_INTO_BATCHES else "it"
    return f'make {what} under `with tf.device("/cpu:0"):`, or read the data with `Dataset.from_generator`'


def _goes_to_gpu(trace: Trace, call: Call) -> bool:
    in_pipeline = any(outer.name.startswith("dataset.") for outer in call.context.stack)
    placed = any(scope.type != "gpu" for scope in placed_on(trace, call))
    if is_on_other_backend(trace, call):
        return False
    return release(trace) >= COPIES_FROM and call.name not in _IN_GRAPH_MODE and not in_pipeline and not placed


def _keep_on_host(trace: Trace, call: Call) -> Fix | None:
    statement, alias = call.site.statement, tensorflow_alias(call)
    lines = edits.lines_of(statement) if isinstance(statement.node, cst.SimpleStatementLine) else None
    # All else in the statement would move to the CPU too.
    runs = Runs(trace, statement)
    others = (other for other in trace.all_calls if other.site in runs.sites and other.site != call.site)
    only_data = all(
        other.name.startswith(("dataset.", "np.", "array.")) and other.method != "reduce" for other in others
    )
    # So would all that the caller of a generator does, while that waits in the block.
    if statement.find(cst.Yield):
        return None
    if not (lines and alias and only_data and edits.has_own_lines(statement)) or call.name in _BY_KERAS:
        return None
    document = statement.document
    header = f"with {alias}.device({edits.quoted('/cpu:0', document)}):"
    edit = edits.replace_lines(statement, statement, header, *edits.indented(document, lines))
    risk = "each use on the GPU then copies what it reads"
    is_assigned = require(not (document.cell and statement.find(cst.Expr)), "the cell then no longer shows its value")
    title = "Build the dataset on the CPU" if call.name in _DATASETS else "Keep the tensor on the CPU"
    return proved_fix(title, [edit], require(call.name in _DATASETS, risk), is_assigned, for_any_caller=True)
