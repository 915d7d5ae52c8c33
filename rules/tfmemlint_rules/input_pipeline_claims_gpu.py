"""TensorFlow only feeds data to JAX or PyTorch, and still claims the GPU.

## What it finds

A program that reads its data with `tf.data`, `tensorflow_datasets`, `tf.io` or `tf.image` and builds no TensorFlow
model, computes on the GPU with JAX or PyTorch, also through Keras 3, and neither hides the GPUs from TensorFlow nor
limits what it takes.

## What happens to memory

The first dataset makes TensorFlow take nearly all the free memory of GPU 0, though the pipeline runs on the CPU. The
framework that does the training gets what is left. Where JAX has taken its share first, the finding is a note.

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

The fix hides the GPUs from TensorFlow alone, below the script's own imports, so that other scripts which share its
modules keep theirs. It is safe where nothing may have opened the GPUs by then, nothing asks TensorFlow about them, the
program itself fixes Keras' backend, and no op outside a dataset runs in a loop, since that moves to the CPU. It is
unsafe where it brings forward an import of TensorFlow that a function or a branch makes. It never sets
`CUDA_VISIBLE_DEVICES`, which would blind JAX and PyTorch too.
"""

from collections.abc import Iterable, Iterator

from tfmemlint.fix import edits
from tfmemlint.fix.device_edits import tf_config
from tfmemlint.fix.importing import imports_above
from tfmemlint.fix.proofs import in_release, proved_fix, require, withhold_unless
from tfmemlint.fix.proofs.devices import devices_are_private, gpus_are_closed, imports_open_no_gpu, may_start_driver
from tfmemlint.fix.proofs.releases import backend_is_fixed
from tfmemlint.queries.device_creation import GPU_SETTERS, creators
from tfmemlint.queries.devices import placed_on, placements
from tfmemlint.queries.gpu_init import may_reach
from tfmemlint.queries.gpu_reservations import reservations
from tfmemlint.queries.gpus import environment_stores
from tfmemlint.queries.naming import fresh_name
from tfmemlint.queries.processes import happens
from tfmemlint.queries.releases import is_on_other_backend, keras_backend, runs_eagerly
from tfmemlint.queries.repeats import runs_once
from tfmemlint.rule_api import Call, Event, Fix, Problem, Severity, Trace, assumed, options, per_trace, template
from tfmemlint.source.fragment import Fragment
from tfmemlint.source.imports import Import, imports_in
from tfmemlint.source.lexing import skeleton

SEVERITY: Severity = "error"

_JAX = ("jax.", "flax.", "haiku.", "optax.", "equinox.")
_READERS = ("tensorflow_datasets.", "dataset_builder.", "tf.io.", "tf.image.")
_MODEL_PARTS = ("model", "layer", "variable", "optimizer", "session", "estimator", "strategy")
_LOADERS = ("tf.saved_model.", "tensorflow_hub.", "jax.jax2tf", "tf.lite.", "transformers.TF")
_BACKENDS = {"jax": "JAX", "torch": "PyTorch"}


def check(trace: Trace) -> Iterator[Problem]:
    imports_one = any(f"{name}.".startswith((*_JAX, "torch.")) for name in trace.imported)
    if not (imports_one or keras_backend(trace) in _BACKENDS) or not trace.closed:
        return
    reads = (call for call in creators(trace)[None] if call.api.returns == "dataset" or call.name.startswith(_READERS))
    data = next((call for call in reads if happens(call) and not placed_on(trace, call)), None)
    if not data or None not in reservations(trace) or not runs_eagerly(trace) or _has_other_work(trace):
        return
    users = ((call, library) for call in trace.all_calls if (library := _gpu_library(trace, call)) and happens(call))
    trainer, library = next(users, (None, None))
    if not trainer:
        return
    is_second = library == "JAX" and trainer.precedes(data)  # JAX takes its pool at its first op, and keeps it
    taken = "that JAX has left" if is_second else f"that {library} needs"
    yield Problem(
        f"TensorFlow only reads data here, yet takes nearly all the GPU memory {taken}",
        'call `tf.config.set_visible_devices([], "GPU")` after the imports',
        data.site,
        "this claims the GPU",
        [(trainer.site, "JAX takes its share here" if is_second else f"{library} gets what is left")],
        _hide_gpus(trace),
        severity="note" if is_second else None,
    )


def _gpu_library(trace: Trace, call: Call) -> str | None:
    """Return the library with which the call computes on the GPU."""
    if is_on_other_backend(trace, call):
        library = _BACKENDS.get(keras_backend(trace)) if call.api.returns == "model" else None
    elif call.name.startswith(_JAX):
        library = "JAX"
    else:
        library = "PyTorch" if _moves_to_cuda(call) else None
    return None if library == "JAX" and _keeps_jax_off_gpus(trace) else library


def _moves_to_cuda(call: Call) -> bool:
    takes_device = call.method == "to" or call.name.startswith("torch.")
    given = (option for value in call.inputs for option in options(value)) if takes_device else ()
    return call.method == "cuda" or any(str(assumed(each) or template(each).text).startswith("cuda") for each in given)


@per_trace
def _keeps_jax_off_gpus(trace: Trace) -> bool:
    stores = (store for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME") for store in environment_stores(trace, name))
    updates = (value for call in trace.calls("jax.config.update") for value in call.args)
    return any(assumed(value) in ("cpu", "tpu") for value in (*(store.value for store in stores), *updates))


def _has_other_work(trace: Trace) -> bool:
    """Whether TensorFlow has a model, or was told how to use the GPUs."""
    return bool(
        any(not is_on_other_backend(trace, call) for call in trace.making(*_MODEL_PARTS))
        or trace.calls(*GPU_SETTERS)
        or any(each.type != "cpu" for each in placements(trace))
        or any(call.name.startswith(_LOADERS) for call in trace.all_calls)
        or trace.may_use("layers", "models", "applications", "Model", "Sequential", "saved_model", "jax2tf")
    )


def _hide_gpus(trace: Trace) -> Fix | None:
    """Returns the fix that goes below the imports of the script itself, unless an import already uses TensorFlow."""
    first = next(call for call in trace.all_calls if may_reach(trace, call, "devices") and not call.is_unseen)
    outer = next(first.path())
    if not (imports := imports_above(trace, outer)):
        return None
    last, document = imports[-1], imports[-1].document
    tf = _tensorflow_name(each for fragment in imports for each in imports_in(fragment.text))
    new_name = _tensorflow_name(trace.project.summary(document.path).imports) or fresh_name(trace, outer, "tf")
    call = f"{tf_config(trace, tf or new_name)}.set_visible_devices([], {edits.quoted('GPU', document)})"
    importing = "import tensorflow" + ("" if new_name == "tensorflow" else f" as {new_name}")
    lines = [*(() if tf else (importing,)), "", call]
    following = next(event for event in trace.events if _is_below(next(event.path()), last))
    in_loops = (each for each in creators(trace)[None] if each.api.returns == "tensor" and not runs_once(each))
    return proved_fix(
        "Hide the GPUs from TensorFlow",
        [edits.insert_below(document, last.last, "".join(line + document.newline for line in lines))],
        withhold_unless(not trace.tagged("probe"), "a probe lists all GPUs, and the next op then raises"),
        in_release(trace, "set_visible_devices", since=(1, 14)),
        backend_is_fixed(trace),
        gpus_are_closed(trace, following),
        may_start_driver(trace, trace.events[following.time :]),
        devices_are_private(trace),
        imports_open_no_gpu(trace),
        require(tf or not _imports_late(trace), "TensorFlow may then be imported earlier, and in every run"),
        require(all(map(_is_in_dataset, in_loops)), "TensorFlow's ops outside the dataset then run on the CPU"),
    )


def _tensorflow_name(imports: Iterable[Import]) -> str | None:
    last = {each.bound_name: each for each in imports}
    return next((name for name, each in last.items() if not each.member and each.module == "tensorflow"), None)


def _imports_late(trace: Trace) -> bool:
    """Whether an import within a function or a branch may be the one that brings TensorFlow in."""
    project = trace.project
    return any(
        each.module.startswith(("tensorflow", "keras", "tf_keras"))
        or project.resolve(each.module, path, trace.path, ())
        for path in (trace.path, *trace.loaded)
        for piece in project.outline(path).pieces
        if piece.kind != "import"
        for each in imports_in(skeleton(piece.text))
    )


def _is_in_dataset(call: Call) -> bool:
    return any(each.api.returns == "dataset" for each in call.context.stack)


def _is_below(event: Event, fragment: Fragment) -> bool:
    place, document = event.site.fragment, fragment.document
    is_later = (place.document.cell or 0, place.first) > (document.cell or 0, fragment.last)
    return place.document.path == document.path and is_later
