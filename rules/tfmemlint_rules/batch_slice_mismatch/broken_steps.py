"""The proof that sharing the rows out anew only changes steps that were broken."""

from collections.abc import Iterator, Sequence

from tfmemlint.fix.proofs import HOLDS, Proof, all_of, fully_walked, graph_may_change, line_of, require
from tfmemlint.fix.proofs.graphs import saved_graph_is_unread
from tfmemlint.fix.proofs.output import becomes_text
from tfmemlint.fix.proofs.runs import reads_static_shapes
from tfmemlint.model.definitions import Class, Function
from tfmemlint.queries.releases import is_eager
from tfmemlint.queries.tensor_rows import RUNS, Supply, feeds, fetches, fixed_rows, supplies
from tfmemlint.queries.tower_slices import Shard, bounds, is_tensor
from tfmemlint.queries.towers import Towers, is_parameter
from tfmemlint.rule_api import Call, Dict, Flag, Value, ancestry, ingredients, is_none, literal, made_by, options
from tfmemlint_rules.batch_slice_mismatch.formula_samples import DIVISIBLE, Trial
from tfmemlint_rules.batch_slice_mismatch.shown_nan import handles_nan, shows_nan

_MEANS = ("reduce_mean", "backend.mean")
_MAY_FEED = ("", "backend_function", "model")  # by what the call returns
_KEEP_NAN = (
    *("add", "radd", "add_n", "sub", "rsub", "subtract", "mul", "rmul", "multiply", "scalar_mul", "neg", "sqrt"),
    *("div", "divide", "truediv", "mean", "sum", "stack", "pack", "concat", "expand_dims", "identity", "exp"),
    *("numpy", "float"),
)


def only_nan_steps_change(towers: Towers, shards: Sequence[Shard], counted: Shard) -> Proof:
    """Prove that each batch of `counted` either fills the fixed slices, or leaves a tower empty and so gives NaN."""
    batches = list(supplies(towers.trace, counted.source))
    fills = [_fill(towers, counted, batch) for batch in batches]
    odd = next((batch for batch, fill in zip(batches, fills, strict=True) if fill == "other"), None)
    short = [batch for batch, fill in zip(batches, fills, strict=True) if fill == "empty"]
    some_work = "full" in fills or any(batch.step for batch in batches) or Trial(towers).count_is_chosen
    return all_of(
        require(
            _gives_nan(towers, shards, short, some_work),
            "the program may show no NaN for an empty tower, and the results then change",
        ),
        require(
            not any(map(handles_nan, towers.trace.evaluations)), "the program skips NaN, and its results then change"
        ),
        Proof(f"the towers then share the batch on {line_of(odd.place)} differently too") if odd else HOLDS,
        require(
            all(_follows_flags(towers, counted, batch) for batch in batches),
            "with other flags, a batch may fill the towers unevenly",
        ),
        _all_feeds_are_known(towers, counted, batches),
        graph_may_change(towers.trace, towers.loop.start) if some_work else HOLDS,
        _fixed_rows_are_unread(towers, shards) if some_work else HOLDS,
        fully_walked(towers.trace, "run", "eval"),
        saved_graph_is_unread(towers.trace),
    )


def _fixed_rows_are_unread(towers: Towers, shards: Sequence[Shard]) -> Proof:
    """Prove that nothing reads the static length that `tf.slice` gives a tower's tensors, and that they then lose."""
    is_read = reads_static_shapes(towers.trace)
    is_fixed = any(shard.later.name == "tf.slice" for shard in shards)
    return require(not (is_fixed and is_read), "the slices then have no static length, and the program reads shapes")


def _fill(towers: Towers, shard: Shard, batch: Supply) -> str:
    trial = Trial(towers, rows=DIVISIBLE)
    rows, ranges = trial.number(batch.rows, batch.step), trial.ranges(shard)
    if rows is None or not ranges:
        return "other"
    return "full" if rows == ranges[-1].stop else "empty" if rows <= ranges[-1].start else "other"


def _follows_flags(towers: Towers, shard: Shard, batch: Supply) -> bool:
    """Return whether the batch fills as many whole slices as it does now, whatever the flags are."""
    counting = _flags_in(towers.loop.count)
    sizing = _flags_in(batch.rows, *bounds(shard.first) or ()) - counting
    if batch.step or batch.is_rest:  # what is left of the data
        return not sizing and not counting
    usual = _slices_filled(Trial(towers, rows=DIVISIBLE), shard, batch)
    # With fewer towers, several slices' worth would be too many rows.
    if counting and usual not in (1, Trial(towers).count):
        return False
    trials = (Trial(towers, rows=DIVISIBLE, varied=flag) for flag in sizing)
    return all(_slices_filled(trial, shard, batch) == usual for trial in trials)


def _flags_in(*values: Value | None) -> set[Flag]:
    """Return the flags that the values come from, without those that only stand for a size computed from others."""
    flags = (part for part in ingredients(*filter(None, values)) if isinstance(part, Flag))
    return {flag for flag in flags if not flag.default or not _flags_in(flag.default)}


def _slices_filled(trial: Trial, shard: Shard, batch: Supply) -> float | None:
    rows, ranges = trial.number(batch.rows), trial.ranges(shard)
    return rows / len(ranges[0]) if rows and ranges and ranges[0] else None


def _all_feeds_are_known(towers: Towers, shard: Shard, batches: list[Supply]) -> Proof:
    if fixed_rows(shard.source):
        return HOLDS
    sized = {batch.run for batch in batches}
    unsized = [feed.run for feed in feeds(towers.trace, shard.source) if feed.run not in sized]
    for run in _runs_of(towers):
        given = options(run.argument("feed_dict") or Dict())
        unsized += [run] if any(not isinstance(each, Dict) or each.open for each in given) else []
    takers = (
        call for call in towers.trace.all_calls if shard.source in ingredients(*call.args, *call.keywords.values())
    )
    unsized += filter(_may_feed, takers)
    return Proof(f"the batch on {line_of(unsized[0].site)} has an unknown size") if unsized else HOLDS


def _may_feed(call: Call) -> bool:
    """Return whether a call that gets the placeholder may feed it later, as `make_callable` and an export do."""
    return not isinstance(call.callee, Function | Class) and not call.api.tags and call.api.returns in _MAY_FEED


def _runs_of(towers: Towers) -> Iterator[Call]:
    return (run for run in towers.trace.calls(*RUNS) if towers.towers_behind(fetches(run)))


def _gives_nan(towers: Towers, shards: Sequence[Shard], short: list[Supply], some_work: bool) -> bool:
    """Return whether a mean over one tower's rows reaches a fetch, whenever the program runs a short batch.

    In eager mode it must be printed. Where the program shows no run, such a mean must be a result in its own right.
    """
    slices = {shard.later.result for shard in shards}

    def has_rows(value: Value) -> bool:
        return not slices.isdisjoint(ancestry(value, stop=lambda part: is_parameter(part) or _drops_rows(part)))

    ops = [call for call in towers.trace.during(towers.later.start, len(towers.trace.events)) if "op" in call.api.tags]
    means = {
        call.result
        for call in ops
        if call.name.endswith(_MEANS)
        and _drops_rows(call.result)
        and any(map(has_rows, call.args))
        and towers.first not in towers.towers_behind(*call.args)
    }

    def hides_nan(value: Value) -> bool:
        return _may_lose_nan(value) or (is_tensor(value) and has_rows(value))

    def is_nan(fetched: Value) -> bool:
        return not means.isdisjoint(ancestry(fetched, stop=hides_nan))

    if is_eager(towers.trace, shards[0].later):
        return any(becomes_text(each.site) and is_nan(each.value) for each in towers.trace.evaluations)
    if not (runs := [batch.run for batch in short if batch.run] or list(_runs_of(towers))):
        # A mean that is set against the rows again, as in centring them, comes to nothing where there are none.
        return bool(means.difference(ancestry(*(call.result for call in ops if has_rows(call.result)))))
    broken = [run for run in runs if is_nan(fetches(run)) and shows_nan(towers.trace, run, is_nan, not some_work)]
    return all(any(_is_same_step(each, run) for each in broken) for run in runs)


def _is_same_step(one: Call, other: Call) -> bool:
    return one.accompanies(other) and all(other.pass_of(each.loop) for each in one.context.passes)


def _drops_rows(value: Value) -> bool:
    made = made_by(value)
    if not made or not (".reduce_" in made.name or made.name.endswith((*_MEANS, ".shape", ".size"))):
        return False
    axis = made.argument("axis", 1) or made.keywords.get("reduction_indices")
    return is_none(axis) or literal(axis) in (0, [0])


def _may_lose_nan(value: Value) -> bool:
    made = made_by(value)
    return made is not None and made.name.rpartition(".")[2].strip("_").removeprefix("reduce_") not in _KEEP_NAN
