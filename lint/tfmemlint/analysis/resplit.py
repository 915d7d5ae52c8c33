"""The fix that shares out whatever number of rows is fed among the towers."""

from collections.abc import Sequence

import libcst as cst

from tfmemlint.analysis.batches import Cut, Feed, Trial, bounds, feeds, fetches, placeholder_of, trains
from tfmemlint.analysis.events import Event
from tfmemlint.analysis.flow import ingredients, is_kind
from tfmemlint.analysis.naming import fresh_name, tensorflow_alias
from tfmemlint.analysis.symbols import assumed
from tfmemlint.analysis.towers import Towers
from tfmemlint.analysis.values import Const, Flag, Seq, Unbound, Unknown
from tfmemlint.findings import Edit, Fix
from tfmemlint.fix import edits
from tfmemlint.source.fragment import Site


def resplit(towers: Towers, cuts: Sequence[Cut], risk: str) -> Fix | None:
    trace, cut = towers.trace, cuts[0]
    step, loop = cut.later, towers.loop.site
    index, count = towers.index_name(step), towers.count_name(step)
    tf = tensorflow_alias(step) or ("tf" if trace.unbound else None)
    slices = [_slice_site(each) for each in cuts]
    if not (index and count and tf and all(slices)) or _hard_codes_size(towers, cuts):
        return None
    if any(each.later.context.scope is not step.context.scope or not _is_tensor(each) for each in cuts):
        return None
    partial = _evaluations(towers, cuts)
    if partial is None:
        return None
    source, rows = step.site.at(_subscript(cut).value), fresh_name(trace, step, "rows")
    lines = [f"{rows} = {tf}.shape({source.text})[0]"]
    in_loop_scope = towers.own_step(step) is step and isinstance(loop.node, cst.For)
    is_ready = in_loop_scope and not _rebinds(loop, source)
    changes: list[Edit] = []
    if partial:
        placeholder, shares = placeholder_of(cut.source), fresh_name(trace, step, "shares")
        prefix = placeholder.site.text.partition("placeholder(")[0] if placeholder else ""
        fed = [_feed_one_share(feed, step, shares) for feed in partial]
        if not is_ready or not prefix or not all(fed):
            return None
        lines += [
            "# Feeding 1 gives the first tower the whole batch, for evaluation.",
            f"{shares} = {prefix}placeholder_with_default({count}, [])",
        ]
        count, risk = shares, "the evaluation then takes each whole batch through the first GPU"
        changes += dict.fromkeys(filter(None, fed))
    if not is_ready and (len({each.later.site for each in cuts}) < len(cuts) or not edits.has_own_lines(step.site)):
        return None
    if not is_ready and any(each.later.context.arms != step.context.arms for each in cuts):
        return None
    share = f"{rows} * {index} // {count}:{rows} * ({index} + 1) // {count}"
    changes += [edits.replace(site, share.replace(":", _colon(site))) for site in filter(None, slices)]
    changes.append(edits.insert_before(loop if is_ready else step.site, *lines))
    return Fix("Share out the rows that are fed", "unsafe" if risk else "safe", tuple(changes), risk)


def _is_tensor(cut: Cut) -> bool:
    return is_kind(cut.source, "tensor") or isinstance(cut.source, Unbound)


def _subscript(cut: Cut) -> cst.Subscript:
    return cst.ensure_type(cut.later.site.node, cst.Subscript)


def _slice_site(cut: Cut) -> Site | None:
    node = cut.later.site.node
    part = node.slice[0].slice if isinstance(node, cst.Subscript) else None
    return cut.later.site.at(part) if isinstance(part, cst.Slice) and "#" not in cut.later.site.text else None


def _colon(site: Site) -> str:
    """Spaced as the author had it."""
    before, _, after = site.text.partition(":")
    return f"{' ' * before.endswith(' ')}:{' ' * after.startswith(' ')}"


def _rebinds(loop: Site, source: Site) -> bool:
    """The loop may bind a name that the sliced expression reads."""
    assert isinstance(loop.node, cst.For)
    targets = [loop.node.target, *(each.target for each in loop.find(cst.AssignTarget))]
    bound = {
        name.value
        for target in targets
        if not isinstance(target, cst.Attribute)
        for name in loop.at(target).find(cst.Name)
    }
    return bool(source.find(cst.Call)) or any(name.value in bound for name in source.find(cst.Name))


def _hard_codes_size(towers: Towers, cuts: Sequence[Cut]) -> bool:
    """The tower uses the size of its slice for something else, as in a `reshape` or a `zero_state`."""
    ends = bounds(cuts[0].first)
    ranges = Trial(towers, 0).ranges(cuts[0])
    if not ends or not ranges:
        return True
    parts = [
        part
        for part in ingredients(ends[1])
        if isinstance(part, Unknown | Flag) or getattr(part, "origin", None) or getattr(part, "inputs", ())
    ]
    sizes = {part for part in parts if not isinstance(part, Const) or part.value == len(ranges[0])} - {
        towers.loop.count
    }
    slicing = {call for cut in cuts for call in (cut.first, cut.later)}
    for call in towers.trace.during(towers.loop.start, len(towers.trace.events)):
        if call in slicing or not (
            call.pass_of(towers.loop)
            and (call.name or call.method or call.is_unseen)
            or ("op" in call.api.tags and towers.towers_behind(*call.inputs))
        ):
            continue
        if not sizes.isdisjoint(ingredients(*call.args, *call.keywords.values())):
            return True
        shape = (
            call.argument("shape")
            if call.name == "tf.reshape"
            else call.args[0]
            if call.method == "set_shape" and call.args
            else None
        )
        if isinstance(shape, Seq) and shape.items.values and assumed(shape.items.values[0]) == len(ranges[0]):
            return True
    return False


def _evaluations(towers: Towers, cuts: Sequence[Cut]) -> list[Feed] | None:
    """The runs that score a batch through the first tower alone. None if some run would lose rows beyond repair."""
    trial = Trial(towers, 0)
    ranges = trial.ranges(cuts[0]) or []
    found = list(feeds(towers.trace, cuts[0].source))
    training = {feed.value for feed in found if trains(feed.run)}
    partial = []
    for feed in found:
        behind = towers.towers_behind(fetches(feed.run))
        if trains(feed.run) or len(behind) != 1 or trial.number(feed.rows) == ranges[-1].stop:
            continue
        if behind == {towers.first}:
            partial.append(feed)
        elif feed.value not in training:
            return None
    return partial


def _feed_one_share(feed: Feed, step: Event, shares: str) -> Edit | None:
    site = feed.run.argument_site("feed_dict")
    if not site or not isinstance(site.node, cst.Dict) or step.context.scope not in feed.run.context.scope.chain():
        return None
    return edits.insert(site.document, edits.outer_end(site.at(site.node.elements[-1].value)), f", {shares}: 1")
