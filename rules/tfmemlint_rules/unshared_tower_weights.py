"""Towers, or the training and test graphs, each create their own weights.

## What it finds

- Towers that train together on parts of one batch, while each makes new variables: with `tf.Variable`, which ignores
  `reuse`, with a Keras layer made inside the loop, with unnamed `tf.layers` or slim layers, or in a scope named after the tower.
- A function that builds a network and is called for training and again for testing, where the second call makes new
  variables that nothing trains or assigns.

Ensembles, target networks and models that are split across GPUs have separate weights by design, and are not reported.

## What happens to memory

Each copy holds its own weights, and in training its own optimizer slots, in GPU memory. The results are wrong too: each
tower learns from its own rows alone, and a test graph scores weights that were never trained.

## Example

```python
import tensorflow as tf

parts = tf.split(tf.placeholder(tf.float32, [64, 10]), 2)
losses = []
for i in range(2):
    with tf.device("/gpu:%d" % i):
        losses.append(tf.reduce_mean(tf.layers.dense(parts[i], 1)))
step = tf.train.AdamOptimizer().minimize(tf.add_n(losses), colocate_gradients_with_ops=True)
```

## Use instead

```python
import tensorflow as tf

parts = tf.split(tf.placeholder(tf.float32, [64, 10]), 2)
losses = []
for i in range(2):
    with tf.device("/gpu:%d" % i), tf.variable_scope("model", reuse=tf.AUTO_REUSE):
        losses.append(tf.reduce_mean(tf.layers.dense(parts[i], 1)))
step = tf.train.AdamOptimizer().minimize(tf.add_n(losses), colocate_gradients_with_ops=True)
```

## Fix safety

For unnamed layers the fix enters one variable scope in each tower. It is always unsafe: it changes the model, and the
names in its checkpoints. `tf.Variable` and Keras layers need the author.
"""

from collections.abc import Iterator

import libcst as cst

from tfmemlint.analysis.cuts import cuts
from tfmemlint.analysis.definitions import Function
from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import ancestry, made_by
from tfmemlint.analysis.problem import Problem
from tfmemlint.analysis.splits import splits
from tfmemlint.analysis.symbols import literal
from tfmemlint.analysis.towers import Towers, tower_loops
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Value
from tfmemlint.analysis.weights import has_own_scope, is_unnamed_layer, makes_new_weights, uses_weights
from tfmemlint.findings import Fix, Severity
from tfmemlint.fix import edits

SEVERITY: Severity = "error"


def check(trace: Trace) -> Iterator[Problem]:
    if not trace.tagged("updates") or _copies_weights(trace):
        return
    for towers in tower_loops(trace):
        yield from _between_towers(towers)
    if trace.closed:
        yield from _between_graphs(trace)


def _copies_weights(trace: Trace) -> bool:
    """The program may keep separate copies in step itself."""
    savers = (
        call
        for call in trace.calls("tf.train.Saver")
        if call.argument("var_list") and not made_by(call.argument("var_list"))
    )
    assigned = (
        call.receiver or next(iter(call.args), None)
        for call in trace.all_calls
        if call.name.endswith((".assign", ".load"))
    )
    counters = [
        made
        for call in trace.calls("tf.Variable", "tf.get_variable")
        if literal(call.argument("trainable")) is False
        for made in [call.result]
    ]
    return (
        any(savers)
        or any(target not in counters for target in assigned)
        or bool(trace.calls("layer.set_weights"))
        or trace.may_hide(r"assign\(")
    )


def _new_weights(trace: Trace, calls: list[Call], earlier: list[Call]) -> list[tuple[Call, Call]]:
    twins = {call.site: call for call in earlier if uses_weights(call)}
    return [
        (call, twins[call.site])
        for call in calls
        if call.site in twins and makes_new_weights(trace, call, twins[call.site])
    ]


def _advice(call: Call) -> str:
    if call.name == "tf.Variable":
        return (
            "use `tf.get_variable` in a scope with `reuse=tf.AUTO_REUSE`, or make the variables once and pass them in"
        )
    if call.name == "layer.__call__":
        return "make the layers once, and call those same objects for each copy"
    return "build each copy inside `tf.variable_scope(name, reuse=tf.AUTO_REUSE)`, with one name for all"


def _between_towers(towers: Towers) -> Iterator[Problem]:
    trace = towers.trace
    new = [call for call, _ in _new_weights(trace, towers.calls(towers.later), towers.calls(towers.first))]
    if not new or towers.is_chain or not _takes_own_rows(towers):
        return
    updates = (call for call in trace.tagged("updates") if call.time >= towers.loop.end)
    together = next(
        (call for call in updates if {towers.first, towers.later} <= towers.towers_behind(*call.inputs)), None
    )
    used = set(ancestry(*together.inputs)) if together else set()
    if together and (new := [call for call in new if call.result in used]):
        yield Problem(
            "each tower creates its own weights, so every GPU holds and trains a separate model",
            _advice(new[0]),
            towers.own_step(new[0]).site,
            "runs once for each GPU",
            [*((call.site, "new weights each time") for call in new[:4]), (together.site, "trains all the copies")],
            _share_scope(towers, new),
        )


def _takes_own_rows(towers: Towers) -> bool:
    """Each tower gets other data, as against other columns or weights for the same data."""
    draws = any("draws" in call.api.tags or call.name == "tf.placeholder" for call in towers.calls(towers.later))
    return draws or any(splits(towers)) or bool(cuts(towers))


def _share_scope(towers: Towers, new: list[Call]) -> Fix | None:
    device = towers.placement.call
    statement = device.site.statement
    prefix = (
        new[0].site.text.partition("layers.")[0].removesuffix("contrib.")
        if new[0].name.startswith("tf.")
        else device.site.text.partition("device(")[0]
    )
    if not all(is_unnamed_layer(call) and device.result in call.context.entered for call in new) or not isinstance(
        statement.node, cst.With
    ):
        return None
    if (
        new[0].site.path != device.site.path
        or not prefix.rstrip(".").replace(".", "").isidentifier()
        or any(c.inside("variable_scope") != device.inside("variable_scope") for c in new)
    ):
        return None
    scope = f", {prefix}variable_scope({edits.quoted('model', statement.document)}, reuse={prefix}AUTO_REUSE)"
    edit = edits.insert(statement.document, statement.at(statement.node.items[-1]).span.end, scope)
    return Fix("Share one variable scope", "unsafe", (edit,), "it changes the model and the names in its checkpoints")


def _between_graphs(trace: Trace) -> Iterator[Problem]:
    trained = set(ancestry(*(value for call in trace.tagged("gradients") for value in call.inputs)))
    builders: dict[Value, list[Call]] = {}
    for call in dict.fromkeys(
        step for each in trace.tagged("weights", "scoped-weights") for step in each.context.stack
    ):
        if isinstance(call.callee, Function) and not call.context.passes:
            builders.setdefault(call.callee, []).append(call)
    reported: list[Call] = []
    for training, *others in builders.values():
        made = list(trace.during(training.time, training.end))
        for call in others:
            if any(outer in call.context.stack for outer in reported) or not _are_alike(trace, training, call):
                continue
            inner = list(trace.during(call.time, call.end))
            new = [(one, two) for one, two in _new_weights(trace, inner, made) if not has_own_scope(one, two)]
            if (
                new
                and all(two.result in trained for _, two in new)
                and trained.isdisjoint(each.result for each in inner if uses_weights(each))
            ):
                if _is_scored(trace, call, new[0][0]):
                    reported.append(call)
                    yield Problem(
                        "this second network has its own weights in GPU memory, which are never trained",
                        _advice(new[0][0]),
                        call.site,
                        related=[
                            (training.site, "only this one is trained"),
                            (new[0][0].site, "new weights each time"),
                        ],
                    )


def _are_alike(trace: Trace, training: Call, call: Call) -> bool:
    """The same network in the same graph, called for other tensors."""
    texts = [
        [literal(value) for value in each.inputs if isinstance(literal(value), str) and literal(value) not in _PHASES]
        for each in (training, call)
    ]
    resets = (each for each in trace.calls("tf.reset_default_graph") if training.time < each.time < call.time)
    same_graph = training.inside("graph") == call.inside("graph") and not any(resets)
    return (
        same_graph
        and texts[0] == texts[1]
        and training.dominates(call)
        and training.receiver is call.receiver
        and training.context.stack == call.context.stack
    )


_PHASES = ("train", "test", "eval", "val", "valid", "validation")


def _is_scored(trace: Trace, call: Call, weights: Call) -> bool:
    """Its output is used, and by nothing that could train it out of our sight."""
    later = [each for each in trace.during(call.end, len(trace.events)) if weights.result in ancestry(*each.inputs)]
    collected = trace.calls("tf.get_collection", "tf.losses.get_total_loss", "slim.losses.get_total_loss")
    return bool(later) and not any(
        each.is_unseen or "keeps" in each.api.tags or ("losses" in each.name and collected) for each in later
    )
