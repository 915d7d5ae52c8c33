"""One traced training step, as `child.py` writes it."""

from typing import NamedTuple

from pydantic import BaseModel

TensorName = tuple[str, int]  # an op, and which of its outputs


class Output(NamedTuple):
    shape: tuple[int, ...] | None
    value_bytes: int


class Op(BaseModel):
    name: str
    type: str
    inputs: list[TensorName]
    outputs: list[Output]
    attributes: int | None  # their hash, or None if two such ops can give different results


class Step(BaseModel):
    ops: list[Op]  # in the order in which they were made
    variables: dict[str, int]  # bytes, by the name of the op that stands for each
    weights: int
    trainable: int
    slots: int
    traced_batch: int  # per GPU
    fixed_batch: bool  # the model itself sets that batch
    replicas: int
    layers: list[str]  # their names, if it is a Keras model
    numbered_scopes: bool  # Keras 3 adds a number to each layer's name in the graph
    notes: list[str]
