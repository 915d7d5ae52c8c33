"""A mask, growth, a limit or a configured session comes after the GPUs were initialised.

## What it finds

Set-up that runs after the call that it had to precede, in the order of the calls and across imports.

| Set-up | Must come before |
|---|---|
| `CUDA_VISIBLE_DEVICES` | any call that starts the driver, `list_physical_devices` included |
| growth, a limit, `set_visible_devices`, a session's GPU options | the first session, eager op, dataset or model |

`list_local_devices`, `is_gpu_available` and `gpu_device_name` create the devices with default options, so they also
undo a `set_memory_growth` that came before them. A `tf.train.Server` creates them for its clients' sessions. Importing
TensorFlow, or building a graph, initialises nothing.

Which calls initialise the GPUs is measured, by running them on TensorFlow 1.15, 2.10 and a current release with Keras 2
and 3. A call is only reported if it does so on every release that the project may run on: `Adam()`, for one, does from
2.11 on. Set-up that only runs when a flag leaves its default is a warning.

## What happens to memory

The first call decides for the whole process. A late mask or session config is ignored in silence, and a late
`tf.config` setter is ignored or raises `RuntimeError`. The process sees every GPU and takes nearly all the memory of
each one that it uses.

## Example

```python
import os

import tensorflow as tf

print(tf.config.list_physical_devices("GPU"))
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
```

## Use instead

```python
import os

import tensorflow as tf

os.environ["CUDA_VISIBLE_DEVICES"] = "1"
print(tf.config.list_physical_devices("GPU"))
```

## Fix safety

The fix moves the set-up above every call that may initialise the GPUs, if they are in one block and it needs nothing
from the code that it passes. On TensorFlow 2 it replaces `is_gpu_available()` with a call that creates no devices, and
a server gets `config=` with its client's GPU options. It is safe where all that comes into effect is growth, for every
GPU. It is unsafe for a limit, which the model must then fit under, and for a mask or list of GPUs, which renumbers the
devices. A handler that only logs the set-up's `RuntimeError` falls silent, and the rest of its block runs,
since the call then works.
"""

from collections.abc import Iterator

from tfmemlint.queries.device_creation import SET_LIMIT, opening_of
from tfmemlint.rule_api import Anchor, Call, Problem, Severity, Trace
from tfmemlint_rules.gpu_setup_too_late.fixes import configure_server, move_up, replace_probes
from tfmemlint_rules.gpu_setup_too_late.late_setup import Late, late_setups, undone_setups

SEVERITY: Severity = "error"
STARTS_FROM = Anchor(
    calls=(
        "tf.config.set_memory_growth",
        SET_LIMIT,
        "tf.config.set_visible_devices",
    ),
    variables=("CUDA_VISIBLE_DEVICES", "TF_FORCE_GPU_ALLOW_GROWTH"),
)
SUPERSEDES = ("partial-memory-growth", "scheduler-mask-overridden")


def check(trace: Trace) -> Iterator[Problem]:
    reported: set[Call] = set()  # one early call is one fault, however much set-up it spoils
    for late in late_setups(trace):
        if late.gpu_init not in reported:
            reported.add(late.gpu_init)
            yield _too_late(trace, late)
    for late in undone_setups(trace):
        if late.gpu_init not in reported:
            yield _undone(trace, late)


def _too_late(trace: Trace, late: Late) -> Problem:
    gpu_init = late.gpu_init
    is_server = gpu_init.api.returns == "server" and late.setup in opening_of(trace)
    advice = f"set {late.what} before `{gpu_init.site.text.partition('(')[0].strip()}` runs"
    if is_server or (gpu_init.api.returns == "session" and late.setup in opening_of(trace)):
        first = "server" if is_server else "first session"
        advice = f"pass the {first} a `config=` with {late.what}: it creates the devices"
    return Problem(
        f"{late.what} is set after the GPUs were initialised, so {late.effect}",
        advice,
        late.setup.site,
        "this comes too late",
        [
            (gpu_init.site, "this initialises the GPUs"),
            *((call.site, "called here") for call in gpu_init.context.stack[:1]),
        ],
        configure_server(trace, late) if is_server else replace_probes(trace, late) or move_up(trace, late),
        severity="error" if late.setup.by_default else "warning",
    )


def _undone(trace: Trace, late: Late) -> Problem:
    return Problem(
        f"this creates the GPUs with default options before {late.what} takes effect, so {late.effect}",
        'ask `tf.config.list_physical_devices("GPU")`, which creates no devices',
        late.gpu_init.site,
        "this ignores `tf.config`",
        [(late.setup.site, "asked for here")],
        replace_probes(trace, late),
    )
