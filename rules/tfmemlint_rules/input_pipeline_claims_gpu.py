"""TensorFlow only feeds data to JAX or PyTorch, and still claims the GPU.

## What it finds

A program that builds `tf.data` or `tensorflow_datasets` pipelines and no TensorFlow model, computes on the GPU with JAX
or PyTorch, and neither hides the GPUs from TensorFlow nor limits what it takes.

## What happens to memory

The first dataset makes TensorFlow take nearly all the free memory of GPU 0, though the pipeline runs on the CPU. The
framework that does the training gets what is left.

## Example

```python
import jax.numpy as jnp
import tensorflow as tf

for batch in tf.data.Dataset.range(64).batch(8).as_numpy_iterator():
    print(jnp.sum(batch))
```

## Use instead

```python
import jax.numpy as jnp
import tensorflow as tf

tf.config.set_visible_devices([], "GPU")

for batch in tf.data.Dataset.range(64).batch(8).as_numpy_iterator():
    print(jnp.sum(batch))
```

## Fix safety

The fix hides the GPUs from TensorFlow alone, after the imports of the module that first uses it. It is safe, since
TensorFlow runs no model. It never sets `CUDA_VISIBLE_DEVICES`, which would blind JAX and PyTorch too.
"""

from collections.abc import Iterator
from itertools import takewhile

from tfmemlint.analysis.claims import claims
from tfmemlint.analysis.devices import placed_on, placements
from tfmemlint.analysis.events import Call, Store
from tfmemlint.analysis.gpus import environment_stores, masks
from tfmemlint.analysis.modes import runs_eagerly
from tfmemlint.analysis.naming import fresh_name
from tfmemlint.analysis.problem import Problem
from tfmemlint.analysis.processes import happens
from tfmemlint.analysis.startup import SET_GROWTH, SET_LIMIT, SET_VISIBLE, creators
from tfmemlint.analysis.symbols import assumed, template
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import options
from tfmemlint.findings import Fix, Severity
from tfmemlint.fix import edits
from tfmemlint.frameworks.table import canonical
from tfmemlint.source.fragment import Fragment
from tfmemlint.source.imports import imports_in

SEVERITY: Severity = "error"

_JAX = ("jax.", "flax.", "haiku.", "optax.", "equinox.")
_MODEL_PARTS = ("model", "layer", "variable", "optimizer", "session", "estimator", "strategy")
_LOADERS = ("tf.saved_model.", "tensorflow_hub.", "jax.jax2tf", "tf.lite.", "transformers.TF", "torch.keras")


def check(trace: Trace) -> Iterator[Problem]:
    if not any(f"{name}.".startswith((*_JAX, "torch.")) for name in trace.imported) or not trace.closed:
        return
    calls = [
        call
        for call in creators(trace)[None]
        if call.api.returns == "dataset" or call.name.startswith("tensorflow_datasets.")
    ]
    data = next((call for call in calls if happens(call) and not placed_on(trace, call)), None)
    trainer = next((call for call in trace.all_calls if happens(call) and _computes_on_gpu(trace, call)), None)
    if not data or not trainer or None not in claims(trace) or not runs_eagerly(trace) or _has_other_work(trace):
        return
    library = "JAX" if trainer.name.startswith(_JAX) else "PyTorch"
    yield Problem(
        f"TensorFlow only reads data here, yet takes nearly all the GPU memory that {library} needs",
        'call `tf.config.set_visible_devices([], "GPU")` after the imports',
        data.site,
        "this claims the GPU",
        [(trainer.site, f"{library} gets what is left")],
        _hide_gpus(trace, creators(trace)[None][0]),
    )


def _computes_on_gpu(trace: Trace, call: Call) -> bool:
    if call.name.startswith(_JAX):
        platforms = (
            store for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME") for store in environment_stores(trace, name)
        )
        chosen = [
            *(store.value for store in platforms),
            *(arg for each in trace.calls("jax.config.update") for arg in each.args),
        ]
        return not any(assumed(value) in ("cpu", "tpu") for value in chosen)
    if call.method == "cuda":
        return True
    takes_device = call.method == "to" or call.name.startswith("torch.")
    given = (option for value in call.inputs for option in options(value)) if takes_device else ()
    return any(str(assumed(value) or template(value).text).startswith("cuda") for value in given)


def _has_other_work(trace: Trace) -> bool:
    """TensorFlow has a model, or was told how to use the GPUs."""
    return bool(
        trace.making(*_MODEL_PARTS)
        or trace.calls(SET_GROWTH, SET_LIMIT, SET_VISIBLE)
        or any(each.type != "cpu" for each in placements(trace))
        or any(call.name.startswith(_LOADERS) for call in trace.all_calls)
        or trace.may_hide(r"keras\.(?!datasets|utils|preprocessing)|saved_model|jax2tf")
    )


def _hide_gpus(trace: Trace, first: Call) -> Fix | None:
    pieces = trace.project.outline(first.site.path).pieces
    before = takewhile(
        lambda piece: all(each.fragment is not first.site.fragment for each in (piece, *piece.members)), pieces
    )
    imports = [piece.fragment for piece in before if piece.kind == "import"]
    # It starts the driver, so a mask must already be set.
    if (
        not imports
        or trace.tagged("probe")
        or any(not _is_above(mask.store, imports[-1]) for mask in masks(trace) if mask.store)
    ):
        return None
    named = (each for fragment in imports for each in imports_in(fragment.text))
    tf = next((each.bound_name for each in named if not each.member and canonical(each.module) == "tf"), None)
    if not tf and fresh_name(trace, first, "tf") != "tf":
        return None
    last = imports[-1]
    call = f"{tf or 'tf'}.config.set_visible_devices([], {edits.quoted('GPU', last.document)})"
    lines = [*(() if tf else ("import tensorflow as tf",)), "", call]
    edit = edits.insert_below(last.document, last.last, "".join(line + last.document.newline for line in lines))
    return Fix("Hide the GPUs from TensorFlow", "safe", (edit,))


def _is_above(store: Store, fragment: Fragment) -> bool:
    place = store.site.fragment
    same_file = place.document.path == fragment.document.path and not store.context.stack
    return same_file and (place.document.cell or 0, place.last) < (fragment.document.cell or 0, fragment.first)
