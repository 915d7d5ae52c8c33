"""Calls TensorFlow's public API, and prints as JSON how far each call initialises the GPUs.

    python scripts/gpu_init_probe.py KERAS_MODULE [EVERY]

It runs under any TensorFlow from 1.15 on, in that release's default mode, and needs no GPU. Each call is made in a fork
of a process that has only imported TensorFlow, and the fork ends where TensorFlow would create its devices. With EVERY,
only each EVERY-th name of a namespace is tried, besides the written-out calls.
"""

import importlib
import inspect
import json
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from functools import partial, reduce
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

keras = tf.keras if sys.argv[1] == "tensorflow.keras" else importlib.import_module(sys.argv[1])
LEVELS = ("nothing", "driver", "devices", "context")
FAILED = len(LEVELS)
CPU_SECONDS = 1.5  # for each name; building a large application as a graph takes longer, and gets no level
# The entry points of the C++ runtime that list the GPUs, or create them.
LISTS_DEVICES = "TF_ListPhysicalDevices"
CREATE_DEVICES = ("TF_NewSessionRef", "TF_NewServer", "list_devices")

# Nothing here may reach the network, so cluster resolvers, TPUs, services and downloads are left out.
NAMESPACES = """
    tf tf.audio tf.bitwise tf.config tf.config.experimental tf.config.optimizer tf.config.threading tf.data
    tf.data.Dataset tf.data.experimental tf.debugging tf.dtypes tf.experimental.numpy tf.feature_column tf.image tf.io
    tf.linalg tf.lookup tf.math tf.nest tf.nn tf.ragged tf.random tf.sets tf.signal tf.sparse tf.strings tf.summary
    tf.train tf.autograph tf.compat.v1 tf.compat.v1.logging tf.compat.v1.train
    keras keras.activations keras.applications keras.backend keras.callbacks keras.config keras.constraints
    keras.initializers keras.layers keras.losses keras.metrics keras.mixed_precision keras.ops keras.ops.image
    keras.optimizers keras.optimizers.schedules keras.preprocessing.image keras.preprocessing.sequence
    keras.preprocessing.text keras.random keras.regularizers keras.utils
""".split()  # noqa: SIM905
LEFT_OUT = ("get_file", "connect", "Remote", "distribute", "checkpoints_iterator", "wait_for", "basic_train_loop")

SAMPLES = (1, np.ones((2, 2), "float32"), "a", [1, 1], np.ones((1, 2, 2, 3), "float32"), 0.5, len, np.array([1]))
BY_NAME = {
    **dict.fromkeys(("dtype", "Tout", "out_type", "key_dtype", "value_dtype"), tf.float32),
    **dict.fromkeys(("shape", "target_shape", "dims"), (2,)),
    **dict.fromkeys(("rate", "factor", "height_factor", "width_factor", "stddev"), 0.5),
    **dict.fromkeys(("directory", "logdir"), "samples"),
    "padding": "SAME",
    "value_range": (0, 255),
    "device_type": "GPU",
}
ROWS = np.ones((2, 2), "float32")


def compiled():
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(2,))])
    model.compile("sgd", "mse")
    return model


def enter(manager):
    with manager:
        pass


# The calls that need certain arguments, and the methods, under the names of the framework table.
WRITTEN_OUT = {
    "tf.device": lambda: enter(tf.device("/gpu:0")),
    "tf.Variable": lambda: tf.Variable(1.0),
    "tf.function": lambda: tf.function(len),
    "tf.Session": lambda: tf.compat.v1.Session(),
    "tf.ConfigProto": lambda: tf.compat.v1.ConfigProto(),
    "tf.GPUOptions": lambda: tf.compat.v1.GPUOptions(),
    "tf.Graph": lambda: enter(tf.Graph().as_default()),
    "tf.name_scope": lambda: enter(tf.name_scope("scope")),
    "tf.py_function": lambda: tf.py_function(abs, [1.0], tf.float32),
    "tf.numpy_function": lambda: tf.numpy_function(abs, [1.0], tf.float32),
    "tf.GradientTape": lambda: enter(tf.GradientTape()),
    "tf.config.set_visible_devices": lambda: tf.config.experimental.set_visible_devices([], "GPU"),
    "tf.config.get_memory_info": lambda: tf.config.experimental.get_memory_info("GPU:0"),
    "tf.test.is_gpu_available": lambda: tf.test.is_gpu_available(),
    "tf.test.gpu_device_name": lambda: tf.test.gpu_device_name(),
    "tf.test.is_built_with_cuda": lambda: tf.test.is_built_with_cuda(),
    "tf.test.is_built_with_gpu_support": lambda: tf.test.is_built_with_gpu_support(),
    "tf.sysconfig.get_build_info": lambda: tf.sysconfig.get_build_info(),
    "tf.io.gfile.exists": lambda: tf.io.gfile.exists("samples"),
    "tf.io.gfile.glob": lambda: tf.io.gfile.glob("samples/*"),
    "tf.io.gfile.listdir": lambda: tf.io.gfile.listdir("samples"),
    "tf.io.gfile.makedirs": lambda: tf.io.gfile.makedirs("made"),
    "tf.train.ClusterSpec": lambda: tf.train.ClusterSpec({"worker": ["localhost:0"]}),
    "tf.random.Generator.from_seed": lambda: tf.random.Generator.from_seed(1),
    "tf.data.Dataset.from_generator": lambda: tf.data.Dataset.from_generator(list, tf.float32),
    "tf.distribute.get_strategy": lambda: tf.distribute.get_strategy(),
    "tf.distribute.MirroredStrategy": lambda: tf.distribute.MirroredStrategy(),
    "tf.distribute.OneDeviceStrategy": lambda: tf.distribute.OneDeviceStrategy("/gpu:0"),
    "tf.distribute.CentralStorageStrategy": lambda: tf.distribute.experimental.CentralStorageStrategy(),
    "tf.distribute.MultiWorkerMirroredStrategy": lambda: tf.distribute.experimental.MultiWorkerMirroredStrategy(),
    "keras.Model": lambda: keras.Model(),
    "keras.Sequential": lambda: keras.Sequential(),
    "keras.Input": lambda: keras.Input((2,)),
    "keras.mixed_precision.set_global_policy": lambda: keras.mixed_precision.set_global_policy("mixed_float16"),
    "keras.mixed_precision.Policy": lambda: keras.mixed_precision.Policy("mixed_float16"),
    "keras.layers.Bidirectional": lambda: keras.layers.Bidirectional(keras.layers.LSTM(1)),
    "keras.layers.TimeDistributed": lambda: keras.layers.TimeDistributed(keras.layers.Dense(1)),
    "keras.layers.RNN": lambda: keras.layers.RNN(keras.layers.LSTMCell(1)),
    "keras.layers.Reshape": lambda: keras.layers.Reshape((-1,)),
    "keras.layers.Lambda": lambda: keras.layers.Lambda(abs),
    "keras.layers.Activation": lambda: keras.layers.Activation("relu"),
    "keras.utils.timeseries_dataset_from_array": lambda: keras.utils.timeseries_dataset_from_array(ROWS, None, 1),
    "keras.backend.eval": lambda: keras.backend.eval(keras.backend.constant(1.0)),
    "keras.backend.get_value": lambda: keras.backend.get_value(keras.backend.variable(1.0)),
    "keras.backend.set_value": lambda: keras.backend.set_value(keras.backend.variable(1.0), 2.0),
    "keras.backend.batch_get_value": lambda: keras.backend.batch_get_value([keras.backend.variable(1.0)]),
    "keras.backend.batch_set_value": lambda: keras.backend.batch_set_value([(keras.backend.variable(1.0), 2.0)]),
    "traced.__call__": lambda: tf.function(abs)(1.0),
    "layer.add_weight": lambda: keras.layers.Layer().add_weight(name="weight", shape=(1,)),
    "layer.get_weights": lambda: compiled().get_weights(),
    "layer.set_weights": lambda: compiled().set_weights([ROWS, ROWS[0]]),
    "model.compile": compiled,
    "model.fit": lambda: compiled().fit(ROWS, ROWS),
    "model.evaluate": lambda: compiled().evaluate(ROWS, ROWS),
    "model.predict": lambda: compiled().predict(ROWS),
    "model.train_on_batch": lambda: compiled().train_on_batch(ROWS, ROWS),
    "model.save": lambda: compiled().save("model.h5"),
    "model.save_weights": lambda: compiled().save_weights("model.weights.h5"),
}
forked = SimpleNamespace(level="nothing", has_returned=False)


def end_at(level):
    """Ends a fork. A call that also returned for other arguments has no one level."""
    os._exit(FAILED if forked.has_returned else LEVELS.index(level))


def list_devices():
    forked.level = "driver"
    return [b"/physical_device:CPU:0"]


def hook_runtime():
    """Makes the runtime's entry points report that they were reached."""
    hooks = {LISTS_DEVICES: list_devices, **dict.fromkeys(CREATE_DEVICES, lambda *_, **__: end_at("devices"))}
    for module in [each for name, each in sys.modules.items() if name.startswith("tensorflow") and "pywrap" in name]:
        vars(module).update({name: hook for name, hook in hooks.items() if name in vars(module)})
    context.Context.ensure_initialized = lambda _: end_at("context")
    socket.socket.connect = socket.getaddrinfo = None


def level_of(attempts):
    """Returns how far the attempts get, or None if they differ, or all raise before they initialise anything."""
    child = os.fork()
    if not child:
        signal.alarm(20)
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        for attempt in attempts:
            with suppress(BaseException):
                attempt()
                forked.has_returned = True
        os._exit(LEVELS.index(forked.level) if forked.has_returned else FAILED)
    status = os.waitpid(child, 0)[1]
    return LEVELS[os.WEXITSTATUS(status)] if os.WIFEXITED(status) and os.WEXITSTATUS(status) < FAILED else None


def ways_to_call(function):
    """Returns a call for each sample, which goes to the required parameters whose names suggest nothing better."""
    # Python 3.7 gives a class the signature of any `__new__` that it inherits.
    is_layer = inspect.isclass(function) and issubclass(function, keras.layers.Layer)
    try:
        parameters = inspect.signature(partial(function.__init__, None) if is_layer else function).parameters
    except (TypeError, ValueError):
        return []
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY)
    required = [name for name, each in parameters.items() if each.default is each.empty and each.kind in kinds]
    if not required and not inspect.isclass(function) and "args" in parameters:
        required = ["args"]
    samples = SAMPLES if set(required) - set(BY_NAME) else SAMPLES[:1]
    return [partial(function, *(BY_NAME.get(name, sample) for name in required)) for sample in samples]


def apply_to_input(makers):
    """Applies a new layer to the first symbolic inputs that it takes."""
    for make, count, rank in product(makers, (1, 2), (2, 3, 4)):
        inputs = [keras.Input((4,) * rank) for _ in range(count)]
        with suppress(Exception):
            return make()(inputs if count > 1 else inputs[0])
    raise ValueError("the layer takes none of the inputs")


def resolve(path):
    root, *parts = path.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), parts, {"tf": tf, "keras": keras}[root])


def public_calls(every):
    """Yields each name with the ways to call it. A name of `compat.v1` counts only where there is no newer one."""
    for path in NAMESPACES:
        namespace, newer = resolve(path), resolve(path.replace(".compat.v1", ""))
        names = [name for name in dir(namespace) if name[0] != "_" and not any(word in name for word in LEFT_OUT)]
        for name in names[::every] if namespace else ():
            function, dotted = getattr(namespace, name, None), f"{path}.{name}"
            is_older = "compat" in path and hasattr(newer, name)
            is_method = inspect.isclass(namespace) and inspect.isfunction(inspect.getattr_static(namespace, name))
            if not callable(function) or is_older or is_method:
                continue
            if path == "keras.applications":
                function = partial(function, weights=None)
            ways = [WRITTEN_OUT[dotted]] if dotted in WRITTEN_OUT else ways_to_call(function)
            yield dotted, ways
            if path == "keras.layers" and inspect.isclass(function):
                yield f"{dotted}.__call__", [partial(apply_to_input, ways[:4])]


def main():
    calls = dict(public_calls(int(sys.argv[2]) if len(sys.argv) > 2 else 1))
    calls.update({name: [attempt] for name, attempt in WRITTEN_OUT.items()})
    hook_runtime()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("samples", "class").mkdir(parents=True)
        for suffix in ("png", "txt", "wav"):
            Path("samples", "class", f"1.{suffix}").touch()
        levels = {name: level for name, level in ((name, level_of(ways)) for name, ways in calls.items()) if level}
        os.chdir(os.sep)
    print(
        json.dumps(
            {
                "tensorflow": tf.__version__,
                "keras": getattr(keras, "__version__", tf.__version__),
                "levels": levels,
            }
        )
    )


if __name__ == "__main__":
    main()
