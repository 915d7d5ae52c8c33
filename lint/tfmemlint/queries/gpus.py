"""Which GPUs a program can see."""

import re
from typing import NamedTuple

from tfmemlint.libraries.environment import word_value
from tfmemlint.model.events import Call, Event, Store
from tfmemlint.model.flow import is_kind
from tfmemlint.model.symbols import assumed, assumed_int, literal, template
from tfmemlint.model.tensors import length_of
from tfmemlint.model.trace import Trace, per_trace
from tfmemlint.model.values import ABSENT, Obj, Seq, Slice, Unknown, Value
from tfmemlint.queries.configs import GPU_COUNT, VISIBLE, Opening, all_options, applied, openings
from tfmemlint.queries.gpu_init import driver_starters
from tfmemlint.queries.releases import runs_eagerly
from tfmemlint.source.fragment import Place
from tfmemlint.source.launch import MASK

_VIRTUAL = "virtual_devices"


class Mask(NamedTuple):
    value: Value
    place: Place
    store: Store | None  # None where the launcher sets it


class Visible(NamedTuple):
    gpus: int
    cause: str  # as in "only 2 are declared"
    place: Place | None
    value: Value | None = None
    mask: Mask | None = None
    is_granted: bool = False  # by a scheduler


@per_trace
def environ_stores(trace: Trace) -> list[Store]:
    return [store for store in trace.stores if is_kind(store.target, "environ")]


def environment_stores(trace: Trace, name: str) -> list[Store]:
    return [store for store in environ_stores(trace) if isinstance(store.key, Value) and literal(store.key) == name]


@per_trace
def masks(trace: Trace) -> list[Mask]:
    word = trace.launch.environment.get(MASK) if trace.launch else None
    inherited = [Mask(word_value(word), word.span, None)] if word else []
    stores = environment_stores(trace, MASK)
    return [*inherited, *(Mask(store.value, store.site, store) for store in stores)]


def mask_entries(text: str) -> list[str]:
    """CUDA cuts the list at the first entry that is not valid."""
    entries = []
    for entry in text.split(","):
        if not re.fullmatch(r"\s*(\d+|(GPU|MIG)-.+|\0)\s*", entry):
            break
        entries.append(entry.strip())
    return entries


def mask_length(value: Value) -> int | None:
    """With flags at their defaults. A number that is only known at run time is still one entry."""
    if isinstance(text := assumed(value), str | int):
        return len(mask_entries(str(text)))
    pattern = template(value)
    numbers = all(
        isinstance(hole, Unknown) and hole.event and hole.event.name.startswith("hvd.") for hole in pattern.holes
    )
    return len(mask_entries(pattern.text)) if numbers else None


def may_be_limited(trace: Trace, event: Event) -> bool:
    """Whether something, perhaps only on some path or out of our sight, hides GPUs in a run that has the event."""
    stores = [mask.store for mask in masks(trace)]
    if None in stores or (trace.launch and (trace.launch.allocation or trace.launch.in_container)):
        return True
    limits = (
        *filter(None, stores),
        *trace.calls("tf.config.set_visible_devices"),
        *(option.event for option in all_options(trace) if option.name in (VISIBLE, GPU_COUNT)),
        *mask_reads(trace),
        *unnamed_environment_stores(trace),
        *(opening.call for opening in openings(trace) if opening.unseen and trace.kind != "fragment"),
    )
    return (
        any(not limit.excludes(event) for limit in limits)
        or any(name.partition(".")[0] in CHOOSERS for name in trace.imported)
        or trace.may_use(MASK, "set_visible_devices", VISIBLE)
    )


@per_trace
def mask_reads(trace: Trace) -> list[Call]:
    """Returns the calls that look the mask up in the environment."""
    return environment_reads(trace, MASK)


def environment_reads(trace: Trace, name: str) -> list[Call]:
    reads = (call for call in trace.all_calls if call.name.startswith(("environ.", "os.getenv")) and call.args)
    return [call for call in reads if literal(call.args[0]) == name]


def unnamed_environment_stores(trace: Trace) -> list[Store]:
    """Returns the stores to environment variables whose names are not known."""
    stores = environ_stores(trace)
    return [store for store in stores if isinstance(store.key, Value) and literal(store.key) is None]


def runs_with_gpus(trace: Trace, event: Event, count: int) -> bool:
    """Whether no test of the number of listed devices keeps the event from a machine with that many GPUs."""
    listings = (each.result for each in trace.making("devices") if assumed(each.argument("device_type")) == "GPU")
    lists = [each for each in listings if isinstance(each, Obj)]
    if not lists:
        return True
    given: dict[Value, object] = {**dict.fromkeys(lists, (None,) * count), **{length_of(each): count for each in lists}}
    tests = [*((arm.condition, arm.taken) for arm in event.context.arms), *((test, True) for test in trace.assertions)]
    counting = ((test, taken) for test, taken in tests if assumed(test) is None)
    return all((value := assumed(test, given)) is None or bool(value) == taken for test, taken in counting)


@per_trace
def splits_gpus(trace: Trace) -> bool:
    """Whether the program may split a card into virtual devices, so that a device's number is not a card's."""
    members = (call.receiver.member for call in trace.all_calls if isinstance(call.receiver, Unknown))
    return (
        bool(trace.calls("tf.config.set_logical_device_configuration"))
        or _VIRTUAL in members
        or any(_VIRTUAL in call.keywords for call in trace.all_calls)
        or trace.may_use("set_logical_device_configuration", "set_virtual_device_configuration", _VIRTUAL)
    )


# These packages can set the mask, or a cap.
CHOOSERS = ("setGPU", "setgpu", "GPUtil", "py3nvml", "gpu_utils", "cvdutil", "dotenv", "tf2_vgpu")


def mask_in_force(trace: Trace, event: Event) -> Mask | Unknown | None:
    """The mask that the driver reads in the event's process; Unknown where paths differ."""
    starters = driver_starters(trace) if any(mask.store for mask in masks(trace)) else ()
    start = next((call for call in starters if not call.excludes(event) and _same_process(call, event)), None)
    found: Mask | Unknown | None = None
    for mask in masks(trace):
        store = mask.store
        if store is None:
            found = mask
        elif not store.excludes(event) and _same_process(store, event) and not (start and start.time < store.time):
            found = Unknown() if not store.accompanies(event) else None if store.value is ABSENT else mask
        elif start and store.precedes(event) and not start.accompanies(event) and _same_process(store, event):
            found = Unknown()
    return found


def _same_process(one: Event, event: Event) -> bool:
    return one.process is None or one.process is event.process


def machine_gpus(trace: Trace, event: Event) -> Visible | None:
    """How many GPUs the driver shows, by the mask, the scheduler or the settings."""
    mask = mask_in_force(trace, event)
    if isinstance(mask, Mask):
        count = mask_length(mask.value)
        return None if count is None else Visible(count, f"`{MASK}` leaves", mask.place, mask.value, mask)
    if mask is not None or trace.may_use(MASK):
        return None
    allocation = trace.launch.allocation if trace.launch else None
    if allocation and allocation.gpus:
        return Visible(allocation.gpus, "the job is granted", allocation.span, is_granted=True)
    return Visible(trace.settings.gpus, "the settings declare", None) if trace.settings.gpus else None


def visible_gpus(trace: Trace, event: Event) -> Visible | None:
    """How many GPU devices TensorFlow has at the event, where that is known."""
    if splits_gpus(trace):
        return None
    choices = [call for call in trace.calls("tf.config.set_visible_devices") if not call.excludes(event)]
    sessions = [opening for opening in openings(trace) if not opening.call.excludes(event)]
    lists = [option for opening in sessions[:1] for option in applied(trace, opening, VISIBLE)]
    if choices:
        count = chosen_count(choices[-1]) if choices[-1].accompanies(event) else None
        return None if count is None else Visible(count, "`set_visible_devices` leaves", choices[-1].site)
    if lists and assumed(lists[-1].value) != "":
        count = mask_length(lists[-1].value) if lists[-1].event.accompanies(event) else None
        return None if count is None else Visible(count, f"`{VISIBLE}` leaves", lists[-1].site, lists[-1].value)
    return _fewer(_counted_gpus(trace, sessions), machine_gpus(trace, event))


def _counted_gpus(trace: Trace, sessions: list[Opening]) -> Visible | None:
    """The `device_count` of a program's only session."""
    counts = applied(trace, sessions[0], GPU_COUNT) if len(sessions) == 1 and trace.closed else []
    if not counts or not counts[-1].event.accompanies(sessions[0].call) or runs_eagerly(trace):
        return None
    count = assumed_int(counts[-1].value)
    return Visible(count, f"`{GPU_COUNT}` leaves", counts[-1].site, counts[-1].value) if count else None


def _fewer(*limits: Visible | None) -> Visible | None:
    return min(filter(None, limits), key=lambda limit: limit.gpus, default=None)


def chosen_count(call: Call) -> int | None:
    """How many GPUs a call of `set_visible_devices` keeps."""
    devices = call.argument("devices")
    if literal(call.argument("device_type")) == "CPU":
        return None
    if isinstance(devices, Seq):
        return None if devices.items.open else len(devices.items.values)
    if not isinstance(devices, Unknown) or not is_kind(devices.parent, "devices") or isinstance(devices.member, str):
        return None
    if not isinstance(devices.member, Slice):
        return 1
    cut = assumed(devices.member)
    is_bounded = isinstance(cut, slice) and isinstance(cut.stop, int) and min(cut.start or 0, cut.stop) >= 0
    return len(range(cut.stop)[cut]) if is_bounded else None


def uses_variable(trace: Trace, variable: str) -> bool:
    """Return whether the program or its launcher sets or reads a variable of the environment."""
    is_given = trace.launch and variable in trace.launch.environment
    return bool(is_given or environment_stores(trace, variable) or environment_reads(trace, variable))
