"""The fix that hides all GPUs but the one that a program uses, and renumbers that one."""

from collections.abc import Sequence

from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import ingredients
from tfmemlint.analysis.modes import runs_eagerly
from tfmemlint.analysis.rewrites.hiding import Hider, Hiding, is_uncalled_function
from tfmemlint.analysis.startup.configs import Opening, openings
from tfmemlint.analysis.startup.devices import Placement, renumbered, serves_other_scripts
from tfmemlint.analysis.startup.gpus import creates_devices, wakers
from tfmemlint.analysis.symbols import literal
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Const, Value
from tfmemlint.findings import Fix
from tfmemlint.source.launch import Word


def isolate(trace: Trace, group: Sequence[Placement]) -> Fix | None:
    """`group` is every placement on that GPU."""
    index = _common_index(group)
    if not index or trace.calls("tf.train.Server") or trace.may_hide(r"(?i)gpu:"):
        return None
    renumbering = [renumbered(trace, each) for each in group if literal(each.index) != 0]
    hiding = _hide(Hider(trace, group[0], index)) if all(renumbering) else None
    if not hiding:
        return None
    changes = tuple(dict.fromkeys((*hiding.edits, *filter(None, renumbering))))
    risk = hiding.risk
    if any(serves_other_scripts(trace, change.span.path) for change in changes):
        if len({change.span.path for change in changes}) > 1:
            return None  # they would get one half of the fix, and so run on another GPU
        risk = risk or "other scripts import this file, and may use it with other GPUs"
    return Fix("Hide the other GPUs", "unsafe" if risk else "safe", changes, risk)


def _common_index(group: Sequence[Placement]) -> Value | None:
    """As the author wrote it, if that was apart from the string."""
    index, parts = group[0].index, list(ingredients(*(each.name for each in group)))
    if not index or not all(each.certain and each.index and each.index.key == index.key for each in group):
        return None
    if any(isinstance(part, Const) and isinstance(part.origin, Word) for part in parts):
        return None  # another launch may give another device
    if isinstance(index, Const) and index.value != 0:
        return next((part for part in parts if isinstance(part, Const) and part.value == index.value), index)
    return index


def _hide(hider: Hider) -> Hiding | None:
    trace, placing = hider.trace, hider.placement.call
    waking = [call for call in wakers(trace) if not call.excludes(placing)]
    creating = [call for call in waking if creates_devices(trace, call)]
    sessions = [opening for opening in openings(trace) if opening.call in creating]
    hiding = None
    if sessions and [opening.call for opening in sessions] == creating:
        hiding = _in_sessions(hider, sessions)
    # The caller of a function that nothing here calls may have opened the GPUs already.
    elif creating and not sessions and runs_eagerly(trace) and not is_uncalled_function(next(placing.path())):
        hiding = _in_eager_mode(hider, creating[0])
    if hiding and (trace.unbound or trace.may_hide(r"Session\(")):
        return Hiding(hiding.edits, hiding.risk or "code that can't be seen may open the GPUs first")
    if hiding:
        return hiding
    mask = hider.by_mask(min([*waking[:1], placing], key=lambda call: call.time))
    return Hiding(mask, "it overrides a mask that a scheduler has set") if mask else None


def _in_sessions(hider: Hider, sessions: Sequence[Opening]) -> Hiding | None:
    """All sessions of a process must list the same GPUs."""
    found = [hiding for opening in sessions if (hiding := hider.by_session(opening))]
    if len(found) < len(sessions):
        return None
    return Hiding(tuple(edit for hiding in found for edit in hiding.edits), max(hiding.risk for hiding in found))


def _in_eager_mode(hider: Hider, creating: Call) -> Hiding | None:
    """Many calls make the eager context on some release, after which the choice raises. So it goes before them all."""
    earliest = next(filter(_may_wake, hider.trace.during(0, creating.time)), creating)
    if edit := hider.by_tf_config(earliest):
        return Hiding((edit,))
    edit = hider.by_tf_config(min(creating, hider.placement.call, key=lambda call: call.time))
    return (
        Hiding((edit,), "an earlier call may already have opened the GPUs, and the choice then raises")
        if edit
        else None
    )


def _may_wake(call: Call) -> bool:
    harmless = call.name.startswith(("tf.config.", "tf.get_logger", "tf.logging.", "tf.random.set_seed"))
    return not harmless and (call.name.startswith(("tf.", "keras.", "tensorflow_")) or call.is_unseen)
