"""Which TensorFlow a program is written for, and whether it runs eagerly."""

from tfmemlint.analysis.events import Event
from tfmemlint.analysis.trace import Trace, per_trace

CURRENT = (2, 99)
LAST_OF_1 = (1, 15)

# Spelled like this, without `compat.v1`, these exist only in TensorFlow 1, or in the Keras of its time.
_ONLY_IN_1 = (
    *(f"tensorflow.{name}" for name in ("Session", "InteractiveSession", "ConfigProto", "GPUOptions", "placeholder")),
    *(f"tensorflow.{name}" for name in ("contrib.", "layers.", "get_variable", "variable_scope", "app.", "flags.")),
    *(f"tensorflow.{name}" for name in ("set_random_seed", "reset_default_graph", "get_default_graph", "logging.")),
    *(f"tensorflow.{name}" for name in ("global_variables", "enable_eager_execution", "train.Saver", "random_")),
    *(f"{keras}.backend.{name}_session" for keras in ("keras", "tensorflow.keras") for name in ("set", "get")),
    "keras.backend.tensorflow_backend",
    "keras.backend.image_dim_ordering",
    "keras.backend.set_image_dim_ordering",
)


@per_trace
def release(trace: Trace) -> tuple[int, ...]:
    """From the settings, else from the code; where neither says, a current TensorFlow 2."""
    if declared := trace.settings.release:
        return declared if len(declared) > 1 else LAST_OF_1 if declared == (1,) else CURRENT
    spelled = (*(call.spelled for call in trace.all_calls), *(f"{name}." for name in trace.imported))
    old = any(name.startswith(_ONLY_IN_1) and "_initializer" not in name[18:] for name in spelled)
    return LAST_OF_1 if old or is_python2(trace) else CURRENT


def is_python2(trace: Trace) -> bool:
    return any(trace.project.outline(path).python2 for path in trace.loaded[:1])


@per_trace
def runs_eagerly(trace: Trace) -> bool:
    """Outside any `Graph` that it enters."""
    if trace.calls("tf.enable_eager_execution", "tf.enable_v2_behavior"):
        return True
    if release(trace) < (2,) or trace.calls("tf.disable_eager_execution", "tf.disable_v2_behavior"):
        return False
    return all(_in_own_graph(call) for call in trace.tagged("graph-only") if "runs" not in call.api.tags)


def is_eager(trace: Trace, event: Event) -> bool:
    return runs_eagerly(trace) and not _in_own_graph(event)


def _in_own_graph(event: Event) -> bool:
    estimator = any(call.name.startswith(("estimator.", "tf.estimator.")) for call in event.context.stack)
    return estimator or bool(event.inside("graph") or event.inside("session"))
