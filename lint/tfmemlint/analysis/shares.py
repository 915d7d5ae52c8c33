"""Judges whether each row of a batch reaches exactly one tower."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tfmemlint.analysis.batches import (
    Cut,
    Feed,
    Trial,
    bounds,
    cuts,
    feeds,
    fetches,
    fixed_rows,
    last_pass,
    placeholder_of,
    trains,
)
from tfmemlint.analysis.counts import pass_count
from tfmemlint.analysis.events import Call, Pass
from tfmemlint.analysis.flow import ancestry, depends_on, ingredients, is_kind, made_by
from tfmemlint.analysis.problem import Place
from tfmemlint.analysis.symbols import assumed, is_textual, literal
from tfmemlint.analysis.towers import Towers, is_parameter
from tfmemlint.analysis.values import Choice, Const, Expr, Flag, Index, Opaque, Seq, Unbound, Value
from tfmemlint.analysis.weights import makes_new_weights, uses_weights
from tfmemlint.analysis.wording import counted
from tfmemlint.source.fragment import Site

_CHANGES_RESULTS = "the towers then get other rows than before"
_EMPTY = "an empty tower holds GPU memory for nothing, and its loss is NaN"


class Mismatch(NamedTuple):
    message: str
    related: Sequence[tuple[Place, str]] = ()
    values: Sequence[Value] = ()
    risk: str = ""  # of sharing the rows out anew
    is_certain: bool = True


class Supply(NamedTuple):
    """A number of rows that the sliced tensor has at some step."""

    rows: Value
    place: Site
    feed: Feed | None = None
    step: dict[Value, int] | None = None


def _supplies(towers: Towers, source: Value) -> Iterator[Supply]:
    made = placeholder_of(source) or made_by(source)
    if made and (rows := fixed_rows(source)):
        yield Supply(rows, made.site)
        return
    for feed in feeds(towers.trace, source):
        if feed.rows and feed.run.by_default:
            if not any(isinstance(part, Index) for part in ingredients(feed.rows)):
                yield Supply(feed.rows, feed.run.site, feed)
            elif step := last_pass(feed.run):
                yield Supply(feed.rows, feed.run.site, feed, step)


def slice_mismatch(towers: Towers, cut: Cut) -> Mismatch | None:
    """Only what two trials with different numbers agree on."""
    if not _feeds_model(towers, cut):
        return None
    supplies = list(_supplies(towers, cut.source))
    for supply in (*supplies, None):
        verdicts = [_try(Trial(towers, seed), cut, supply) for seed in (0, 1)]
        if all(verdicts):
            return verdicts[0]
    return (
        _out_of_sight(towers, cut)
        if not any(_is_comparable(Trial(towers, 0), cut, each) for each in supplies)
        else None
    )


def _feeds_model(towers: Towers, cut: Cut) -> bool:
    if any(is_kind(part, "variable") for part in ancestry(cut.source)):
        return False
    users = (
        call for call in towers.calls(towers.later) if call.time > cut.later.time and (call.api.tags or call.is_unseen)
    )
    return (
        is_kind(cut.source, "tensor")
        or isinstance(cut.source, Unbound)
        or any(cut.later.result in ingredients(*call.inputs) for call in users)
    )


def _is_comparable(trial: Trial, cut: Cut, supply: Supply) -> bool:
    """The rows and the slices are formulas of the same unknowns, apart from the number of towers."""
    trial.rows = trial.number(supply.rows, supply.step)
    in_supply, trial.guessed = trial.guessed, set()
    if trial.rows is None or trial.ranges(cut) is None or in_supply != trial.guessed:
        return False
    # With more GPUs than the default, someone may also raise a flag that only the feed uses.
    in_slices = set(ingredients(*bounds(cut.later) or (), trial.towers.loop.count or cut.source))
    return not trial.count_is_chosen or all(
        part in in_slices for part in ingredients(supply.rows) if isinstance(part, Flag)
    )


def _try(trial: Trial, cut: Cut, supply: Supply | None) -> Mismatch | None:
    if supply and not _is_comparable(trial, cut, supply):
        return None
    ranges, rows = trial.ranges(cut), trial.rows
    if not ranges or not all(ranges) and rows is None:
        return None
    towers, exact = trial.towers, not trial.guessed
    where = f"with {trial.count} GPUs, " if trial.count_is_chosen else ""
    values = (*(bounds(cut.later) or ()), *filter(None, [None if where else towers.loop.count, supply and supply.rows]))
    related = (
        [(supply.place, f"{counted(rows or 0, 'row')} come in here" if exact else "the batch comes in here")]
        if supply
        else []
    )
    if any(one.stop > two.start >= one.start for one, two in pairwise(ranges)) and (
        exact or ranges[1].start < trial.count
    ):
        shown = f" (rows {_spelled(ranges[0])}, then {_spelled(ranges[1])})" if exact else ""
        message = f"{where}the towers' slices overlap{shown}: each GPU's memory holds rows that another has, and the rest are dropped"
        return Mismatch(message, related, values, _CHANGES_RESULTS)
    if supply is None or rows is None or ranges[0].start:
        return None
    taken = [len(range(each.start, min(each.stop, rows))) for each in ranges]
    behind = towers.towers_behind(fetches(supply.feed.run)) if supply.feed else set(towers.loop.passes)
    needs_all = not supply.feed or trains(supply.feed.run) or bool(behind - {towers.first})
    if 0 in taken and needs_all and rows:
        when = (
            "at the last step "
            if supply.step and trial.number(supply.rows, dict.fromkeys(supply.step, 0)) != rows
            else ""
        )
        sizes = (
            f"{counted(rows, 'row')} are fed, but {trial.count} towers take {len(ranges[0])} each"
            if exact
            else "fewer rows are fed than the towers take"
        )
        empty = f"{taken.count(0)} {'is' if taken.count(0) == 1 else 'are'}" if exact or not where else "some are"
        return Mismatch(f"{where}{when}{sizes}, so {empty} empty: {_EMPTY}", related, values)
    if sum(taken) < rows and (needs_all or behind):
        sizes = f"{rows - sum(taken):,} of the {rows:,} rows that are fed" if exact else "some of the rows that are fed"
        return Mismatch(
            f"{where}{sizes} reach no tower: they are copied to GPU memory and dropped",
            related,
            values,
            _CHANGES_RESULTS,
        )
    return None


def _spelled(rows: range) -> str:
    return f"{rows.start} to {rows.stop - 1}"


def _out_of_sight(towers: Towers, cut: Cut) -> Mismatch | None:
    trace, trial, count = towers.trace, Trial(towers, 1), towers.loop.count
    placeholder, ranges = placeholder_of(cut.source), trial.ranges(cut)
    if not (
        ranges
        and count
        and trace.closed
        and (isinstance(cut.source, Unbound) or (placeholder and not fixed_rows(cut.source)))
    ):
        return None
    ends = bounds(cut.first) or ()
    if any(part is count or is_kind(part, "tensor") or depends_on(part, cut.source) for part in ingredients(*ends)):
        return None  # the size of a slice is worked out from the whole
    if len({len(each) for each in ranges}) > 1 or any(one.stop != two.start for one, two in pairwise(ranges)):
        return None
    fed = [feed.value for feed in feeds(trace, cut.source)]
    if trial.count_is_chosen and pass_count(towers.loop) == 1 or count in ancestry(*fed):
        return None
    arguments = (
        value
        for call in trace.all_calls
        if not call.pass_of(towers.loop)
        for value in (*call.args, *call.keywords.values())
    )
    named = (binding.value for scope in cut.later.context.scope.chain() for binding in scope.history)
    flags = (value for owner in named if isinstance(owner, Opaque) for value in owner.attrs.values())
    formed = (
        *trace.products,
        *arguments,
        *flags,
        *(binding.value for scope in cut.later.context.scope.chain() for binding in scope.history),
    )
    numbers = (value for value in dict.fromkeys(formed) if isinstance(value, Const | Expr | Flag | Choice))
    if any(trial.number(value) == ranges[-1].stop and towers.loop.index not in ingredients(value) for value in numbers):
        return None
    name = re.escape((towers.count_name(cut.later) or "").rpartition(".")[2])
    if trace.may_hide(rf"{name}\)? *\*|\* *[\w.(]*{name}") or (
        trace.escaped(cut.source) and count in ancestry(*trace.escapes)
    ):
        return None
    size = str(len(ranges[0])) if not trial.guessed else "a fixed number of"
    return Mismatch(
        f"each tower takes {size} rows, but nothing makes a batch that many times the number of GPUs: {_EMPTY}",
        [(placeholder.site, "takes any number of rows")] if placeholder else [],
        ends,
        "the code that feeds the batch can't be seen",
        is_certain=False,
    )


def split_mismatches(towers: Towers) -> Iterator[tuple[Call, Mismatch]]:
    count = pass_count(towers.loop)
    for call in towers.calls(towers.later):
        split = made_by(call.receiver) if call.name == "tensors.__getitem__" else None
        parts = split.argument("num_or_size_splits") if split and split.name == "tf.split" else None
        if (
            not (split and parts and split.args)
            or literal(split.argument("axis"))
            or isinstance(literal(split.args[0]), int)
        ):
            continue
        number = assumed(parts)
        if not isinstance(number, int) or assumed(call.args[0], {towers.loop.index: 1}) != (towers.later.number or 1):
            continue
        takers = [each for each in towers.trace.calls("tensors.__getitem__") if each.receiver is split.result]
        if (
            count
            and count > 1
            and number != count
            and all(each.pass_of(towers.loop) and each.site == call.site for each in takers)
        ):
            effect = "the others reach no GPU" if number > count else "the last GPUs have none, which raises"
            message = f"the batch is split into {counted(number, 'part')} for {count} towers, so {effect}"
            yield (
                split,
                Mismatch(
                    message, [(call.site, "each tower takes one part")], (parts, *filter(None, [towers.loop.count]))
                ),
            )
        for supply in _supplies(towers, split.args[0]) if number > 1 else ():
            rows = assumed(supply.rows, supply.step)
            if (
                isinstance(rows, int)
                and rows % number
                and (not supply.feed or towers.towers_behind(fetches(supply.feed.run)))
            ):
                message = f"{counted(rows, 'row')} can't be split evenly among {number} GPUs, so this raises"
                yield split, Mismatch(message, [(supply.place, "the batch comes in here")], (parts, supply.rows))


def same_batch(towers: Towers) -> tuple[Site, Mismatch] | None:
    """Towers that share their weights and all their inputs."""
    trace, calls = towers.trace, towers.calls(towers.later)
    if towers.is_chain or any(
        "draws" in call.api.tags or call.name.startswith(("tf.placeholder", "tf.random")) for call in calls
    ):
        return None
    twins = {call.site: call for call in towers.calls(towers.first)}
    weighted = [call for call in calls if uses_weights(call)]
    if any(call.site not in twins or makes_new_weights(trace, call, twins[call.site]) for call in weighted):
        return None
    first, later = _inputs(towers, towers.first), _inputs(towers, towers.later)
    # Unseen code may draw a batch itself, unless it is handed one.
    if not later.keys() <= first.keys() or any(
        call.is_unseen and not any(map(_batch_source, ancestry(*call.inputs))) for call in calls
    ):
        return None
    batches = [
        (call, source)
        for value, call in later.values()
        if not is_parameter(value)
        for part in ancestry(value, stop=is_parameter)
        if (source := _batch_source(part))
    ]
    updates = (call for call in trace.tagged("updates", "gradients") if call.time > towers.later.start)
    if not batches or not any(towers.later in towers.towers_behind(*call.inputs) for call in updates):
        return None
    if any(_takes_index(towers, call) for call in weighted):
        return None
    call, source = batches[0]
    count = pass_count(towers.loop)
    message = f"{f'all {count}' if count and count > 1 else 'all'} towers get the same batch, so each GPU holds the activations of all of it and repeats the others' work"
    return towers.own_step(call).site, Mismatch(message, [(source.site, "one batch for all")])


def _takes_index(towers: Towers, call: Call) -> bool:
    """Its weights are named after the tower, so they are its own."""
    scopes = (scope.event.argument("name_or_scope") for scope in call.inside("variable_scope") if scope.event)
    names = (call.argument("name"), call.keywords.get("scope"), *scopes)
    return any(part in (towers.loop.index, towers.later.item) for part in ingredients(*filter(None, names)))


def _batch_source(value: Value) -> Call | None:
    made = made_by(value)
    if made and made.name == "tf.placeholder":
        shape = made.argument("shape")
        return made if isinstance(shape, Seq) and len(shape.items.values) > 1 else None
    return made if made and "draws" in made.api.tags else None


def _inputs(towers: Towers, tower: Pass) -> dict[int, tuple[Value, Call]]:
    """The tensors and numbers that a tower's ops take from outside it."""
    found: dict[int, tuple[Value, Call]] = {}
    for call in towers.calls(tower):
        if "op" not in call.api.tags and not call.is_unseen and not call.name.endswith("__getitem__"):
            continue
        given = (value for name, value in call.keywords.items() if name not in ("reuse", "name", "scope"))
        for value in ancestry(*call.args, *given, *filter(None, [call.receiver]), stop=_is_leaf):
            is_plain = is_textual(value) or isinstance(literal(value), bool)
            if _is_leaf(value) and not is_plain and towers.tower_of(value) is None:
                found.setdefault(value.key, (value, call))
    return found


def _is_leaf(value: Value) -> bool:
    return isinstance(value, Const | Opaque) or is_textual(value)


def takes_own_rows(towers: Towers) -> bool:
    """Each tower gets other data, as against other columns or weights for the same data."""
    for call in towers.calls(towers.later):
        split = made_by(call.receiver) if call.name == "tensors.__getitem__" else None
        by_rows = split and split.name == "tf.split" and not literal(split.argument("axis"))
        if by_rows or "draws" in call.api.tags or call.name == "tf.placeholder":
            return True
    return bool(cuts(towers))
