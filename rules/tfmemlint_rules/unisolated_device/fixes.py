"""The fix that hides all GPUs but the one that a program uses, and renumbers that one."""

from collections.abc import Sequence

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.changes import Change, combined
from tfmemlint.fix.device_edits import renumbered, written_at
from tfmemlint.fix.proofs import Proof, all_of, fully_walked, proved_fix, require, withhold_unless
from tfmemlint.fix.proofs.devices import devices_are_private, none_opens_gpus, other_arguments
from tfmemlint.model.flow import launcher_words
from tfmemlint.queries.configs import openings
from tfmemlint.queries.device_creation import is_local
from tfmemlint.queries.devices import GPU_NAME, Placement, listed_gpu, placed_on, serves_other_scripts
from tfmemlint.queries.gpu_init import creates_devices, driver_starters, may_reach
from tfmemlint.queries.releases import runs_eagerly
from tfmemlint.rule_api import Const, Edit, Fix, Site, Trace, Value, assumed, ingredients, literal, options
from tfmemlint_rules.unisolated_device.restrict_visible_gpus import Restriction, is_uncalled_function, names_gpu

_HEAVY_SHAPES = ("matmul", "dot", "einsum", "conv")


def isolate(trace: Trace, group: Sequence[Placement]) -> Fix | None:
    """Returns the fix for a program whose placements on a GPU are all in `group`."""
    is_remote = trace.making("server") or not all(map(is_local, trace.tagged("session")))
    if is_remote or trace.may_use("device") or any(map(_is_chosen_by_loop, group)):
        return None
    # A device string that has a name goes on choosing the GPU.
    origin = written_at(group[0].name)
    ways = (
        (_by_whole_string, _by_index) if origin and not origin.within(group[0].site) else (_by_index, _by_whole_string)
    )
    restricted = next(filter(None, (way(trace, group) for way in ways)), None)
    if not restricted:
        return None
    paths = {edit.span.path for edit in restricted.edits}
    is_shared = len(paths) > 1 and any(serves_other_scripts(trace, path) for path in paths)
    keeps_its_gpu = literal(group[0].index) == 0 or not (_has_second_network(trace) or _computes_elsewhere(trace))
    return proved_fix(
        "Hide the other GPUs",
        restricted.edits,
        withhold_unless(not is_shared, "other scripts would get one half of the fix, and run on another GPU"),
        withhold_unless(not _keeps_old_number(trace), "another line still names the GPU by its old number"),
        restricted.proof,
        devices_are_private(trace, group),
        require(keeps_its_gpu, "work outside the block is on GPU 0, and then shares this GPU"),
        require(not launcher_words(*(each.name for each in group)), "with other arguments it may use more GPUs"),
    )


def _is_chosen_by_loop(placement: Placement) -> bool:
    """Whether a loop's item gives the device, so that the code is written for any number of GPUs."""
    return any(each.item in ingredients(placement.name) for each in placement.call.context.passes)


def _has_second_network(trace: Trace) -> bool:
    """Return whether the program builds one network on the GPU that it names, and another where it names none."""
    layers = (call for call in trace.all_calls if "scoped-weights" in call.api.tags and call.api.returns != "variable")
    places = {bool(placed_on(trace, call) or call.inside("strategy")) for call in (*trace.making("model"), *layers)}
    return len(places) > 1


def _computes_elsewhere(trace: Trace) -> bool:
    """Return whether a product of matrices or a convolution names no device, and so runs on GPU 0."""
    ops = (call for call in trace.all_calls if "op" in call.api.tags and call.api.shape.startswith(_HEAVY_SHAPES))
    return any(not op.inside("device") and not op.inside("strategy") for op in ops)


def _keeps_old_number(trace: Trace) -> bool:
    """Whether a call that is no placement names a GPU by a number that the fix takes away."""
    asked = (value for call in trace.all_calls if call.name.startswith("tf.") for value in other_arguments(trace, call))
    named = (found[1] for name in asked if (found := GPU_NAME.search(str(assumed(name)))))
    listed = (assumed(listed_gpu(each.value)) for each in trace.evaluations)
    return any(int(number or 0) > 0 for number in (*named, *listed))


def _by_index(trace: Trace, group: Sequence[Placement]) -> Change | None:
    index = _common_index(group)
    if not index:
        return None
    is_spelled = all(_is_spelled_once(index, each) for each in group)
    renamed = [each for each in group if literal(each.index) != 0 or not is_spelled]
    restriction = Restriction(trace, group[0], index, may_spell=is_spelled)
    return combined([_hide(restriction), *(renumbered(trace, each) for each in renamed)])


def _is_spelled_once(index: Value, placement: Placement) -> bool:
    """Whether the GPU's number stands in the placement itself, or in an argument, and in no constant or flag."""
    sources = [written_at(part) for part in ingredients(placement.name) if isinstance(part, Const) and part.origin]
    in_place = (site and (site.within(placement.site) or _is_argument(site, placement)) for site in sources)
    return isinstance(index, Const) and all(in_place)


def _is_argument(site: Site, placement: Placement) -> bool:
    return site == written_at(placement.name) and bool(site.parent and isinstance(site.parent.node, cst.Arg))


def _common_index(group: Sequence[Placement]) -> Value | None:
    """Returns the index as the author wrote it, if that was apart from the string."""
    index, names = group[0].index, [each.name for each in group]
    if not index or not all(each.certain and each.index and each.index.key == index.key for each in group):
        return None
    if not isinstance(index, Const):
        return index
    written = [part for part in ingredients(*names) if isinstance(part, Const) and str(part.value) == str(index.value)]
    if words := launcher_words(*names):
        is_shared = len(words) == 1 and all(map(launcher_words, names))
        return next((part for part in written if part.origin in words), None) if is_shared else None
    return next((part for part in written if part.origin), index)


def _by_whole_string(trace: Trace, group: Sequence[Placement]) -> Change | None:
    """For a name that may be changed to the CPU's. The program then takes it apart as it runs."""
    name, sites = group[0].given, dict.fromkeys(each.site for each in group)
    sharing = (call for call in trace.making("device") if any(site.within(call.site) for site in sites))
    is_always_given = all(call.argument(call.api.params[0]) is name for call in (*sharing, *(e.call for e in group)))
    if not name or not is_always_given or not all(isinstance(assumed(each), str) for each in options(name)):
        return None
    if not all(isinstance(site.node, cst.Name | cst.Attribute | cst.Subscript) for site in sites):
        return None
    is_known = require(not trace.escaped(name), "code that can't be seen gets the device's old name")
    restricted = _hide(Restriction(trace, group[0], name, is_whole_string=True))
    return combined([restricted, Change(tuple(_first_if_gpu(site, group[0]) for site in sites), is_known)])


def _first_if_gpu(name: Site, placement: Placement) -> Edit:
    first = edits.quoted("/gpu:0", name.document)
    return edits.replace(name, f"{first} if {names_gpu(name.text, placement, name.document)} else {name.text}")


def _hide(restriction: Restriction) -> Change | None:
    """Returns the first way that works: through every session, through `tf.config`, or else by a mask."""
    trace, placing = restriction.trace, restriction.placement.call
    calls = [call for call in trace.all_calls if call.process is placing.process and not call.excludes(placing)]
    creating = [call for call in calls if creates_devices(trace, call)]
    sessions = [opening for opening in openings(trace) if opening.call in creating]
    restricted = None
    if sessions:
        # All that opens the GPUs in one process must list the same ones.
        others = set(calls) - {opening.call for opening in sessions}
        alone = all_of(
            none_opens_gpus(trace, (call for call in calls if call in others)),
            fully_walked(trace, "Session", "InteractiveSession", "MonitoredTrainingSession", "Estimator"),
        )
        restricted = combined([*map(restriction.by_session, sessions), Change((), alone)])
    # The caller of a function that nothing here calls may have opened the GPUs already.
    elif creating and runs_eagerly(trace) and not is_uncalled_function(next(placing.path())):
        earliest = next(call for call in calls if may_reach(trace, call, "devices"))
        found = filter(None, map(restriction.by_tf_config, (earliest, min(creating[0], placing, key=lambda e: e.time))))
        restricted = next((each for each in found if not each.proof.is_refuted), None)
    if restricted and not restricted.proof.is_refuted:
        return restricted
    starting = next((call for call in driver_starters(trace) if not call.excludes(placing)), placing)
    mask = restriction.by_mask(min(starting, placing, key=lambda call: call.time))
    return Change(mask, Proof("it overrides a mask that a scheduler has set")) if mask else None
