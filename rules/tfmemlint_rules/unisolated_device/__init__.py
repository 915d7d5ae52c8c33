"""A device string picks one GPU, but nothing hides the others.

## What it finds

A program that places all its work on one GPU, with `tf.device` or a strategy's list of devices, while every GPU stays
visible to it. A mask in the program or its launcher, `visible_device_list`, `set_visible_devices` or a scheduler's
allocation counts as hiding them. So does a container, `gpus = 1` in the settings, or a branch that only runs with one
GPU. Virtual devices are left alone, since their numbers are not those of cards.

## What happens to memory

`tf.device` hides nothing. The process opens a CUDA context, of 100 MiB or more, on every GPU. Any op outside the block
runs on GPU 0 and takes nearly all of that card's memory too; before TensorFlow 1.13 every card's is taken at once.

| The program | Severity |
|---|---|
| takes a pool on a GPU that it did not pick | error |
| only opens contexts there: growth is on, or a flag picks GPU 0, or several GPUs are declared | warning |
| names GPU 0 alone, with no sign of a second one | note |

## Example

```python
import tensorflow as tf

with tf.device("/gpu:1"):
    total = tf.reduce_sum(tf.ones([1000, 1000]))
```

## Use instead

```python
import tensorflow as tf

gpus = tf.config.list_physical_devices("GPU")
if len(gpus) > 1:
    tf.config.set_visible_devices(gpus[1], "GPU")
with tf.device("/gpu:0"):
    total = tf.reduce_sum(tf.ones([1000, 1000]))
```

## Fix safety

The fix hides the other GPUs and renumbers the device to 0. It uses `set_visible_devices` or each session's
`visible_device_list`, which pick the same card as before under a scheduler's mask too. A constant or flag that chose
the GPU keeps its value and goes on choosing it; a whole device string may also name the CPU, so the fixed program takes
it apart as it runs.

The fix is safe where nothing else depends on the GPUs' numbers, and nothing may open the GPUs without the new choice.
Ops that name no device follow to the GPU that is kept, so a network, a matrix product or a convolution among them makes
the fix unsafe. Where soft placement lets the program run with too few GPUs, a safe fix must first count them, which
needs TensorFlow 1.14. So for TensorFlow 1 code that doesn't show its release, it is safe only once the release or
`gpus` is stated. For a launcher's value it is unsafe, since other arguments may lead to more GPUs.

With no session in view the fix sets `CUDA_VISIBLE_DEVICES`. That is unsafe, since it overrides a scheduler's mask.
There is no fix where a loop chooses the device, or where another line asks about the GPU by its old number.
"""

from collections.abc import Iterator

import libcst as cst

from tfmemlint.model.flow import launcher_words
from tfmemlint.model.values import ZERO
from tfmemlint.queries.configs import FRACTION, applied
from tfmemlint.queries.device_creation import may_grow, opening_of
from tfmemlint.queries.devices import Placement, placed_on, placements
from tfmemlint.queries.gpu_init import (
    device_creators,
)
from tfmemlint.queries.gpus import may_be_limited, runs_with_gpus, splits_gpus
from tfmemlint.queries.releases import release
from tfmemlint.rule_api import Call, Carried, Const, Flag, Index, Problem, Severity, Site, Trace, assumed, ingredients
from tfmemlint_rules.unisolated_device.fixes import isolate

SEVERITY: Severity = "error"
_GPU_COUNTS = (2, 3, 4, 8, 16)
_POOL_PER_GPU = (1, 13)  # from this release, a GPU's pool is only taken when work lands on it


def _may_vary(device: Site) -> bool:
    """Whether `device` is called here with a name that is computed."""
    call = device.parent and device.parent.node
    return isinstance(call, cst.Call) and not all(isinstance(each.value, cst.SimpleString) for each in call.args)


def check(trace: Trace) -> Iterator[Problem]:
    on_gpu = [each for each in placements(trace) if each.type == "gpu" and _may_see_several(trace, each.call)]
    if not on_gpu or trace.kind == "open" or trace.settings.gpus == 1 or splits_gpus(trace):
        return
    if not trace.finished or (trace.kind == "script" and any(map(_may_vary, trace.unwalked_uses("device")))):
        trace.silence(on_gpu[0].site, "code that can't be seen may hide the other GPUs, or use them")
        return
    judged: set[Placement] = set()
    for placement in on_gpu:
        if placement in judged or not _places_work(trace, placement):
            continue
        group = [each for each in placements(trace) if each.type != "cpu" and not each.call.excludes(placement.call)]
        judged.update(group)
        if _is_one_gpu(group) and not _spreads(trace, placement) and _reserves_gpus(trace, placement):
            yield _problem(trace, placement, group)


def _may_see_several(trace: Trace, call: Call) -> bool:
    return not may_be_limited(trace, call) and any(runs_with_gpus(trace, call, count) for count in _GPU_COUNTS)


def _places_work(trace: Trace, placement: Placement) -> bool:
    scope = placement.call.result
    if placement.call.api.returns == "strategy":
        return True
    inside = (call for call in trace.all_calls if scope in call.context.entered and placement in placed_on(trace, call))
    return any(call.api.tags or call.api.returns in ("layer", "model") or call.is_unseen for call in inside)


def _is_one_gpu(group: list[Placement]) -> bool:
    indices = [each.index for each in group if each.index]
    if len(indices) < len(group) or any(isinstance(part, Index | Carried) for part in ingredients(*indices)):
        return False
    numbers = {index.key if (known := assumed(index)) is None else str(known) for index in indices}
    return len(numbers) == 1 and not any(map(_may_loop_further, group))


def _may_loop_further(placement: Placement) -> bool:
    """Whether a loop chooses the device, and another launch may give that loop more passes."""
    choosing = (each for each in placement.call.context.passes if each.item in ingredients(placement.name))
    return any(not isinstance(each.loop.count, Const) for each in choosing)


def _spreads(trace: Trace, placement: Placement) -> bool:
    """Whether the program also uses other GPUs, in a way that needs no device string."""
    listed = {each.call for each in placements(trace)}
    spreading = (*trace.making("strategy"), *trace.calls("keras.utils.multi_gpu_model", "hvd.init"))
    return any(call not in listed and not call.excludes(placement.call) for call in spreading)


def _opener(trace: Trace, placement: Placement) -> Call | None:
    creating = device_creators(trace)
    return next((call for call in creating if not call.excludes(placement.call)), None)


def _reserves_gpus(trace: Trace, placement: Placement) -> bool:
    later = trace.during(placement.call.time, len(trace.events))
    return trace.kind == "fragment" or bool(_opener(trace, placement)) or any(call.is_unseen for call in later)


def _problem(trace: Trace, placement: Placement, group: list[Placement]) -> Problem:
    index = assumed(placement.index)
    card = "one GPU" if index is None else f"GPU {index}"
    is_first, woken = str(index) == "0", _opener(trace, placement)
    harm, severity = _harm(trace, placement, woken, is_first)
    return Problem(
        f"this picks {card} but hides no other, so the process {harm}",
        f"hide the others, as with `CUDA_VISIBLE_DEVICES={'N' if index is None else index}`"
        + ("" if is_first else ", and call the device `/gpu:0`"),
        placement.site,
        related=[
            *([(woken.site, "every GPU is opened here")] if woken and woken is not placement.call else []),
            *((each.site, "the same GPU") for each in group[:6]),
        ],
        fix=isolate(trace, group),
        values=[placement.name],
        severity=severity,
    )


def _harm(trace: Trace, placement: Placement, opener: Call | None, is_first: bool) -> tuple[str, Severity]:
    """Returns what the process takes on the other GPUs, and how much that matters."""
    contexts = "holds memory on every GPU"
    opening = opening_of(trace).get(opener) if opener else None
    is_capped = opening and any(option.affects_memory for option in applied(trace, opening, FRACTION))
    grows, share = may_grow(trace, opener or placement.call), "its share" if is_capped else "nearly all"
    if not grows and release(trace) < _POOL_PER_GPU:
        harm = f"takes {share} of every GPU's memory"
    elif grows or is_first:
        harm = contexts
    else:
        harm = f"{contexts}, and {share} of GPU 0's once any op runs outside this device"
    if is_first and not _expects_other_gpus(trace, placement):
        return harm, "note"
    return harm, "warning" if harm == contexts else "error"


def _expects_other_gpus(trace: Trace, placement: Placement) -> bool:
    """Whether the settings declare several GPUs, or whoever starts the program can choose one."""
    chosen = (part for part in ingredients(placement.index or ZERO) if isinstance(part, Flag))
    return (trace.settings.gpus or 1) > 1 or any(chosen) or bool(launcher_words(placement.name))
