"""The sizes of the `keras.applications` models, from the table that `scripts/applications_table.py` writes."""

import json
import math
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple, TypedDict


class _Row(TypedDict):
    """A map is `[stride, offset, channels]`: its side is `(input side + offset) // stride`, or 1 at stride 0."""

    side: int
    weights: int
    trainable: int
    weights_per_channel: int
    kept: list[list[int]]
    layers: list[int]  # the fewest and the most, by release
    kept_after: list[int]  # percent of `kept`, with each further equal stretch of the layers frozen
    normalized: int  # percent of `kept` that goes into batch normalization
    largest: list[int]
    output: list[int]
    flatten_units: int  # of the Dense layer after Flatten, where the top has one
    features: int  # what the classifier reads
    top_weights: int  # those that depend on neither the input's size nor the classes


class _Size(NamedTuple):
    height: int
    width: int

    def shape_of(self, feature_map: list[int]) -> tuple[int, int, int]:
        stride, offset, channels = feature_map
        height, width = (max((side + offset) // stride, 0) if stride else 1 for side in self)
        return height, width, channels


@dataclass(frozen=True, slots=True)
class Application:
    """Counts of values, not bytes, and per sample. The input image is not among them."""

    weights: int
    trainable_weights: int
    activations: int  # a lower bound on what the backward pass keeps, if every layer is trained
    normalized: int  # those of them that go into batch normalization
    largest_output: int
    output_shape: tuple[int | None, ...]


@cache
def _table() -> dict[str, _Row]:
    table: dict[str, _Row] = json.loads(files(__package__).joinpath("applications.json").read_bytes())
    return table


def application_names() -> tuple[str, ...]:
    return tuple(_table())


def default_input_shape(name: str) -> tuple[int, int, int]:
    """What the model takes when it has its top and is given no shape."""
    side = _table()[name]["side"]
    return side, side, 3


def share_kept(name: str, frozen: int) -> float:
    """Of the activations, at least, where `layers[:frozen]` are not trained."""
    row = _table()[name]
    (fewest, most), shares = row["layers"], row["kept_after"]
    stretch = math.ceil(len(shares) * (frozen / fewest if frozen >= 0 else max(1 + frozen / most, 0)))
    return shares[stretch] / 100 if stretch < len(shares) else 0


def application(
    name: str,
    input_shape: tuple[int | None, int | None, int | None],
    *,
    include_top: bool = True,
    pooling: str | None = None,
    classes: int = 1000,
) -> Application:
    """A model of `application_names()` on a channels-last input, at its default width (MobileNet's `alpha=1`)."""
    row = _table()[name]
    height, width, channels = input_shape
    size = _Size(height, width) if height and width else None

    def values(feature_map: list[int]) -> int:
        return math.prod(size.shape_of(feature_map)) if size else 0

    added = ((channels or 1) - 3) * row["weights_per_channel"]
    activations = sum(map(values, row["kept"]))
    normalized = activations * row["normalized"] // 100
    largest = values(row["largest"])
    features = row["output"][2]
    shape: tuple[int | None, ...]
    if include_top:
        added += row["top_weights"] + values(row["output"]) * row["flatten_units"] + (row["features"] + 1) * classes
        activations += row["features"] + classes
        largest = max(largest, classes)
        shape = (classes,)
    elif pooling:
        shape = (features,)
    else:
        shape = size.shape_of(row["output"]) if size else (None, None, features)
    return Application(row["weights"] + added, row["trainable"] + added, activations, normalized, largest, shape)
