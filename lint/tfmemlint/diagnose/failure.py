"""Finds the memory error in a log, in the wording of any release: what was asked for, and by which op."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from tfmemlint.diagnose.text import COUNT, SIZE, Match, Text, pattern, size_bytes

Stage = Literal["tensor", "xla", "copy", "graph", "context", "library", "driver", "other-framework", "process"]
Memory = Literal["gpu", "host"]

_SHAPE = r"(?:\d{1,12},?){0,12}+"
_VALUE_BYTES = {
    "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8, "float": 4, "half": 2, "double": 8, "bool": 1,
    "complex64": 8, "complex128": 16, "uint8": 1, "uint16": 2, "uint32": 4, "uint64": 8,
    "int8": 1, "int16": 2, "int32": 4, "int64": 8,
    "bf16": 2, "f16": 2, "f32": 4, "f64": 8, "pred": 1, "s8": 1, "u8": 1, "s32": 4, "u32": 4, "s64": 8, "c64": 8,
}  # fmt: skip
_DTYPE = "|".join(_VALUE_BYTES)
_NAME = r"[\w./-]{1,400}"

_TENSOR = pattern(
    rf"OOM when allocating (?:a )?(?:temporary )?tensor (?:with|of) shape "
    rf"(?:\[(?P<shape>{_SHAPE})\]|(?P<dims>(?:dim \{{ size: \d{{1,12}} \}}){{1,12}}))"
    rf"(?:and type (?P<dtype>{_DTYPE})?)?(?:\w{{0,12}}on (?P<device>/[\w:/]{{1,80}}?) by allocator (?P<pool>\w{{3}}))?"
)
_SCRATCH = pattern(rf"Ran out of GPU memory when allocating ({COUNT}) bytes")
_XLA = pattern(
    rf"Out of memory (?:while trying to allocate|allocating) (?:({COUNT}) bytes|({SIZE}))"
    rf"|Failed to allocate request for {SIZE} \(({COUNT})B\)"
)
_XLA_BUFFER = pattern(
    rf"Buffer 1: Size: {SIZE}(?P<about>.{{0,1500}}?)[sS]hape: (?P<dtype>{_DTYPE})\[(?P<shape>{_SHAPE})\]"
)
_XLA_CONVOLUTION = pattern(rf"%[\w.-]{{1,60}} = \((?P<dtype>{_DTYPE})\[(?P<shape>{_SHAPE})\]")
_REQUEST = pattern(
    rf"an out of memory trying to allocate (?P<size>{SIZE})(?![iB]|with freed_by_count|\.The caller indicates)"
    rf"(?:\(rounded to (?P<exact>{COUNT})\))?"
    rf"(?:\.?requested by op (?P<op>[\w./-]{{0,400}}?)(?:Current allocation|If the cause|(?![\w./-])))?"
)
_ALLOCATOR = pattern(r"Allocator \((\w{1,30})\) r$")
_ASYNC = pattern(rf"cuMemAlloc(?:FromPool)?Async failed to allocate ({COUNT}) bytes")
_LAYER_INPUT = pattern(
    rf"rguments received.{{0,200}}?tf\.Tensor\(shape=\((?P<shape>{_SHAPE})\), dtype=(?P<dtype>{_DTYPE})"
)
_COPY = pattern(r"Dst tensor is not initialized")
_UNSIZED = pattern(r"(?:ResourceExhaustedError|RESOURCE_EXHAUSTED|Resource exhausted).{0,4000}?(?:failed to alloc|OOM)")
_GRAPH = pattern(
    rf"tensor proto whose content is larger than 2GB|GraphDef cannot be larger than 2GB"
    rf"|maximum protobuf size of 2GB(?:: ({COUNT}))?"
)
_CONTEXT = pattern(
    r"(?:cuDevicePrimaryCtxRetain|cuCtxCreate): CUDA_ERROR_OUT_OF_MEMORY"
    r"|(?:initialization|cudaSetDevice\(\)) on GPU:\d+ failed\. Status: out of memory"
)
_LIBRARY = pattern(r"CU(?:BLAS|DNN|SOLVER|FFT)_(?:STATUS_)?ALLOC_FAILED|cudnn handle: CUDNN_STATUS_INTERNAL_ERROR")
DRIVER_REFUSAL = pattern(rf"ailed to allocate {SIZE} \(({COUNT}) bytes\) from device")
_DRIVER_ERROR = pattern(r"CUDA_ERROR_OUT_OF_MEMORY|hipErrorOutOfMemory")
_PINNED = pattern(rf"(?:failed to alloc|could not allocate pinned host memory of size:) ({COUNT})(?: bytes on host)?")
_TORCH = pattern(rf"CUDA out of memory\. Tried to allocate ({SIZE})")
_JAX = pattern(r"(?:jaxlib|jax\.errors)\.[\w.]{1,60}Error: RESOURCE_EXHAUSTED")
_NUMPY = pattern(
    rf"Unable to allocate (?:[\d.]{{1,9}}\w{{1,5}} for an)? array with shape \((?P<shape>{_SHAPE})\)"
    rf"and data type (?P<dtype>{_DTYPE})"
)
_HOST = pattern(
    r"(?<!OutOf)MemoryError|std::bad_alloc|oom[-_]kill|OOMKilled|Out of memory: Kill|Exceeded job memory"
    r"|exit(?:ed with)? code:? 137"
)
_KILLED = re.compile(r"^(?:.{0,200}line \d+: +\d+)?[ \t]{0,9}Killed(?:$|  )", re.MULTILINE)

_RAISED = pattern(r"ResourceExhaustedError.{0,300}$")
_NODE = pattern(
    rf"\[\[(?:Node: |\{{\{{node |node )(?P<name>{_NAME})(?:\}}\}}|\(defined at [^)]{{0,300}}\))?"
    rf"(?:= (?P<type>\w{{1,60}})(?:\[.{{0,1500}}?\]\((?P<inputs>[^)]{{0,600}}))?)?"
    rf"|\[Op:(?!__inference)(?P<eager>\w{{1,60}})\]"
)
_NAMED_OP = pattern(
    rf"(?:Detected at node|Caused by op) u?'?({_NAME}?)'?,? defined at|in order to run (\w{{1,60}}):"
    rf"|function_node __wrapped__([A-Za-z0-9]{{1,60}})"
)
_NODE_REACH = 2500
_GPU_INDEX = pattern(r"(?:gpu|GPU)[:_](\d{1,2})")


@dataclass(frozen=True, slots=True)
class Op:
    name: str = ""
    type: str = ""
    inputs: str = ""


@dataclass(frozen=True, slots=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str | None

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _VALUE_BYTES[self.dtype or "float32"]


@dataclass(frozen=True, slots=True)
class Failure:
    stage: Stage
    position: int  # in the joined text
    memory: Memory = "gpu"
    size: int | None = None
    tensor: Tensor | None = None
    # Where the error has no shape: the largest tensor in XLA's block, or the input of the layer that failed.
    clue: Tensor | None = None
    op: Op = Op()
    gpu: int | None = None
    framework: str = "TensorFlow"

    @property
    def shape(self) -> tuple[int, ...]:
        tensor = self.tensor or self.clue
        return tensor.shape if tensor else ()


def find_failure(text: Text) -> Failure | None:
    """The error that says most. One failure sets off others, which say less."""
    readers: tuple[Callable[[Text], Failure | None], ...] = (_tensor, _xla, _request, _graph, _host, _start_up)
    return next(filter(None, (read(text) for read in readers)), None)


def _tensor(text: Text) -> Failure | None:
    found = list(text.all(_TENSOR))
    if not found:
        scratch = text.first(_SCRATCH)
        return scratch and _with_op(text, Failure("tensor", scratch.end(), size=int(scratch[1])))
    # Parallel ops fail together. The one that Python reports is the one that ended the run.
    raised = (match for match in found if _RAISED.search(text.joined, max(match.start() - 330, 0), match.start()))
    match = next(raised, found[0])
    tensor = Tensor(_shape(match["shape"] or match["dims"] or ""), match["dtype"])
    request = text.nearest(_REQUEST, match.start())
    if not tensor.dtype and request:
        tensor = _typed_by_size(tensor, size_bytes(request["size"]))
    failure = _with_op(text, Failure("tensor", match.end(), size=tensor.size, tensor=tensor), request)
    if match["device"]:
        on_host = (match["pool"] != "GPU" and "GPU" not in match["device"]) or text.joined.startswith(
            ("gpu_host", "cuda_host"), match.start("pool")
        )
        return replace(failure, memory="host" if on_host else "gpu", gpu=_gpu_index(match["device"]))
    return failure


def _typed_by_size(tensor: Tensor, size: int) -> Tensor:
    """Before release 1.5 the error names no type, but the allocator's warning gives the size."""
    typed = (replace(tensor, dtype=dtype) for dtype in ("float32", "float64", "float16"))
    return next((candidate for candidate in typed if math.isclose(candidate.size, size, rel_tol=0.005)), tensor)


def _xla(text: Text) -> Failure | None:
    match = text.first(_XLA)
    if not match:
        return None
    size = size_bytes(match[2]) if match[2] else int(match[1] or match[3])
    if text.first(_JAX):
        return Failure("other-framework", match.end(), size=size, framework="JAX")
    failure = Failure("xla", match.end(), size=size)
    buffer = text.first(_XLA_BUFFER, match.end()) or text.last(_XLA_CONVOLUTION, match.start())
    if not buffer:
        return failure
    largest = Tensor(_shape(buffer["shape"]), buffer["dtype"])
    labels = dict(re.findall(r'op_(name|type)="([^"]{0,400})"', buffer[0]))
    op = Op(labels.get("name", ""), "Parameter" if "EntryParameter" in buffer[0] else labels.get("type", ""))
    return replace(failure, clue=largest, tensor=largest if largest.size == size else None, op=op)


def _request(text: Text) -> Failure | None:
    """An error with no shape. The allocator's own warning may still give a size and an op."""
    copy = text.first(_COPY)
    error = copy or text.first(_UNSIZED)
    request = text.nearest(_REQUEST, error.end()) if error else text.first(_REQUEST)
    asynchronous = text.first(_ASYNC)
    match = error or request or asynchronous
    if not match:
        return None
    size = int(request["exact"] or size_bytes(request["size"])) if request else asynchronous and int(asynchronous[1])
    given = text.first(_LAYER_INPUT, match.end(), _NODE_REACH)
    clue = given and Tensor(_shape(given["shape"]), given["dtype"])
    return _with_op(text, Failure("copy" if copy else "tensor", match.end(), size=size, clue=clue), request)


def _graph(text: Text) -> Failure | None:
    match = text.first(_GRAPH)
    return match and Failure("graph", match.end(), "host", int(match[1]) if match[1] else None)


def _host(text: Text) -> Failure | None:
    if match := text.first(_NUMPY):
        array = Tensor(_shape(match["shape"]), match["dtype"])
        return Failure("process", match.end(), "host", array.size, array)
    if match := text.first(_PINNED):
        return Failure("process", match.end(), "host", int(match[1]))
    if (match := text.first(_HOST)) or _KILLED.search(text.lines):
        return Failure("process", match.end() if match else len(text.joined), "host")
    return None


def _start_up(text: Text) -> Failure | None:
    """Memory that was asked of the driver, and not of TensorFlow's pool."""
    if match := text.first(_TORCH):
        return Failure("other-framework", match.end(), size=size_bytes(match[1]), framework="PyTorch")
    if match := text.first(_CONTEXT):
        return Failure("context", match.end())
    if match := text.first(_LIBRARY):
        return Failure("library", match.end())
    if match := text.first(DRIVER_REFUSAL):
        return Failure("driver", match.end(), size=int(match[1]))
    match = text.first(_DRIVER_ERROR)
    return match and Failure("driver", match.end())


def _with_op(text: Text, failure: Failure, request: Match | None = None) -> Failure:
    """Adds the op and its device from the lines around the error, or else from the allocator's warning."""
    op, place = Op(), ""
    if node := text.first(_NODE, failure.position, _NODE_REACH):
        op = Op(node["name"] or "", node["type"] or node["eager"] or "", node["inputs"] or "")
        place = node[0].rpartition('_device="')[2] if '_device="' in node[0] else ""
    elif named := text.nearest(_NAMED_OP, failure.position):
        op = Op(named[1] or "", named[2] or named[3] or "")
    if request:
        if request["op"] and not (op.name or op.type):
            op = Op(text.words(request, "op")[0])
        allocator = _ALLOCATOR.search(text.joined, max(request.start() - 50, 0), request.start())
        place = place or (allocator[1] if allocator else "")
    on_host = re.search("cpu|host_bfc", place, re.IGNORECASE) and failure.stage != "copy"
    return replace(failure, op=op, gpu=_gpu_index(place), memory="host" if on_host else "gpu")


def _gpu_index(device: str) -> int | None:
    match = _GPU_INDEX.search(device)
    return int(match[1]) if match else None


def _shape(sides: str) -> tuple[int, ...]:
    return tuple(int(side) for side in re.findall(r"\d{1,12}", sides)[:12])
