"""Concurrent processes see the same GPU, and each claims all of it.

## What it finds

TensorFlow processes that run at the same time with the same GPUs in view: shell commands joined by `&` or started by
`xargs -P` or `parallel`, `subprocess`, `multiprocessing`, joblib, and scikit-learn's `n_jobs` with a Keras model. A
device string such as `/gpu:1` hides nothing. Processes with memory growth, with caps that together fit the card, or
wholly on the CPU are left alone.

A `ClusterSpec` or `TF_CONFIG` with several tasks on one host shows such processes without a launcher. That is a
warning unless `gpus = 1` is declared, since the commands that start the tasks may give each a mask.

## What happens to memory

The first process to use a GPU takes nearly all its free memory. The next starts without complaint, gets the scraps,
and runs out. Each also holds a CUDA context on every GPU that it sees, and before TensorFlow 1.13 the whole pool there.

## Example

```sh
python train.py /gpu:0 &
python train.py /gpu:1 &
wait
```

```python
import sys

import tensorflow as tf

with tf.device(sys.argv[1]):
    total = tf.reduce_sum(tf.random_normal([4096, 4096]))
print(tf.Session().run(total))
```

## Use instead

```sh
CUDA_VISIBLE_DEVICES=0 python train.py /gpu:0 &
CUDA_VISIBLE_DEVICES=1 python train.py /gpu:0 &
wait
```

## Fix safety

In a shell script, the fix gives each command its own `CUDA_VISIBLE_DEVICES` and renumbers its device argument to 0. It
is safe where each command already names another GPU, and the script uses that argument and the list of GPUs for nothing
else: the new mask is cut from the one that the script is started with, if any, so each process keeps its card. A worker
with soft placement, as in eager mode, also starts without that card, so the `gpus` setting must show it. Commands that
name no device, and those of `subprocess.Popen`, need the `gpus` setting, with a GPU for each, and that fix is unsafe.
There is none where the argument also picks a fold, a shard or a file, under SLURM, where the script sets a mask itself,
or for pools and child processes.
"""

from collections.abc import Iterator

from tfmemlint.queries.gpu_reservations import WHOLE_GPU
from tfmemlint.queries.gpus import masks
from tfmemlint.rule_api import Anchor, Fix, Place, Problem, Severity, Trace
from tfmemlint.source.launch import MASK
from tfmemlint_rules.shared_gpu_launch.local_clusters import LocalCluster, crowded_cluster
from tfmemlint_rules.shared_gpu_launch.overlaps import Worker, child_workers, shell_workers
from tfmemlint_rules.shared_gpu_launch.python_fixes import child_gpus

SEVERITY: Severity = "error"
STARTS_FROM = Anchor(variables=("CUDA_VISIBLE_DEVICES",))
SUPERSEDES = ("unisolated-device",)


def check(trace: Trace) -> Iterator[Problem]:
    for group in _rivals(shell_workers(trace)):
        if any(worker.trace is trace for worker in group):
            from tfmemlint_rules.shared_gpu_launch.shell_fixes import own_gpus  # it needs the shell's parser

            yield _problem(group, own_gpus(trace, group))
    for group in _rivals(child_workers(trace)):
        yield _problem(group, child_gpus(trace, group))
    if cluster := crowded_cluster(trace):
        yield _cluster_problem(trace, cluster)


def _rivals(workers: list[Worker]) -> Iterator[list[Worker]]:
    """Yield the groups, in order, whose members want more of one GPU than it has."""
    groups: list[list[Worker]] = []
    for worker in workers:
        rivals = {worker, *(other for other in worker.beside if _compete(worker, other))}
        shares = [each.claim.share for each in rivals]
        if (worker.repeats or len(rivals) > 1) if worker.claim.share is None else sum(filter(None, shares)) > WHOLE_GPU:
            rivals.update(*(group for group in groups if not rivals.isdisjoint(group)))
            groups = [group for group in groups if rivals.isdisjoint(group)]
            groups.append([each for each in workers if each in rivals])
    return iter(groups)


def _compete(one: Worker, other: Worker) -> bool:
    first, second = one.claim, other.claim
    if (first.share is None) != (second.share is None):
        return False
    # Where the launcher did keep them apart, the fault is the code that overwrites its masks.
    given = [each.launch.environment.get(MASK) if each.launch else None for each in (one, other)]
    overwrites = any(mask.store for each in (one, other) for mask in masks(each.trace))
    if overwrites and given[0] and given[1] and given[0].text != given[1].text:
        return False
    return bool(first.used & second.used) or (first.share is None and first.visible == second.visible)


def _problem(group: list[Worker], fix: Fix | None) -> Problem:
    count = "several" if any(worker.repeats or worker.stands_for_more for worker in group) else len(group)
    shares = [worker.claim.share for worker in group if worker.claim.share]
    common = frozenset.intersection(*(worker.claim.used for worker in group))
    gpu = f"GPU {min(common)}" if common else "the same GPU"
    if shares:
        effect = f"their caps add up to {sum(shares):.0%} of the memory of {gpu}"
    elif not common:
        effect = "each holds memory on the GPUs of the others, since a device string hides nothing"
    else:
        effect = f"each tries to take nearly all the memory of {gpu}"
    last = next(worker for worker in group if worker.beside or worker.repeats)
    related: list[tuple[Place, str]] = [(worker.place, "this runs at the same time") for worker in group]
    related += [(each.site, "this hides no GPU") for worker in group for each in worker.claim.placements]
    related += [(worker.claim.creator.site, "this claims the GPU") for worker in group]
    return Problem(
        f"{count} processes run at once, and {effect}",
        f"give each process its own GPU with `{MASK}`; inside it, that GPU is `/gpu:0`",
        last.place,
        "these run side by side" if len({worker.place for worker in group}) == 1 else "this gets what memory is left",
        related,
        fix,
    )


def _cluster_problem(trace: Trace, cluster: LocalCluster) -> Problem:
    """Return the cluster's problem.

    With several GPUs, a command that can't be seen may still give each task its own.
    """
    has_one_gpu = trace.settings.gpus == 1
    effect = "each tries to take nearly all the memory of the same GPU"
    if cluster.share:
        effect = f"their caps add up to {cluster.tasks * cluster.share:.0%} of the memory of the same GPU"
    is_server = cluster.member.name == "tf.train.Server"
    growth = "pass the server a `config=` with `allow_growth`" if is_server else "turn memory growth on"
    return Problem(
        f"the cluster has {cluster.tasks} tasks on `{cluster.host}`, and {effect}",
        growth if has_one_gpu else f"give each task its own GPU with `{MASK}`, or {growth}",
        cluster.member.site,
        "each task claims the GPU here",
        [(cluster.described.site, "these share one machine")],
        severity="error" if has_one_gpu else "warning",
    )
