"""The fix that hides all GPUs but the one that a program uses, and renumbers that one."""

from collections.abc import Sequence

import libcst as cst

from tfmemlint.analysis.configs import SOFT_PLACEMENT, VISIBLE, Opening, applied, openings
from tfmemlint.analysis.devices import Placement, renumbered
from tfmemlint.analysis.events import Call, Event
from tfmemlint.analysis.flow import ingredients, made_by
from tfmemlint.analysis.gpus import MASK, creates_devices, wakers
from tfmemlint.analysis.modes import is_python2, release, runs_eagerly
from tfmemlint.analysis.naming import fresh_name, module_alias, name_for, tensorflow_alias
from tfmemlint.analysis.symbols import assumed, literal
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Const, Flag, Value
from tfmemlint.findings import Edit, Fix
from tfmemlint.fix import edits
from tfmemlint.source.launch import Word

_TITLE = "Hide the other GPUs"


def isolate(trace: Trace, group: Sequence[Placement]) -> Fix | None:
    """`group` is every placement on that GPU."""
    index = group[0].index
    if not index or not all(each.certain and each.index for each in group) or trace.calls("tf.train.Server"):
        return None
    if any(each.index and each.index.key != index.key for each in group) or trace.may_hide(r"(?i)gpu:"):
        return None
    given = (part for each in group for part in ingredients(each.name))
    if any(isinstance(part, Const) and isinstance(part.origin, Word) for part in given):
        return None  # another launch may give another device
    if isinstance(index, Const) and index.value != 0:
        sources = (part for part in ingredients(group[0].name) if isinstance(part, Const) and part.value == index.value)
        index = next(sources, index)
    renumbering = [renumbered(trace, each) for each in group if literal(each.index) != 0]
    if not all(renumbering):
        return None
    hiding, risk = _hide(trace, group[0], index)
    changes = tuple(dict.fromkeys((*hiding, *filter(None, renumbering))))
    return Fix(_TITLE, "unsafe" if risk else "safe", changes, risk) if hiding else None


def _hide(trace: Trace, placement: Placement, index: Value) -> tuple[list[Edit], str]:
    waking = [call for call in wakers(trace) if not call.excludes(placement.call)]
    creating = [call for call in waking if creates_devices(trace, call)]
    sessions = [opening for opening in openings(trace) if opening.call in creating]
    unseen = "code that can't be seen may open the GPUs first" if trace.unbound or trace.may_hide(r"Session\(") else ""
    if isinstance(next(placement.call.path()).site.node, cst.FunctionDef) and not sessions:
        creating = []  # nothing calls the function, and its caller may have opened the GPUs
    if creating and not sessions and runs_eagerly(trace):
        # Many calls make the eager context on some release, after which the choice raises. So it goes before them all.
        earlier = (call for call in trace.during(0, creating[0].time) if _may_wake(call))
        if edit := _choose_device(trace, placement, index, next(earlier, creating[0])):
            return [edit], unseen
        if edit := _choose_device(
            trace, placement, index, min(creating[0], placement.call, key=lambda call: call.time)
        ):
            return [edit], "an earlier call may already have opened the GPUs, and the choice then raises"
    elif sessions and [opening.call for opening in sessions] == creating:
        listed = [_list_in_session(trace, placement, index, opening) for opening in sessions]
        if all(listed):
            risks = (risk for _, risk in filter(None, listed) if risk)
            return [edit for edit, _ in filter(None, listed)], next(risks, unseen)
    mask = _set_mask(trace, placement, index, waking[0] if waking else placement.call)
    return mask, "it overrides a mask that a scheduler has set"


def _may_wake(call: Call) -> bool:
    harmless = call.name.startswith(("tf.config.", "tf.get_logger", "tf.logging.", "tf.random.set_seed"))
    return not harmless and (call.name.startswith(("tf.", "keras.", "tensorflow_")) or call.is_unseen)


def _number(trace: Trace, index: Value, event: Event) -> str | None:
    """An expression for the index as an int."""
    name = name_for(trace, index, event) if not isinstance(index, Const) or index.origin else None
    if name:
        return name if isinstance(assumed(index), int) else f"int({name})"
    return str(int(index.value)) if isinstance(index, Const) else None


def _as_text(number: str, event: Event) -> str:
    if number.isdigit():
        return edits.quoted(number, event.site.document)
    return f"str({number.removeprefix('int(').removesuffix(')')})"


def _place_before(trace: Trace, placement: Placement, index: Value, first: Event) -> list[tuple[Event, str]]:
    """The statements on the way to `first` that run once, only with the placement, and know the index."""
    found = []
    for event in first.path():
        number = _number(trace, index, event)
        if (
            number
            and not event.context.passes
            and placement.call.accompanies(event)
            and edits.has_own_lines(event.site)
        ):
            found.append((event, number))
    return found


def _choose_device(trace: Trace, placement: Placement, index: Value, first: Event) -> Edit | None:
    for event, number in _place_before(trace, placement, index, first):
        if (tf := tensorflow_alias(event)) and event.accompanies(placement.call):
            document, gpus = event.site.document, fresh_name(trace, event, "gpus")
            config = f"{tf}.config" if release(trace) >= (2, 1) else f"{tf}.config.experimental"
            kind = edits.quoted("GPU", document)
            test = (
                gpus
                if number == "0"
                else f"len({gpus}) > {number}"
                if number.isdigit()
                else f"0 <= {number} < len({gpus})"
            )
            choice = edits.indented(document, [f"{config}.set_visible_devices({gpus}[{number}], {kind})"])
            return edits.insert_before(
                event.site, f"{gpus} = {config}.list_physical_devices({kind})", f"if {test}:", *choice
            )
    return None


def _list_in_session(trace: Trace, placement: Placement, index: Value, opening: Opening) -> tuple[Edit, str] | None:
    call = opening.call
    number, tf = _number(trace, index, call), tensorflow_alias(call)
    if opening.taker is not call or "probe" in call.api.tags or not number or not placement.call.accompanies(call):
        return None
    document, listed, risk = call.site.document, _as_text(number, call), ""
    is_soft = any(literal(option.value) is not False for option in applied(trace, opening, SOFT_PLACEMENT))
    exists = literal(index) is not None and int(literal(index)) < (trace.settings.gpus or 1)
    enough = ""
    if is_soft and not exists:
        if tf and release(trace) >= (1, 14) and (trace.settings.release or not is_python2(trace)):
            count = f"len({tf}.config.experimental.list_physical_devices({edits.quoted('GPU', document)}))"
            enough = f"0 <= {number} < {count}" if isinstance(index, Flag) else f"{count} > {number}"
        else:
            risk = "with too few GPUs the session then fails, where soft placement let it run"
    config = opening.configs[0] if len(opening.configs) == 1 and opening.given is opening.configs[0] else None
    if config and (name := name_for(trace, config, call)) and edits.has_own_lines(call.site):
        lines = [f"{name}.gpu_options.{VISIBLE} = {listed}"]
        return edits.insert_before(
            call.site, *([f"if {enough}:", *edits.indented(document, lines)] if enough else lines)
        ), risk
    listed = f"{VISIBLE}={listed} if {enough} else {edits.quoted('', document)}" if enough else f"{VISIBLE}={listed}"
    edit = _add_to_call(trace, opening, listed)
    return (edit, risk) if edit else None


def _add_to_call(trace: Trace, opening: Opening, listed: str) -> Edit | None:
    """For a session with no config, or with one that is made inside its call."""
    call, made = opening.call, made_by(opening.given)
    if made and made.site.within(call.site) and made.name == "tf.ConfigProto":
        if "gpu_options" in made.keywords:
            inner = made_by(made.keywords["gpu_options"])
            return edits.add_argument(inner.site, listed) if inner and inner.site.within(made.site) else None
        prefix = _prefix(made, "ConfigProto")
        return edits.add_argument(made.site, f"gpu_options={prefix}GPUOptions({listed})") if prefix else None
    prefix = _prefix(call, "InteractiveSession") or _prefix(call, "Session")
    if opening.given or call.argument("config") or not prefix or trace.calls("tf.config.set_memory_growth"):
        return None
    growth = ", allow_growth=True" if call.name == "tf.InteractiveSession" else ""  # its default without a config
    return edits.add_argument(
        call.site, f"config={prefix}ConfigProto(gpu_options={prefix}GPUOptions({listed}{growth}))"
    )


def _prefix(event: Event, name: str) -> str:
    """The `tf.` or `tf.compat.v1.` before the name that is called."""
    node = event.site.node
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute) and node.func.attr.value == name:
        prefix = event.site.at(node.func.value).text
        return "" if prefix.endswith(("session", "train", "config_pb2")) else f"{prefix}."
    return ""


def _set_mask(trace: Trace, placement: Placement, index: Value, first: Event) -> list[Edit]:
    earliest = min(first, placement.call, key=lambda event: event.time)
    for event, number in _place_before(trace, placement, index, earliest):
        document, alias = event.site.document, module_alias(event, "os")
        line = f"{alias[0] if alias else 'os'}.environ[{edits.quoted(MASK, document)}] = {_as_text(number, event)}"
        outline = trace.project.outline(event.site.path)
        if isinstance(event.site.node, cst.FunctionDef):  # nothing calls it, so the mask goes above its definition
            if not number.isdigit():
                continue
            return list(filter(None, [edits.insert_at_top(outline, *([] if alias else ["import os", ""]), line, "")]))
        if alias or fresh_name(trace, event, "os") == "os":
            top = None if alias else edits.insert_at_top(outline, "import os")
            mask = edits.insert_before(event.site, line)
            if top and top.span == mask.span:
                return [Edit(top.span, top.text + mask.text)]
            return [mask] if alias else [top, mask] if top else []
    return []
