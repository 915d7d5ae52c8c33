"""Which of a program's calls initialise the GPUs: surely, for findings, and possibly, for fixes."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import get_args

from tfmemlint.libraries.gpu_init_table import Era, Level, measured_levels
from tfmemlint.model.events import Call
from tfmemlint.model.flow import made_by
from tfmemlint.model.symbols import assumed
from tfmemlint.model.trace import Trace, per_trace
from tfmemlint.model.values import Seq, Value, is_none, options
from tfmemlint.queries.keras_models import INPUT_SHAPES
from tfmemlint.queries.releases import is_eager, is_keras_3, is_on_other_backend, release, releases

_LEVELS: tuple[Level, ...] = get_args(Level)
_FIRST_LATE = (2, 11)  # from this release, making an optimizer creates variables
_NORMALISATION = "keras.layers.BatchNormalization"
_WRAPPERS = ("tf.py_function", "tf.numpy_function")
# The libraries that compute with TensorFlow.
_USERS = ("tf.", "keras.", "slim.", "tensorflow_", "dataset_builder.", "layer.", "model.", "strategy.")


def creates_devices(trace: Trace, call: Call) -> bool:
    """Whether growth, caps and the list of visible devices are fixed for the process from this call on."""
    return _sure_levels(trace).get(call) in ("devices", "context")


@per_trace
def device_creators(trace: Trace) -> list[Call]:
    """Returns the calls that create the devices, if none has yet, in order."""
    return [call for call in _sure_levels(trace) if creates_devices(trace, call)]


@per_trace
def driver_starters(trace: Trace) -> list[Call]:
    """Returns the calls that start the driver, after which a mask is ignored. Most also create the devices."""
    return list(_sure_levels(trace))


def likely_creates_devices(trace: Trace, call: Call) -> bool:
    """Whether the call creates the devices on the newest release that the program may run on."""
    newest = None if is_on_other_backend(trace, call) else _measured(call.name, _eras(trace, call)[-1:])
    return creates_devices(trace, call) or (newest in ("devices", "context") and call.api.returns != "tensor")


def may_reach(trace: Trace, call: Call, level: Level) -> bool:
    """Whether the call may get as far as the level on some release. Only a measurement or a row rules that out."""
    if call.is_unseen:  # what has a method of a string, list or dict is taken to be one
        return not any(hasattr(kind, call.method) for kind in (str, list, dict))
    if _LEVELS.index(_sure_levels(trace).get(call, "nothing")) >= _LEVELS.index(level):
        return True
    if not call.name.startswith(_USERS):
        return False
    eras, measured = _eras(trace, call), measured_levels(call.name)
    if eras != ["graph"] and call.api.returns in ("layer", "model"):
        return True  # an argument, such as a regulariser's name, can make a layer compute
    levels = [call.api.wakes] if call.api.wakes else [measured[era] for era in eras if era in measured]
    if not levels:
        return eras != ["graph"] or not (call.api.returns or "op" in call.api.tags)
    return max(map(_LEVELS.index, levels)) >= _LEVELS.index(level)


def _eras(trace: Trace, call: Call) -> list[Era]:
    """Returns the eras that the call may run in. An eager program that states no release may run in any."""
    if not is_eager(trace, call):
        return ["graph"]
    oldest, newest = releases(trace).range
    if newest < _FIRST_LATE or ".legacy." in call.spelled:
        return ["early"]
    late: Era = "keras-3" if is_keras_3(trace, call) else "keras-2"
    return [late] if oldest >= _FIRST_LATE else ["early", "keras-2", late]


@per_trace
def _sure_levels(trace: Trace) -> dict[Call, Level]:
    """Returns the level of each call that gets beyond "nothing" in every era that it may run in."""
    symbolic: set[Value] = set()  # Keras inputs, what is computed from them, and Sequential models that have one
    found: dict[Call, Level] = {}
    for call in trace.all_calls:
        if not (call.name.startswith(_USERS) or call.api.tags or call.api.wakes):
            continue
        layers = _layers_joined(call)
        is_shaped = any(
            layer.name == "keras.Input" or not INPUT_SHAPES.isdisjoint(layer.keywords) for layer in layers[:1]
        )
        is_symbolic = is_shaped or call.name == "keras.Input" or not symbolic.isdisjoint(_flattened(call.inputs))
        if is_symbolic:
            symbolic.add(call.receiver if call.receiver and call.name == "model.add" else call.result)
        if (level := _level(trace, call, layers if is_symbolic else None)) != "nothing":
            found[call] = level
    return found


def _level(trace: Trace, call: Call, built: list[Call] | None) -> Level:
    """Return how far the call initialises the GPUs.

    `built` holds the layers that the call builds on symbolic inputs, and is None if it has no such input.
    """
    eras = _eras(trace, call)
    if is_on_other_backend(trace, call):
        return "nothing"
    if not call.api.tags.isdisjoint(("session", "probe")):
        return "devices"
    if call.api.wakes:
        return "nothing" if call.api.wakes == "context" and eras == ["graph"] else call.api.wakes
    if eras == ["graph"] and (loads_application_weights(call) or _asks_for_layouts(trace, call)):
        return "devices"
    is_built = built is not None or call.name == "layer.__call__"
    if (
        eras == ["graph"]
        and is_built
        and any(not is_none(each.keywords.get("weights")) for each in _layers_joined(call))
    ):
        return "devices"  # Keras' session loads them as the layer is built
    if built:
        levels = [_measured(f"{layer.name}.__call__", eras) or "nothing" for layer in built]
        return max(levels, key=_LEVELS.index)
    computes = call.name.startswith("model.") or measured_levels(call.name).get("graph") == "devices"
    is_only_described = built is not None and call.api.returns != "model" and not computes
    if is_only_described or (call.name in _WRAPPERS and not call.argument("inp", 1)):
        return "nothing"
    return _measured(call.name, eras) or ("context" if "op" in call.api.tags and eras != ["graph"] else "nothing")


def _measured(name: str, eras: list[Era]) -> Level | None:
    levels = measured_levels(name)
    return min((levels[era] for era in eras if era in levels), key=_LEVELS.index, default=None)


def _flattened(values: tuple[Value, ...]) -> Iterator[Value]:
    for value in values:
        yield from value.items.values if isinstance(value, Seq) else options(value)


def _layers_joined(call: Call) -> list[Call]:
    """Returns the calls that made the layers which this call applies, or puts in a row."""
    if call.name == "layer.__call__":
        given = [call.receiver]
    elif call.name in ("keras.Sequential", "model.add"):
        given = list(_flattened(call.args[:1] or tuple(call.keywords.values())[:1]))
    else:
        return []
    return [made for value in given if (made := made_by(value))]


def loads_application_weights(call: Call) -> bool:
    """Whether the call makes one of `keras.applications` with stored weights, which are ImageNet's by default."""
    if not call.name.startswith("keras.applications.") or call.api.returns != "model" or call.spread:
        return False
    weights = call.argument("weights")
    return bool(assumed(weights)) if weights else not call.args


def _asks_for_layouts(trace: Trace, call: Call) -> bool:
    """Whether stand-alone Keras 2.2 here asks a session which image layouts the GPUs support."""
    layers = [layer for layer in _layers_joined(call) if layer.spelled.startswith("keras.")]
    if not layers or release(trace) >= (2,):
        return False
    if layers[0].name == _NORMALISATION:
        adds = (each for each in reversed(trace.calls("model.add")) if each.receiver is call.receiver)
        before = made_by(call.argument("inputs")) or next((each for each in adds if each.precedes(call)), None)
        layers[:0] = _layers_joined(before) if before else []
    return any(
        layer.name == "keras.layers.Conv2D"
        and (assumed(layer.keywords.get("data_format")) == "channels_first" or (after and after.name == _NORMALISATION))
        for layer, after in zip_longest(layers, layers[1:])
    )
