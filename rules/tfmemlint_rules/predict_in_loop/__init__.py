"""`predict`, `fit` or `evaluate` is called per sample or step in a long loop.

## What it finds

Eager TensorFlow 2 code that calls one of these methods 100 times or more, on one Keras model that was made outside the
loop, with an input that changes. All such calls of a loop are one finding.

It is a warning where the project is pinned to a release that leaks, and makes 1,000 calls or
more; a `while` of unknown length counts as that, and a single `for` of unknown length does not. Otherwise it is a note.

These are left alone: calls per epoch or per fold, calls on a dataset or on many batches of rows, `evaluate` on data of
unknown size that the pass loads, calls every so many steps, and graph mode, Keras before 2.4 and other backends, where
no pipeline is built.

## What happens to memory

Each call sets up a whole input pipeline. TensorFlow 2.0 to 2.3 and 2.11 are reported to leak host memory on each. On a
current release it costs time and not memory. On one row of a two-layer model, `predict` took 96 ms of CPU and
`predict_on_batch` 1.2 ms, and neither grew in 150 calls (`benchmarks/predict.py`, TensorFlow 2.22.1, two shared cores).

## Example

```python
import numpy as np
from tensorflow import keras

model = keras.models.load_model("policy.keras")
for step in range(10000):
    print(model.predict(np.random.rand(1, 4), verbose=0))
```

## Use instead

```python
import numpy as np
from tensorflow import keras

model = keras.models.load_model("policy.keras")
for step in range(10000):
    print(model.predict_on_batch(np.random.rand(1, 4)))
```

## Fix safety

The fix calls the `*_on_batch` method and drops `verbose`. It is safe for `predict(x, verbose=0)` where `x` is always a
NumPy array or a tensor of at most one batch, unless it matters that only `predict` rounds floats to float32, as for an
integer `Input` or a model with its own `__call__`, or another line predicts too and the model is changed or has code of
the program's own. A subclassed model must get no list, which only `predict` turns into a tuple, and under Keras 2 a
model must be built before it predicts. Otherwise, and for `fit` and `evaluate`, it is unsafe. It is withheld under a
strategy, before TensorFlow 2.2, where the line also serves another kind of model or one with its own `predict_step`,
where a call is given callbacks, a sparse matrix or more than one batch, and where the result of `fit` is used.
"""

from collections.abc import Iterator

from tfmemlint.base.versions import VersionRange
from tfmemlint.queries.releases import is_eager, is_multi_backend_keras_2, is_on_other_backend, release, releases
from tfmemlint.queries.repeats import Repeat, by_loop, changes, made_in, repeats, runs_once
from tfmemlint.rule_api import Anchor, Call, Opaque, Pass, Problem, Severity, Trace
from tfmemlint_rules.predict_in_loop.fed_rows import is_one_step
from tfmemlint_rules.predict_in_loop.fixes import ON_BATCH, call_on_batch

SEVERITY: Severity = "warning"
STARTS_FROM = Anchor(tags=("runs",), in_loop=True)
LONG = 100  # calls
_LEAKY = 1000  # calls, from which on a leak matters
_LEAKING = (VersionRange((2, 0), (2, 3)), VersionRange((2, 11), (2, 11)))
RARELY = 20  # a call on one pass in so many is for monitoring


def check(trace: Trace) -> Iterator[Problem]:
    calls = [call for call in trace.calls(*(f"model.{name}" for name in ON_BATCH)) if call.context.passes]
    if not calls or release(trace) < (2,):
        return

    def feeds_anew(call: Call, current: Pass) -> bool:
        return changes(trace, call.argument("x") or Opaque(), current)

    steps = [call for call in calls if _builds_a_pipeline(trace, call) and is_one_step(call)]
    found = repeats(steps, feeds_anew, lambda call, each: made_in(call.receiver, each.loop), LONG)
    # A call that two loops reach goes with the first.
    first_reached = {repeat.call.site: repeat for repeat in reversed(list(found)) if repeat.period < RARELY}
    for group in by_loop(reversed(first_reached.values())):
        yield _problem(trace, group)


def _builds_a_pipeline(trace: Trace, call: Call) -> bool:
    has_own_loop = is_on_other_backend(trace, call) or is_multi_backend_keras_2(trace, call)
    return is_eager(trace, call) and not runs_once(call) and not has_own_loop


def _problem(trace: Trace, group: list[Repeat]) -> Problem:
    first = max(group, key=lambda repeat: repeat.call.method == "predict")
    method = first.call.method
    allowed, is_stated = releases(trace)
    leaks = is_stated and any(each.oldest <= allowed.newest <= each.newest for each in _LEAKING)
    is_long = max(repeat.times_given(lambda loop: LONG if loop.iterable else _LEAKY) for repeat in group) >= _LEAKY
    if leaks:
        cost = f"leaks host memory on TensorFlow {VersionRange(allowed.newest, allowed.newest)}"
    else:
        cost = (
            "costs time"
            if is_stated
            else f"costs time, and leaks host memory on TensorFlow {_LEAKING[0]} and {_LEAKING[1]}"
        )
    return Problem(
        f"`{method}` sets up an input pipeline {first.often}, which {cost}",
        f"call `{ON_BATCH[method]}` for one batch, or gather the rows and call `{method}` once",
        first.call.site,
        "meant for a whole data set",
        [*first.labels, *((repeat.call.site, "and so does this") for repeat in group)],
        call_on_batch(trace, [repeat.call for repeat in group]),
        first.counts,
        "warning" if leaks and is_long else "note",
    )
