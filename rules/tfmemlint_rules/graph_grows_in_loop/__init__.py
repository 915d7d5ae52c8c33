"""A loop adds ops to a graph on each pass.

## What it finds

In graph mode, a call that adds ops, such as `tf.argmax`, `v.assign(x)`, `loss * 2`, `tf.train.Saver()`,
`K.function` or a `compile` before each `train_on_batch`, in a loop that also runs the graph, when it happens five times
or more. The hooks of a program's own Keras callbacks count as loops. The finding names the heaviest such call.

In a `tf.function`, a Python loop of 100 passes or more, which the trace writes out pass by pass, and a loop over
`tqdm(dataset)`, whose trace never ends.

| Severity | Graph mode | `tf.function` |
|---|---|---|
| error | 1,000 passes, 100 that each train or make variables, or 256 MiB | 1 GiB to trace, or no end |
| warning | 10 passes that make variables or gradients | 64 MiB |
| note | less, such as a few ops each epoch | 4 MiB |

A loop of unknown length counts as 10,000 steps, or as 100 epochs if it holds a loop of steps. A branch that is
taken on a new best score counts 50 times at most.

These are left alone: loops that stack layers or build towers, loops that assign each variable once, a pass that starts
a new graph, an op that is built only once, eager code, and traced loops over `tf.range` or a dataset.

## What happens to memory

Nothing ever leaves a graph. Each pass adds nodes, with a copy of any array that they are given, and the session
prepares every new fetch afresh. Host memory grows and the steps slow down until the job dies. New variables, such as an
optimizer's, take GPU memory as well. The sizes in a message are lower bounds: 50 KiB for a new fetch, plus its arrays,
and 4 KiB for each op that a `tf.function` traces.

## Example

```python
import tensorflow as tf

x = tf.placeholder(tf.float32, [None, 10])
with tf.Session() as sess:
    for step in range(1000):
        print(sess.run(tf.nn.softmax(x), {x: [[step] * 10]}))
```

## Use instead

```python
import tensorflow as tf

x = tf.placeholder(tf.float32, [None, 10])
probabilities = tf.nn.softmax(x)
with tf.Session() as sess:
    for step in range(1000):
        print(sess.run(probabilities, {x: [[step] * 10]}))
```

## Fix safety

In graph mode, the fix moves ops that don't depend on the pass above the loop, and turns `sess.run(v.assign(x))` into
`v.load(x, sess)`. It is offered only if that deals with every op of the loop. It is safe where the op stands under no
condition, nothing changes what it reads, and no graph seed or lookup by name depends on the number of ops. It is unsafe
for a `Saver`, which then deletes old checkpoints, for random ops, summaries and what is read from a file, and where `x`
may be a tensor or overflow the variable. Late releases log that `load` is deprecated, so it is unsafe too where the
program sets where logs go.
"""

from collections.abc import Iterator

import libcst as cst

from tfmemlint.base.findings import SEVERITIES
from tfmemlint.model.tensors import Variables
from tfmemlint.queries.repeats import Repeat, by_loop
from tfmemlint.rule_api import (
    GIB,
    MIB,
    NONE,
    Anchor,
    Call,
    Problem,
    Severity,
    Trace,
    ancestry,
    format_size,
    is_kind,
    made_by,
)
from tfmemlint_rules.graph_grows_in_loop.fixes import stop_growth
from tfmemlint_rules.graph_grows_in_loop.growing_ops import assigned, growing_ops, makes_weights
from tfmemlint_rules.graph_grows_in_loop.growth import Growth, growth_of
from tfmemlint_rules.graph_grows_in_loop.unrolled import OP_BYTES, endless_loops, tracing_call, unrolled_loops

SEVERITY: Severity = "error"
STARTS_FROM = Anchor(tags=("runs",), kinds=("saver",), in_loop=True)
MAX_SHOWN = 6  # lines of one loop
_LONGEST_QUOTE = 48  # characters
_TRACE_SIZES: tuple[tuple[int, Severity], ...] = ((GIB, "error"), (64 * MIB, "warning"), (4 * MIB, "note"))


def check(trace: Trace) -> Iterator[Problem]:
    yield from (_in_graph_mode(trace, found) for found in by_loop(growing_ops(trace)))
    for loop, repeat, ops in unrolled_loops(trace):
        severity = next((severity for least, severity in _TRACE_SIZES if ops * OP_BYTES >= least), None)
        if severity and (traced := tracing_call(repeat.call)):
            yield Problem(
                f"`tf.function` unrolls this Python loop into {round(repeat.times):,} copies of its body, so its graph "
                f"has at least {ops:,} ops, which take {format_size(ops * OP_BYTES)} of host memory to trace",
                "loop over `tf.range`, or put `tf.function` on the loop's body and keep the loop outside it",
                loop.site,
                "every pass is written into the graph",
                [*repeat.labels, (traced.site, "traced here")],
                values=repeat.counts,
                severity=severity,
            )
    for loop, traced in endless_loops(trace):
        yield Problem(
            "`tqdm` hides this dataset from `tf.function`, so the loop is traced without end and host memory runs out",
            "loop over the dataset itself, or put `tf.function` on the loop's body and keep the loop outside it",
            loop.site,
            "every pass is written into the graph",
            [(traced.site, "traced here")],
        )


def _in_graph_mode(trace: Trace, found: list[Repeat]) -> Problem:
    growths = [growth_of(trace, repeat) for repeat in found]
    # Of a statement's ops that weigh the same, the last is the one that holds the others.
    ordered = sorted(growths, key=lambda each: each.weight)
    by_statement = {each.repeat.call.site.statement: each for each in ordered}.values()
    heaviest = max(by_statement, key=lambda each: (each.weight, -each.repeat.call.time))
    repeat, ops = heaviest.repeat, [each.call for each in found]
    by_line = {(each.repeat.call.site.path, each.repeat.call.site.span.start.line): each for each in ordered}.values()
    others = [(each.repeat.call.site, "and so does this") for each in reversed(by_line) if each is not heaviest]
    has_weights = makes_weights(repeat.call)
    return Problem(
        f"{_subject(repeat.call)} adds to the graph {repeat.often}, so {_effect(heaviest)} and the steps slow down",
        _advice(repeat.call, has_weights),
        repeat.call.site,
        "a new op on each pass",
        [*repeat.labels, *others[: MAX_SHOWN - 1]],
        stop_growth(trace, found[0].loops[0], ops),
        repeat.counts,
        min((each.severity for each in growths), key=SEVERITIES.index),
    )


def _effect(growth: Growth) -> str:
    if makes_weights(growth.repeat.call):
        return "host and GPU memory grow by its variables each time"
    if growth.repeat.exact:
        return f"host memory grows by at least {format_size(growth.passes * growth.pass_bytes)}"
    return f"host memory grows by at least {format_size(growth.pass_bytes)} each time"


def _subject(op: Call) -> str:
    """Return the words for an op: what is called, or the whole of an operation, if that is short."""
    node = op.site.node
    code = op.site.at(node.func).text if isinstance(node, cst.Call) else op.site.text
    if "\n" not in code and len(code) <= _LONGEST_QUOTE:
        return f"`{code}`"
    return f"this `{op.method}`" if op.method.isidentifier() and not op.method.startswith("_") else "this op"


def _advice(op: Call, has_weights: bool) -> str:
    if op.name == "keras.backend.variable":
        return "make one variable before the loop and call `K.set_value`, or hand the array over as it is"
    if has_weights:
        return "build the model once, before the loop, or start each pass with `tf.reset_default_graph()`"
    if op.name == "model.compile":
        return "compile each model once, before the loop: it keeps the trainable weights that it had then"
    if assigned(op) and not _assigns_a_tensor(op):
        return "set the variable with `variable.load(value, session)`, which adds no op"
    return "build it once, before the loop, and feed what changes through a placeholder"


def _assigns_a_tensor(op: Call) -> bool:
    """Whether the new value is computed in the graph, or is another variable. `load` only takes arrays."""
    value = op.argument("value", 0 if op.receiver else 1) or NONE
    sources = ancestry(value, stop=lambda part: bool(made_by(part)))
    return any(is_kind(part, "tensor", "variable") or isinstance(part, Variables) for part in sources)
