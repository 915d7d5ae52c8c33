"""Builds the user's model and writes down the ops of one training step, without running the step.

This script runs in the training environment: on Python 3.7 or later, with nothing but TensorFlow. Its one argument is
a JSON request. It writes `{"step": ...}` (see `step.py`) or `{"error": ...}` to the file that the request names.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import sys
import traceback
from typing import Any

# A prime, so that a tensor whose size it divides grows with the batch.
TRACED_BATCH = 1009
INPUT_OPS = ("Placeholder", "IteratorGetNext", "IteratorGetNextSync")
VARIABLE_OPS = ("VariableV2", "Variable", "VarHandleOp")
LOOP_RESULTS = ("TensorArrayGatherV3", "Exit")
NO_MEMORY = [[0], 0]
NOT_THE_USERS = re.compile(r"importlib|__autograph_generated|[\\/]tensorflow(?:_core)?[\\/]python[\\/]")
ASSUMED_ADAM = "no optimizer was set up, so Adam is assumed"

tf: Any = None


class BadTargetError(Exception):
    """The request can't be met, through no exception of the user's."""


def main() -> None:
    request = json.loads(sys.argv[1])
    sys.path[0] = request["folder"]
    sys.argv = [request["module"], *request["arguments"]]
    answer: dict[str, Any]
    try:
        answer = {"step": trace(request)}
    except BadTargetError as error:
        answer = {"error": str(error)}
    except (Exception, SystemExit) as error:
        answer = {"error": "the model failed to build", "details": users_traceback(error)}
    with open(request["answer"], "w") as file:
        json.dump(answer, file)
    os._exit(0)  # the user's threads must not keep the process alive


def users_traceback(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename != __file__ and not NOT_THE_USERS.search(frame.filename)]
    message = "".join(traceback.format_exception_only(type(error), error))
    # AutoGraph writes its own stack into the message.
    message = re.sub(rf' *File "{re.escape(__file__)}".*\n.*\n', "", message)
    return "".join([*traceback.format_list(own), message]).rstrip()


def trace(request: dict[str, Any]) -> dict[str, Any]:
    global tf
    if not importlib.util.find_spec("tensorflow"):
        raise BadTargetError(
            f"--build needs TensorFlow, and {sys.executable} has none: install it with "
            "`pip install 'tfmemlint[tensorflow]'`, or name the training environment with `--python PATH`"
        )
    tf = importlib.import_module("tensorflow")
    # CUDA reads its mask once, so after this the GPUs stay hidden even if the module sets its own.
    tf.config.experimental.list_physical_devices("GPU")

    function = getattr(importlib.import_module(request["module"]), request["function"], None)
    if not callable(function):
        raise BadTargetError(f"{request['module']} has no function {request['function']!r}")
    built = function()
    candidates = [*built, None] if isinstance(built, (tuple, list)) else [built]
    model = next((item for item in candidates if hasattr(item, "train_on_batch")), None)
    if model is not None:
        return trace_keras(model, request) if tf.executing_eagerly() else trace_graph_keras(model, request)
    fetches = [item for item in candidates if hasattr(item, "graph") and hasattr(item, "name")]
    if (not fetches and not tf.executing_eagerly()) or isinstance(built, tf.Graph):
        fetches = (built if isinstance(built, tf.Graph) else tf.compat.v1.get_default_graph()).get_collection(
            "train_op"
        )
    if not fetches:
        raise BadTargetError(
            f"{request['function']}() returned {type(built).__name__}: "
            "return a Keras model, or a graph's training op or loss"
        )
    return trace_graph(fetches, request, [])


def trace_keras(model: Any, request: dict[str, Any]) -> dict[str, Any]:
    notes = []
    inputs, batch = keras_inputs(model, request["inputs"])
    outputs = tf.function(lambda x: model(x, training=False)).get_concrete_function(inputs).structured_outputs
    if getattr(model, "optimizer", None) is None:
        with model.distribute_strategy.scope():
            model.compile("adam", tf.nest.map_structure(lambda _: "mse", outputs))
        notes.append(ASSUMED_ADAM)
    data = (inputs, keras_labels(model, outputs)) if model.loss else inputs
    step = tf.function(lambda data: model.distribute_strategy.run(model.train_step, (data,)))
    graph = step.get_concrete_function(data).graph

    weights = sum(map(variable_bytes, model.weights))
    held = {tensor.op.name: handle_bytes(tensor) for tensor in graph.internal_captures}
    fetches = [tensor.op for tensor in graph.outputs] + list(graph.control_outputs)
    ops = [describe(op, held) for op in needed(graph, fetches)]
    return {
        "ops": ops,
        "variables": held,
        "weights": weights,
        "trainable": sum(map(variable_bytes, model.trainable_weights)),
        "slots": max(sum(held.values()) - weights, 0),
        "traced_batch": batch or TRACED_BATCH,
        "fixed_batch": batch is not None,
        "replicas": 1,
        "layers": layer_names(model),
        "numbered_scopes": hasattr(model, "stateless_call"),
        "notes": notes,
    }


def keras_inputs(model: Any, given: list[list[Any]]) -> tuple[Any, int | None]:
    """The step's inputs, and their batch if the model fixes it."""
    try:
        own = model.input if type(model).__name__ != "Sequential" else model.inputs[0]
    except (AttributeError, ValueError, TypeError):
        own = None
    tensors = [] if own is None else tf.nest.flatten(own)
    batch = next((tensor.shape[0] for tensor in tensors if tensor.shape[0]), None)
    shapes = given or [[list(tensor.shape[1:]), None] for tensor in tensors]
    if not shapes or any(None in shape for shape, _ in shapes):
        raise BadTargetError("the model does not say how large a sample is: give it, as in `--input-shape 224,224,3`")
    if tensors and len(shapes) != len(tensors):
        raise BadTargetError(f"the model has {len(tensors)} inputs: give `--input-shape` once for each")
    dtypes = [tensor.dtype for tensor in tensors] or ["float32"] * len(shapes)
    specs = [
        tf.TensorSpec([batch or TRACED_BATCH, *shape], kind or dtypes[i]) for i, (shape, kind) in enumerate(shapes)
    ]
    if tensors:
        return tf.nest.pack_sequence_as(own, specs), batch
    return specs[0] if len(specs) == 1 else specs, batch


def keras_labels(model: Any, outputs: Any) -> Any:
    def label(output: Any, loss: Any) -> Any:
        name = getattr(loss, "__name__", loss if isinstance(loss, str) else type(loss).__name__)
        sparse = "sparse" in name.lower()
        return tf.TensorSpec(output.shape[:-1], "int32") if sparse else tf.TensorSpec(output.shape, "float32")

    flat = tf.nest.flatten(outputs)
    losses = tf.nest.flatten(model.loss)
    if isinstance(model.loss, dict):
        names = sorted(outputs) if isinstance(outputs, dict) else getattr(model, "output_names", None) or model.loss
        losses = [model.loss.get(name) for name in names]
    labels = [label(output, losses[min(index, len(losses) - 1)]) for index, output in enumerate(flat)]
    return tf.nest.pack_sequence_as(outputs, labels)


def layer_names(model: Any) -> list[str]:
    inner = getattr(model, "layers", ())
    return [name for layer in inner for name in (layer_names(layer) or [layer.name])]


def trace_graph_keras(model: Any, request: dict[str, Any]) -> dict[str, Any]:
    notes = []
    if getattr(model, "optimizer", None) is None:
        model.compile("adam", "mse")
        notes.append(ASSUMED_ADAM)
    model._make_train_function()
    # The labels' placeholders have no shape of their own.
    for label, output in zip(getattr(model, "targets", None) or model._targets, model.outputs):  # noqa: B905
        loss = str(model.loss).lower()
        shape = output.shape.as_list()
        label.set_shape([None, *shape[1:-1], 1 if "sparse" in loss else shape[-1]])
    function = model.train_function
    step = trace_graph([function.outputs[0], function.updates_op], request, notes)
    return {**step, "layers": layer_names(model)}


def trace_graph(fetches: list[Any], request: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    graph = fetches[0].graph
    ops = needed(graph, [getattr(fetch, "op", fetch) for fetch in fetches])
    if not any(map(is_gradient, ops)) and hasattr(fetches[0], "op"):
        with graph.as_default():
            fetches = [tf.compat.v1.train.AdamOptimizer().minimize(fetches[0])]
        ops = needed(graph, fetches)
        notes.append(ASSUMED_ADAM)

    gpus = sorted({gpu_of(op) for op in ops} - {""})
    replicas = max(len(gpus), 1)
    inputs = [tensor for op in ops if op.type in INPUT_OPS for tensor in op.outputs if tensor.shape.ndims]
    batches = [tensor.shape.as_list()[0] for tensor in sorted(inputs, key=lambda tensor: -tensor.shape.ndims)]
    batch = batches[0] if batches else request["batch"]
    if not batches and not batch:
        raise BadTargetError("the graph has no placeholder or iterator to tell its batch from: give `--batch-size`")
    sized = with_input_shapes(graph, ops, inputs, TRACED_BATCH * replicas, request["inputs"])

    held = {op.name: op_variable_bytes(op) for op in ops if op.type in VARIABLE_OPS}
    # Gradients are computed from the weights, and never from the optimizer's slots.
    read = {op.name for op in needed(graph, [op for op in ops if is_gradient(op)], control=False)}
    read |= {op.inputs[0].op.name for op in ops if "Apply" in op.type}
    trainable = {variable.op.name for variable in graph.get_collection("trainable_variables")}
    elsewhere = {op.name for op in ops if gpus and (gpu_of(op) not in ("", gpus[0]) or "CPU" in op.device.upper())}
    weights = {name: size for name, size in held.items() if name in read}
    described = {op.name: describe(sized[op.name], held, op.name in elsewhere, op) for op in ops}
    stack_passes([op for op in ops if op.name not in elsewhere], sized, described)
    if replicas > 1:
        notes.append("only the first GPU's tower is counted")
    return {
        "ops": list(described.values()),
        "variables": held,
        "weights": sum(weights.values()),
        "trainable": sum(size for name, size in weights.items() if name in trainable),
        "slots": sum(size for name, size in held.items() if name not in read and name not in elsewhere),
        "traced_batch": max(batch // replicas, 1) if batch else TRACED_BATCH,
        "fixed_batch": bool(batch),
        "replicas": replicas,
        "layers": [],
        "numbered_scopes": False,
        "notes": notes,
    }


def stack_passes(ops: list[Any], sized: dict[str, Any], described: dict[str, Any]) -> None:
    """A graph's loop pushes what the gradient needs on a stack, so each such tensor is held for all passes at once."""
    pops = {entering(op.inputs[0]).name: op for op in ops if op.type == "StackPopV2"}
    stacked = set()
    for push in (op for op in ops if op.type == "StackPushV2"):
        item, pop = without_identity(push.inputs[1]), pops.get(entering(push.inputs[0]).name)
        carried = item.op.type == "Switch"  # the state that the pass before left
        item = push.inputs[1] if carried else item
        passes = passes_of(item.op._get_control_flow_context(), ops, sized)
        shape, value_bytes = described[item.op.name]["outputs"][item.value_index]
        if pop is not None and passes and shape and item.name not in stacked:
            stacked.add(item.name)
            described[item.op.name]["outputs"][item.value_index] = [[shape[0], passes, *shape[1:]], value_bytes]
            if carried:
                described[item.op.name]["type"] = "Snapshot"  # a copy, where an `Identity` would be a view
            described[pop.name]["inputs"].append([item.op.name, item.value_index])


def passes_of(context: Any, ops: list[Any], sized: dict[str, Any]) -> int | None:
    """The length of the sequence that a loop reads."""
    loop = context and context.GetWhileContext()
    reads = (op for op in ops if op.type == "TensorArrayReadV3" and op._get_control_flow_context() is loop)
    fills = (entering(op.inputs[2]).op for op in reads)
    shapes = (sized[op.name].inputs[2].shape for op in fills if op.type == "TensorArrayScatterV3")
    return next((shape.as_list()[0] for shape in shapes if shape.ndims), None)


def entering(tensor: Any) -> Any:
    """The tensor outside the loop."""
    return entering(tensor.op.inputs[0]) if tensor.op.type in ("Enter", "RefEnter", "Switch") else tensor


def with_input_shapes(graph: Any, ops: list[Any], inputs: list[Any], batch: int, given: list[list[Any]]) -> Any:
    """A copy of the graph's ops, by name, with shapes inferred again from inputs of a known batch."""
    definition = graph.as_graph_def()
    for node in definition.node:
        if "_output_shapes" in node.attr:
            del node.attr["_output_shapes"]
    samples = iter(given)
    with tf.Graph().as_default() as copy:
        known = {}
        for tensor in inputs:
            first, *rest = tensor.shape.as_list()
            sample = next(samples, [rest])[0] if None in rest else rest
            known[tensor.name] = tf.compat.v1.placeholder(tensor.dtype, [first or batch, *sample], name="sized/input")
        open_batch = any(tensor.shape.as_list()[0] is None for tensor in inputs)
        shapes = {}
        for tensor in (tensor for op in ops if open_batch for tensor in op.outputs):
            sides = loop_shape(tensor, batch)
            if sides and tensor.op.type in LOOP_RESULTS:
                known[tensor.name] = tf.compat.v1.placeholder(tensor.dtype, sides, name="sized/result")
            elif sides:
                shapes[tensor.name] = sides
        tf.import_graph_def(definition, input_map=known, name="copy")
        shapes.update((name, tensor.shape) for name, tensor in known.items())
        for name, shape in shapes.items():
            if not copy.get_tensor_by_name("copy/" + name).shape.is_fully_defined():
                copy.get_tensor_by_name("copy/" + name).set_shape(shape)
        return {op.name: copy.get_operation_by_name("copy/" + op.name) for op in ops}


def loop_shape(tensor: Any, batch: int) -> list[int] | None:
    """Inference does not pass through a loop's cycle, so shapes there are the original's, with the batch filled in."""
    context = tensor.op._get_control_flow_context()
    looped = tensor.op.type in LOOP_RESULTS or (context and context.GetWhileContext())
    sides = tensor.shape.as_list() if looped and tensor.shape.ndims and tensor.dtype.is_floating else []
    at = int(tensor.op.type == "TensorArrayGatherV3")  # time comes first
    return [*sides[:at], batch, *sides[at + 1 :]] if sides.count(None) == 1 and sides.index(None) == at else None


def needed(graph: Any, fetches: list[Any], control: bool = True) -> list[Any]:
    """The ops that the fetches depend on, in the order in which they were made."""
    seen, waiting = set(), list(fetches)
    while waiting:
        op = waiting.pop()
        if op.name not in seen:
            seen.add(op.name)
            waiting += [tensor.op for tensor in op.inputs] + (list(op.control_inputs) if control else [])
    return [op for op in graph.get_operations() if op.name in seen]


def describe(op: Any, variables: dict[str, int], elsewhere: bool = False, original: Any = None) -> dict[str, Any]:
    original = op if original is None else original
    attributes = op.node_def.attr
    stateful = op.op_def.is_stateful or op.type in INPUT_OPS
    settings = (
        b"" if stateful else b"".join(attributes[k].SerializeToString() for k in sorted(attributes) if k[0] != "_")
    )
    return {
        "name": original.name,
        "type": op.type,
        "inputs": [[tensor.op.name, tensor.value_index] for tensor in original.inputs],
        "outputs": [
            output(tensor) if not elsewhere and original.name not in variables else NO_MEMORY for tensor in op.outputs
        ],
        "attributes": None if stateful else hash(settings),
    }


def output(tensor: Any) -> list[Any]:
    """Its shape, or None if that is unknown, and the bytes of one value."""
    shape, dtype = tensor.shape, tensor.dtype
    if dtype == tf.variant and tensor.op.type in ("While", "StatelessWhile"):
        return list_of_loop(tensor)
    if dtype == tf.variant and tensor.op.type.endswith("PartitionedCall"):  # as Keras 2 wraps a recurrent layer
        results = tensor.graph._get_function(tensor.op.get_attr("f").name).graph.outputs
        return output(without_identity(results[tensor.value_index]))
    if tensor.op.type.startswith("FusedBatchNorm") and shape.ndims is None:
        return NO_MEMORY  # a few statistics, whose shape is left open
    if dtype in (tf.resource, tf.string, tf.variant):
        return NO_MEMORY
    return [shape.as_list() if shape.is_fully_defined() else None, dtype.size]


def list_of_loop(tensor: Any) -> list[Any]:
    """A loop keeps one tensor of each pass in a list: its result, or what the gradient will need."""
    loops = importlib.import_module("tensorflow.python.ops.while_v2")
    cached = ["_body_graph"][: loops._get_graph.__code__.co_argcount - 2]  # older releases lack this argument
    body = loops._get_graph(tensor.op, "body", *cached)
    stored = [stored_item(result) for result in body.outputs]
    item = stored[tensor.value_index]
    if item is None or item.op.type == "ReadVariableOp" or any(item is other for other in stored[: tensor.value_index]):
        return NO_MEMORY
    sequences = [source.op.inputs[0] for source in tensor.op.inputs if source.op.type == "TensorListFromTensor"]
    passes = sequences[0].shape[0] if sequences else tf.get_static_value(tensor.op.inputs[1])
    shape, value_bytes = output(item)
    return [[int(passes), *shape] if shape is not None and passes is not None and passes > 0 else None, value_bytes]


def stored_item(result: Any) -> Any:
    op = without_identity(result).op
    return without_identity(op.inputs[-1]) if op.type in ("TensorListPushBack", "TensorListSetItem") else None


def without_identity(tensor: Any) -> Any:
    return without_identity(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


def handle_bytes(tensor: Any) -> int:
    """The size of the variable that a tensor stands for."""
    variables = importlib.import_module("tensorflow.python.ops.resource_variable_ops")
    data = variables.get_resource_handle_data(tensor) if tensor.dtype == tf.resource else None
    return size_of(data.shape_and_type[0].shape, data.shape_and_type[0].dtype) if data and data.shape_and_type else 0


def variable_bytes(variable: Any) -> int:
    return size_of(variable.shape, variable.dtype)


def op_variable_bytes(op: Any) -> int:
    return size_of(op.get_attr("shape"), op.get_attr("dtype"))


def size_of(shape: Any, dtype: Any) -> int:
    return int((tf.TensorShape(shape).num_elements() or 0) * tf.as_dtype(dtype).size)


def is_gradient(op: Any) -> bool:
    return bool(re.search(r"(?:^|/)gradients(?:_\d+)?/", op.name))


def gpu_of(op: Any) -> str:
    return str(op.device).upper().partition("GPU:")[2]


if __name__ == "__main__":
    main()
