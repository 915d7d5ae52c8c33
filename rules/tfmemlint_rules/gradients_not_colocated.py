"""A graph that is spread over several GPUs has all its gradients land on one device.

## What it finds

`minimize`, `compute_gradients` or `tf.gradients` in graph mode, without `colocate_gradients_with_ops=True`, for a loss
that is computed on more than one GPU. Gradients that are taken inside each tower's device block are fine, but not
those that the towers' loop takes after that block. TensorFlow 2's own `tf.gradients` always colocates them.

## What happens to memory

The whole backward pass runs on one device. Every tower's activations are copied there, so that GPU needs the memory of
the whole batch, and the others wait for it.

## Example

```python
import tensorflow as tf

parts = tf.split(tf.placeholder(tf.float32, [64, 10]), 2)
weights = tf.get_variable("weights", [10, 1])
losses = []
for i in range(2):
    with tf.device("/gpu:%d" % i):
        losses.append(tf.reduce_mean(tf.matmul(parts[i], weights)))
step = tf.train.AdamOptimizer().minimize(tf.add_n(losses))
```

## Use instead

```python
import tensorflow as tf

parts = tf.split(tf.placeholder(tf.float32, [64, 10]), 2)
weights = tf.get_variable("weights", [10, 1])
losses = []
for i in range(2):
    with tf.device("/gpu:%d" % i):
        losses.append(tf.reduce_mean(tf.matmul(parts[i], weights)))
step = tf.train.AdamOptimizer().minimize(tf.add_n(losses), colocate_gradients_with_ops=True)
```

## Fix safety

The fix adds the argument, and is unsafe. A shared weight's gradients are then added in another order, so results can
differ in their last digit. Without soft placement, a gradient op that has no GPU kernel may also fail.
"""

from collections.abc import Hashable, Iterator

from tfmemlint.fix import edits
from tfmemlint.fix.proofs import unsafe_fix
from tfmemlint.queries.devices import Placement, placed_on, placements
from tfmemlint.queries.releases import is_eager, release
from tfmemlint.queries.towers import is_parameter
from tfmemlint.queries.weight_sharing import uses_weights
from tfmemlint.rule_api import (
    Anchor,
    Call,
    Fix,
    Problem,
    Severity,
    Trace,
    Value,
    ancestry,
    is_kind,
    is_none,
    literal,
    made_by,
)

SEVERITY: Severity = "warning"
STARTS_FROM = Anchor(kinds=("device",), in_loop=True)
_OPTION = "colocate_gradients_with_ops"


def check(trace: Trace) -> Iterator[Problem]:
    if sum(each.type == "gpu" for each in placements(trace)) < 2:
        return
    # One line in a loop may take each tower's gradients, but outside that tower's device.
    lines: dict[Hashable, list[Call]] = {}
    for call in trace.tagged("gradients"):
        if _could_colocate(trace, call):
            loops = () if _has_own_place(call) else tuple(each.loop for each in call.context.passes)
            lines.setdefault((call.site, loops) if loops else call, []).append(call)
    for call, *others in lines.values():
        if len(devices := _devices_behind(trace, call, *others)) > 1:
            yield Problem(
                "the loss is computed on several GPUs, but its whole backward pass runs on one, "
                "which must hold the activations of them all in GPU memory",
                f"pass `{_OPTION}=True`",
                call.site,
                related=[(each.site, "the forward pass runs here") for each in devices[:3]],
                fix=None if call.argument(_OPTION) else _fix(call),
            )


def _could_colocate(trace: Trace, call: Call) -> bool:
    """Return whether the call has the option and leaves it off, and is not the backward pass of one tower."""
    optimizer, given = made_by(call.receiver), call.argument(_OPTION)
    if call.api.position(_OPTION) is None or call.spread or (given and literal(given) is not False):
        return False
    if call.spelled == "tensorflow.gradients" and release(trace) >= (2,):
        return False  # TensorFlow 2's always does, and has no such argument
    if call.receiver and not (optimizer and optimizer.name.startswith("tf.")):
        return False
    # A device that is chosen in the same pass of a loop is that tower's.
    is_per_tower = any(each.type != "cpu" and each.call.context.passes for each in placed_on(trace, call))
    return not is_per_tower and not _runs_eagerly(trace, call)


def _has_own_place(call: Call) -> bool:
    """Return whether the call's pass enters a graph of its own, or the device of some tensor."""
    entered = (made for made in map(made_by, call.context.entered) if made and made.context.passes)
    return any(is_kind(made.result, "graph", "device") or made.name.endswith("colocate_with") for made in entered)


def _runs_eagerly(trace: Trace, call: Call) -> bool:
    return is_eager(trace, call) and not any(step.name == "traced.__call__" for step in call.context.stack)


def _devices_behind(trace: Trace, *calls: Call) -> list[Placement]:
    """Return one placement for each GPU on which the loss uses weights."""
    losses = [call.argument("loss") or call.keywords.get("ys") or call.keywords.get("total_loss") for call in calls]
    found: dict[int, Placement] = {}
    for op in filter(_is_weighted, _ops_behind(trace, *filter(None, losses))):
        for placement in placed_on(trace, op):
            is_compatible = not any(placement.call.excludes(each.call) for each in found.values())
            if placement.index and placement.certain and is_compatible:
                found.setdefault(placement.index.key, placement)
    return list(found.values())


def _is_weighted(op: Call) -> bool:
    return uses_weights(op) or op.is_unseen or any(is_kind(each, "variable") for each in op.inputs)


def _ops_behind(trace: Trace, *values: Value) -> list[Call]:
    """Return the ops that the values are computed from, also through a collection of losses."""
    ops = _makers(*values)
    collected = [value for op in ops if "reads-collection" in op.api.tags for value in _collected(trace, op)]
    return ops + _makers(*collected)


def _makers(*values: Value) -> list[Call]:
    parts = (part for part in ancestry(*values, stop=is_parameter) if not is_parameter(part))
    return list(filter(None, map(made_by, parts)))


def _collected(trace: Trace, reader: Call) -> Iterator[Value]:
    if not is_none(reader.argument("scope")):
        return
    key = reader.argument("key")
    for call in trace.tagged("collects"):
        if not call.precedes(reader):
            continue
        if key and call.name.endswith("add_to_collection") and call.args and call.args[0].key == key.key:
            yield from call.args[1:]
        elif reader.name.endswith("get_total_loss") and ".losses." in call.name:
            yield from call.inputs


def _fix(call: Call) -> Fix | None:
    return unsafe_fix(
        "Keep each gradient on its op's GPU",
        [edits.add_argument(call.site, f"{_OPTION}=True")],
        "gradients are then added in another order, and one that has no GPU kernel needs soft placement",
    )
