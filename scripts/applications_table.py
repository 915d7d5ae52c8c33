"""Writes the table of `keras.applications` that the static estimate reads. Needs TensorFlow and tf-keras.

    python scripts/applications_table.py lint/tfmemlint/memory/applications.json [MODEL...]

Each feature map's side is `(input side + offset) // stride`, so one build gives the sizes at any input. The formula is
then checked against builds at other sizes, in Keras 3 and Keras 2, and a model on which it overshoots is refused.
"""

import json
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tf_keras

MODELS = [
    *("ResNet50", "VGG16", "Xception", "InceptionV3", "MobileNetV2", "MobileNet", "EfficientNetB0", "DenseNet121"),
    *("VGG19", "ResNet101", "ResNet152", "ResNet50V2", "ResNet101V2", "ResNet152V2", "InceptionResNetV2"),
    *("NASNetMobile", "NASNetLarge", "DenseNet169", "DenseNet201", "MobileNetV3Small", "MobileNetV3Large"),
    *(f"EfficientNetB{size}" for size in range(1, 8)),
    *(f"EfficientNetV2{size}" for size in ("B0", "B1", "B2", "B3", "S", "M", "L")),
    *(f"ConvNeXt{size}" for size in ("Tiny", "Small", "Base", "Large", "XLarge")),
]
# Odd at every stride. Some models pad by their input's parity, and their padding for odd sides suits even ones too.
ODD_SIDE = 257
UNPADDED_STEMS = ("NASNetMobile", "NASNetLarge")  # they need two pixels more to stay odd
CHECKED_SIZE = (107, 186)
STRETCHES = 20
GRADIENT_FROM_OUTPUT = {"relu", "relu6", "softmax", "sigmoid", "tanh"}
VIEWS = {"Reshape", "Flatten", "Dropout", "Identity"}


class Map(NamedTuple):
    """One sample's share of a tensor. A stride of 0 means that its size does not depend on the input's."""

    key: object  # equal for tensors that TensorFlow computes once
    shape: tuple[int, ...]
    stride: int
    offset: int
    padding: int = 0  # not counted, since it varies with parity
    learns: bool = False  # a gradient flows back through it


class Walk:
    """The outputs of a model's layers, and those tensors that the backward pass needs."""

    def __init__(self, model: Any, frozen: int = 0) -> None:
        """`model.layers[:frozen]` are not trained."""
        self.kept: dict[object, Map] = {}
        self.outputs: list[Map] = []
        maps = {id(model.inputs[0]): Map("input", tuple(model.inputs[0].shape[1:]), 1, 0)}
        fixed = {layer.name for layer in model.layers[:frozen]}
        for layer in getattr(model, "operations", model.layers)[1:]:
            node = layer._inbound_nodes[-1]
            tensors = [node.call_args, node.call_kwargs] if hasattr(node, "call_args") else node.input_tensors
            inputs = [maps[id(tensor)] for tensor in keras.tree.flatten(tensors) if id(tensor) in maps]
            output = keras.tree.flatten(node.output_tensors)[0]
            maps[id(output)] = self._apply(layer, inputs, tuple(output.shape[1:]), layer.name not in fixed)

    def _apply(self, layer: Any, inputs: list[Map], shape: tuple[int, ...], trained: bool) -> Map:
        kind = type(layer).__name__
        if kind == "Sequential":
            for inner in layer.layers:
                shape = tuple(inner.compute_output_shape((1, *inputs[0].shape))[1:])
                inputs = [self._apply(inner, inputs, shape, trained)]
            return inputs[0]
        source = max(inputs, key=lambda item: math.prod(item.shape))
        if kind in VIEWS:
            return source._replace(shape=shape) if not source.stride else source
        activation = "relu" if kind == "ReLU" else getattr(getattr(layer, "activation", None), "__name__", "linear")
        key = (activation, source.key) if kind == "Activation" else layer.name
        learns = any(item.learns for item in inputs) or (trained and bool(getattr(layer, "trainable_weights", None)))
        output = Map(key, shape, *_geometry(layer, source, shape), learns)
        self.outputs.append(output)
        if not learns:
            return output

        kept = []
        if getattr(layer, "trainable_weights", None) or kind in ("Multiply", "MaxPooling2D"):
            kept += inputs
        if activation in GRADIENT_FROM_OUTPUT or kind == "MaxPooling2D":
            kept.append(output)
        elif activation != "linear":
            kept.append(source if kind == "Activation" else output._replace(key=(key, "before activation")))
        if kind == "SeparableConv2D":
            kept.append(output._replace(key=(key, "depthwise"), shape=(*shape[:2], source.shape[-1])))
        # The image is left to the caller, who knows how many channels it has.
        self.kept.update((item.key, item) for item in kept if (item.stride, item.shape[-1]) != (1, 3))
        return output

    def kept_values(self) -> int:
        return sum(math.prod(item.shape) for item in self.kept.values())


def _geometry(layer: Any, source: Map, shape: tuple[int, ...]) -> tuple[int, int, int]:
    kind = type(layer).__name__
    if len(shape) != 3 or kind.startswith("Global") or not source.stride:
        return 0, 0, 0
    if kind == "ZeroPadding2D":
        return source.stride, source.offset, sum(layer.padding[0])
    step, growth = 1, 0
    if kind == "Cropping2D":
        growth = -sum(layer.cropping[0])
    elif hasattr(layer, "strides"):
        step = layer.strides[0]
        window = (layer.kernel_size if hasattr(layer, "kernel_size") else layer.pool_size)[0]
        growth = step - (1 if layer.padding == "same" else window)
    return source.stride * step, source.offset + source.stride * (source.padding + growth), 0


def _values(maps: list[list[int]], height: int, width: int) -> list[int]:
    return [n * ((height + o) // s) * ((width + o) // s) if s else n for s, o, n in maps]


def _weights(variables: Any) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


def _build(name: str, **arguments: Any) -> Any:
    with keras.StatelessScope(initialize_variables=False):
        return getattr(keras.applications, name)(weights=None, **arguments)


def describe(name: str) -> dict[str, Any]:
    odd = ODD_SIDE + 2 * (name in UNPADDED_STEMS)
    body = _build(name, include_top=False, input_shape=(odd, odd, 3))
    whole = _build(name)
    walk = Walk(body)
    kept: Counter[tuple[int, int]] = Counter()
    for item in walk.kept.values():
        kept[item.stride, item.offset] += item.shape[-1]
    last = walk.outputs[-1]
    largest = max((item for item in walk.outputs if not item.padding), key=lambda item: math.prod(item.shape))
    kernels = [weight.shape for weight in whole.weights if len(weight.shape) > 1]
    stem, classifier = kernels[0], kernels[-1]
    flattens = any(type(layer).__name__ == "Flatten" for layer in whole.layers[:-3])
    flat_kernel = next(shape for shape in kernels if len(shape) == 2) if flattens else (0, 0)
    row = {
        "side": whole.inputs[0].shape[1] or 224,
        "weights": _weights(body.weights),
        "trainable": _weights(body.trainable_weights),
        "weights_per_channel": math.prod(stem) // 3,
        "kept": sorted([*geometry, channels] for geometry, channels in kept.items()),
        "largest": [largest.stride, largest.offset, largest.shape[-1]],
        "output": [last.stride, last.offset, last.shape[-1]],
        "flatten_units": flat_kernel[1],
        "features": classifier[-2],
        "top_weights": _weights(whole.weights)
        - _weights(body.weights)
        - math.prod(flat_kernel)
        - (classifier[-2] + 1) * classifier[-1],
    }
    side = row["side"]
    builds = [
        body,
        _build(name, include_top=False, input_shape=(*CHECKED_SIZE, 3)),
        getattr(tf_keras.applications, name)(weights=None, include_top=False, input_shape=(side, side, 3)),
    ]
    for model in builds:
        _check(name, row, model)
    counts = [len(model.layers) for model in builds]
    row["layers"] = [min(counts), max(counts)]
    normalized = (layer.input for layer in body.layers if type(layer).__name__ == "BatchNormalization")
    row["normalized"] = 100 * sum(math.prod(tensor.shape[1:]) for tensor in normalized) // walk.kept_values()
    row["kept_after"] = [min(shares) for shares in zip(*map(_kept_after, builds), strict=True)]
    tf_keras.backend.clear_session()
    return row


def _kept_after(model: Any) -> list[int]:
    """The percentage of the activations that is still kept, with each further stretch of the layers frozen."""
    kept = [Walk(model, math.ceil(at * len(model.layers) / STRETCHES)).kept_values() for at in range(STRETCHES)]
    return [100 * values // kept[0] for values in kept]


def _check(name: str, row: dict[str, Any], model: Any) -> None:
    height, width = model.inputs[0].shape[1:3]
    walk = Walk(model)
    ratio = sum(_values(row["kept"], height, width)) / walk.kept_values()
    largest, output = _values([row["largest"], row["output"]], height, width)
    library = type(model).__module__.partition(".")[0]
    print(f"{name} {height}x{width} {library}: {ratio:.3f} of the built model", flush=True)
    checks = {
        "activations": ratio <= 1,
        "largest output": largest <= max(math.prod(item.shape) for item in walk.outputs),
        "output shape": output == math.prod(model.outputs[0].shape[1:]),
        "weights": row["weights"] <= _weights(model.weights),
    }
    if wrong := [what for what, right in checks.items() if not right]:
        raise ValueError(f"the formula is wrong at {height}x{width}: {', '.join(wrong)}")


def main(path: Path, names: list[str]) -> int:
    table = json.loads(path.read_text()) if path.exists() else {}
    refused = 0
    for name in names or MODELS:
        try:
            table[name] = describe(name)
        except ValueError as error:
            print(f"{name} is left out: {error}", flush=True)
            table.pop(name, None)
            refused = 1
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table))
        path.write_text(f"{{\n{rows}\n}}\n")
    return refused


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
