"""The towers' slices don't add up to the batch that is fed.

## What it finds

Where a tower is built on each GPU, by a loop or by statements that repeat the same ops:

- fixed slices of `B` rows, where fewer rows are fed than all the towers need, at every step or at the epoch's last;
- rows that reach no tower, such as the remainder of a division;
- slices that overlap, or one batch given whole to every tower;
- a `tf.split` into another number of parts than there are towers, or of a batch that doesn't divide.

Fixed slices are right when `B * N` rows are always fed. Where the feed can't be seen, there is a warning only if the
placeholder has no fixed length and nothing in the program forms `B * N`.

## What happens to memory

An empty tower holds its GPU's memory and does no work. Its loss is NaN, and old releases fail with "Ran out of GPU
memory when allocating 0 bytes". Towers that take the same rows each hold the activations of a batch that one could do
alone.

## Example

```python
import numpy as np
import tensorflow as tf

images = tf.placeholder(tf.float32, [None, 784])
losses = []
for i in range(4):
    with tf.device("/gpu:%d" % i):
        losses.append(tf.reduce_mean(images[i * 32:(i + 1) * 32]))
tf.Session().run(losses, {images: np.zeros((32, 784))})
```

## Use instead

```python
import numpy as np
import tensorflow as tf

images = tf.placeholder(tf.float32, [None, 784])
losses = []
rows = tf.shape(images)[0]
for i in range(4):
    with tf.device("/gpu:%d" % i):
        losses.append(tf.reduce_mean(images[rows * i // 4:rows * (i + 1) // 4]))
tf.Session().run(losses, {images: np.zeros((32, 784))})
```

## Fix safety

The fix shares out the rows that are really fed, so it survives a smaller last batch, as long as that has a row for each
tower. Wherever `B * N` rows were fed, the slices are as before. So it is safe where every other batch leaves a tower
empty and a mean over that tower's rows gives a NaN that the program prints or stops at, and for a `tf.split` whose
error stops the program.

It is unsafe where a finite result changes: rows were dropped or repeated, the loss is a sum or one of `tf.losses`, the
program skips the NaN, a batch has a size that is unknown or that a flag can make uneven, or a graph seed is set and
some steps worked. An evaluation through the first tower alone is given its whole batch, which is unsafe too, as is the
fix for towers that are written out. There is no fix where the model uses `B` for a shape, or takes rows that are sliced
or fed in another way.
"""

from collections.abc import Iterator

from tfmemlint.queries.tower_slices import shards, slicing_loops
from tfmemlint.queries.towers import Towers
from tfmemlint.queries.written_towers import WrittenTowers, all_towers
from tfmemlint.rule_api import Anchor, Problem, Severity, Trace
from tfmemlint_rules.batch_slice_mismatch.resplit import resplit
from tfmemlint_rules.batch_slice_mismatch.shared_batch import shared_batch_problem
from tfmemlint_rules.batch_slice_mismatch.slice_coverage import slice_mismatch
from tfmemlint_rules.batch_slice_mismatch.tf_split import split_problem
from tfmemlint_rules.batch_slice_mismatch.written_slices import resplit_written

SEVERITY: Severity = "error"
STARTS_FROM = Anchor(kinds=("device",), in_loop=True)
_HELP = "slice by the rows that are fed: `rows = tf.shape(batch)[0]`, then `rows * i // N` to `rows * (i + 1) // N`"


def check(trace: Trace) -> Iterator[Problem]:
    for towers in all_towers(trace):
        in_slices = next(filter(None, (_slice_problem(towers, loop) for loop in slicing_loops(towers))), None)
        if problem := in_slices or split_problem(towers) or shared_batch_problem(towers):
            yield problem


def _slice_problem(towers: Towers, slicing: Towers) -> Problem | None:
    found = shards(slicing)
    for shard in found:
        if mismatch := slice_mismatch(slicing, shard):
            others = [(each.later.site, "sliced alike") for each in found if each is not shard]
            return Problem(
                mismatch.message,
                _HELP,
                shard.later.site,
                "each tower's rows",
                [*mismatch.related, *others],
                resplit_written(towers, found) if isinstance(towers, WrittenTowers) else resplit(towers, mismatch.risk),
                mismatch.values,
                None if mismatch.is_certain else "warning",
            )
    return None
