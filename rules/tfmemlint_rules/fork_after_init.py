"""TensorFlow workers are forked after the parent initialised the GPUs.

## What it finds

A `multiprocessing` process or pool, or a `ProcessPoolExecutor`, that is forked after the parent has run an op or opened
a session, and whose work uses TensorFlow. Forking is Python's default on Linux before 3.14. A fork after the import
alone is fine, and so is a worker that leaves TensorFlow alone.

## What happens to memory

The child inherits a CUDA context that it can't use. It hangs, or aborts with `CUDA_ERROR_NOT_INITIALIZED`, which is
often reported as a failure to allocate GPU memory.

## Example

```python
import multiprocessing

import tensorflow as tf


def work():
    print(tf.ones([2, 2]))


if __name__ == "__main__":
    print(tf.zeros([2]))
    multiprocessing.Process(target=work).start()
```

## Use instead

```python
import multiprocessing

import tensorflow as tf


def work():
    print(tf.ones([2, 2]))


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    print(tf.zeros([2]))
    multiprocessing.Process(target=work).start()
```

## Fix safety

The fix chooses the `spawn` method at the top of the `__main__` guard, so that queues and locks use it too. It is
unsafe: a spawned child imports the script anew, and its arguments must be picklable. There is none on Python 2, where
the worker needs the parent's objects or globals, or where the processes would then each claim the whole GPU.
"""

import re
from collections.abc import Iterator

import libcst as cst

from tfmemlint.analysis.claims import claims
from tfmemlint.analysis.definitions import Function, Instance
from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import ancestry
from tfmemlint.analysis.modes import is_python2
from tfmemlint.analysis.naming import module_alias
from tfmemlint.analysis.problem import Problem
from tfmemlint.analysis.processes import birth_of, calls_by_process, happens, maker_of, start_method
from tfmemlint.analysis.startup import creators, first_creator, hides_all_gpus
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Obj, Opaque
from tfmemlint.findings import Fix, Severity
from tfmemlint.fix import edits
from tfmemlint.source.fragment import Fragment, Site
from tfmemlint.source.lexing import skeleton

SEVERITY: Severity = "error"

_UNPICKLABLE = ("session", "graph", "model", "layer", "dataset", "traced", "strategy", "variable", "file")


def check(trace: Trace) -> Iterator[Problem]:
    for start, calls in calls_by_process(trace).items():
        if not start or not happens(start) or not (waker := first_creator(trace, birth := birth_of(start))):
            continue
        waking = set(creators(trace)[start])
        use = next((call for call in calls if (call in waking or "runs" in call.api.tags) and happens(call)), None)
        if use and start_method(trace, start) == "fork" and not hides_all_gpus(trace, waker):
            yield Problem(
                "this forks after the GPUs were initialised, so the worker hangs or can't get GPU memory",
                'call `multiprocessing.set_start_method("spawn")` first, or start the workers before TensorFlow runs',
                birth.site,
                "the child inherits a CUDA context that it can't use",
                [(waker.site, "this initialises the GPUs"), (use.site, "the worker uses TensorFlow here")],
                _spawn(trace, start),
            )


def _spawn(trace: Trace, start: Call) -> Fix | None:
    outer = next(start.path())
    guard = next(
        (p for p in trace.project.outline(trace.path).pieces if p.kind == "main" and p.fragment is outer.site.fragment),
        None,
    )
    if (
        not guard
        or guard.fragment.document.cell
        or is_python2(trace)
        or not _is_default_fork(trace, start, guard.fragment)
    ):
        return None
    block = Site(guard.fragment, guard.fragment.statements[0])
    body = cst.ensure_type(block.node, cst.If).body
    if not isinstance(body, cst.IndentedBlock) or _needs_parent(trace, start, block) or _would_share(trace, start):
        return None
    # The guard's own imports come after the new line.
    alias = module_alias(outer, "multiprocessing") if "import" not in skeleton(guard.fragment.text) else None
    line = f"{alias[0] if alias else 'multiprocessing'}.set_start_method({edits.quoted('spawn', block.document)})"
    changes = (edits.insert_before(block.at(body.body[0]), *(() if alias else ("import multiprocessing", "")), line),)
    return Fix(
        "Spawn the workers",
        "unsafe",
        changes,
        "each worker then imports the script anew, and its arguments must be picklable",
    )


def _is_default_fork(trace: Trace, start: Call, guard: Fragment) -> bool:
    """Nothing has chosen a method yet, by name or by making a queue or lock outside the guard."""
    made = [
        call for call in trace.all_calls if call.name.startswith("multiprocessing.") and "cpu_count" not in call.name
    ]
    chooses = any(call.name.endswith(("set_start_method", "get_context")) for call in made)
    early = any(next(call.path()).site.fragment is not guard for call in made)
    return not (chooses or early or maker_of(start).name.startswith(("joblib.", "sklearn.")))


def _needs_parent(trace: Trace, start: Call, guard: Site) -> bool:
    """For an object that can't be pickled, or for a global that only the guarded code sets."""
    given = list(ancestry(*start.inputs, *maker_of(start).inputs, stop=lambda value: isinstance(value, Opaque)))
    given += [held for value in given if isinstance(value, Instance) for held in value.attrs.values()]
    if any(
        isinstance(value, Obj) and value.kind in _UNPICKLABLE and value.event and value.event.time < start.time
        for value in given
    ):
        return True
    if any(isinstance(value, Function) and not value.is_outlined for value in given):
        return True
    calls = calls_by_process(trace)[start]
    module = next(start.path()).context.scope.module.scope
    late = {each.name for each in module.history if each.site and each.site.fragment is guard.fragment}
    late |= {
        name.name.value
        for fragment in trace.entered
        for name in Site(fragment, fragment.statements[0]).find(cst.NameItem)
    }
    for scope, fragment in {(call.context.scope, call.site.fragment) for call in calls if call.context.scope.parent}:
        own = {name for each in scope.chain() if each.parent for name in each.cells}
        if scope.module is module.module and any(
            re.search(rf"(?<![.\w]){name}\b(?!=)", skeleton(fragment.text)) for name in late - own
        ):
            return True
    return False


def _would_share(trace: Trace, start: Call) -> bool:
    children = [process for process in claims(trace) if process]
    trains = any(not call.process and call.precedes(start) for call in trace.tagged("runs"))
    return start in children and (len(children) > 1 or (trains and None in claims(trace)))
