"""The proofs for fixes that hide GPUs, renumber them, or initialise them at another time."""

from collections.abc import Iterable, Sequence
from itertools import chain

from tfmemlint.fix.proofs.errors import error_is_fatal
from tfmemlint.fix.proofs.graphs import LOAD_GRAPHS, graph_is_unlisted, ops_in, saved_graph_is_unread
from tfmemlint.fix.proofs.listings import lists_environment, may_use_variables
from tfmemlint.fix.proofs.output import becomes_text
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of, require, withhold_unless
from tfmemlint.fix.proofs.runs import fully_walked, spells_attribute
from tfmemlint.libraries.table import is_known_library
from tfmemlint.model.children import COMMANDS
from tfmemlint.model.events import Call, Evaluation, Event, Store
from tfmemlint.model.flow import ingredients, is_kind, made_by
from tfmemlint.model.symbols import assumed, literal, template
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Dict, Opaque, Seq, Value
from tfmemlint.queries.devices import GPU_NAME, Placement, placements
from tfmemlint.queries.exceptions import can_be_skipped
from tfmemlint.queries.gpu_init import driver_starters, likely_creates_devices, may_reach
from tfmemlint.queries.gpus import mask_reads
from tfmemlint.queries.processes import reaches
from tfmemlint.queries.releases import is_eager
from tfmemlint.source.launch import MASK

# The parts of `tf.config` that do the same whichever GPUs are visible, and those that also need the same mask.
_BLIND = ("threading.", "optimizer.", "set_soft_", "run_functions_", "experimental_run_functions_", "enable_")
_BY_CARD = ("list_physical_devices", "set_memory_growth", "get_memory_growth", "get_device_details")
# A stored graph keeps its device strings.
_READS_DEVICES = ("list_devices", "gpu", "multi_gpu_model", "to_dlpack", "from_dlpack", *LOAD_GRAPHS)
_DEVICE_ATTRIBUTES = (
    *("device", "backing_device", "worker_devices", "parameter_devices"),
    *("node_def", "handle", "__dlpack_device__"),
)
_UNWALKED_READERS = ("list_logical_devices", "get_visible_devices", "list_local_devices", "get_memory_info", "device")
_LOG_PLACEMENT = "log_device_placement"
_OTHER_USERS = ("torch.", "jax.", "ctypes.")  # of the driver
_MAY_FORK = ("os.fork", "torch.multiprocessing.", "multiprocessing.Pool", "multiprocessing.Process", "joblib.Parallel")
_READ_AT_START = ("CUDA_", "NVIDIA_", "TF_", "XLA_FLAGS", "OMP_", "KERAS_")


def devices_are_private(trace: Trace, own: Sequence[Placement] = (), by_mask: bool = False) -> Proof:
    """Prove that only these placements depend on which GPUs are visible, and on their numbers.

    A mask also hides GPUs from other libraries and child processes, and from the list of physical devices.
    """
    placing, placed = {each.call for each in own}, {each.call for each in placements(trace) if each.type != "cpu"}
    calls = (call for call in trace.all_calls if call not in placing and not _excludes_all(call, placing))
    for call in calls:
        if call in placed or _reads_devices(trace, call, by_mask) or (by_mask and _uses_mask(trace, call)):
            return Proof(f"{line_of(call.site)} may depend on the GPUs that are visible, or on their numbers")
    if by_mask and (listing := next((e for e in trace.evaluations if may_use_variables(e, {MASK})), None)):
        return Proof(f"{line_of(listing.site)} may read the mask")
    return all_of(
        device_names_are_unread(trace, own),
        fully_walked(trace, *_UNWALKED_READERS, *([MASK, "list_physical_devices"] if by_mask else [])),
    )


def device_names_are_unread(trace: Trace, own: Sequence[Placement]) -> Proof:
    """Prove that these placements can name GPU 0: no device's name is read, shown or saved with the graph."""
    placed_by = set(ingredients(*(given for call in trace.making("device") for given in call.inputs)))
    names = (each for each in trace.evaluations if _is_device_name(each.value) and each.value not in placed_by)
    renumbered = {each.call.result for each in own if literal(each.index) != 0}
    texts = (each for each in trace.evaluations if renumbered and _shows_device(trace, each, renumbered))
    if shown := next(chain(names, texts), None):
        return Proof(f"{line_of(shown.site)} reads a device's name")
    if spells_attribute(trace, *_DEVICE_ATTRIBUTES):
        return Proof("a string reads a device's name")
    if not renumbered:
        return HOLDS
    return all_of(
        graph_is_unlisted(trace),
        require(not _logs_placement(trace), "the program has each op's device logged"),
        saved_graph_is_unread(trace),
    )


def _logs_placement(trace: Trace) -> bool:
    given = (
        *(call.keywords.get(_LOG_PLACEMENT) for call in trace.all_calls),
        *(store.value for store in trace.stores if store.key == _LOG_PLACEMENT),
        *(call.argument("enabled", 0) for call in trace.calls(f"tf.debugging.set_{_LOG_PLACEMENT}")),
    )
    return any(assumed(value) is not False for value in given if value)


def growth_is_unread(trace: Trace) -> Proof:
    """Prove that the program never asks whether growth is on."""
    return require(not trace.calls("tf.config.get_memory_growth"), "the program reads whether growth is on")


def _is_device_name(value: Value) -> bool:
    return isinstance(value, Opaque) and value.member in _DEVICE_ATTRIBUTES


def _shows_device(trace: Trace, each: Evaluation, devices: set[Value]) -> bool:
    if not isinstance(value := each.value, Opaque | Seq | Dict) or not becomes_text(each.site):
        return False
    owner = made_by(value.parent) if isinstance(value, Opaque) and value.member in ("op", "initializer") else None
    shown = [owner] if owner else ops_in(value)
    return any(not devices.isdisjoint(op.context.entered) and not is_eager(trace, op) for op in shown)


def _excludes_all(call: Call, others: set[Call]) -> bool:
    return bool(others) and all(map(call.excludes, others))


def _reads_devices(trace: Trace, call: Call, by_mask: bool) -> bool:
    if call.name.startswith("tf.config."):
        return not call.name.removeprefix("tf.config.").startswith(_BLIND if by_mask else (*_BLIND, *_BY_CARD))
    if "probe" in call.api.tags or call.api.returns == "strategy" or call.name.endswith(_dotted(_READS_DEVICES)):
        return True
    may_place = call.is_unseen or call.name.startswith(("tf.", "keras.", "slim.", "dataset."))
    return may_place and any(map(_names_gpu, ingredients(*other_arguments(trace, call))))


def other_arguments(trace: Trace, call: Call) -> list[Value]:
    """Return the call's arguments, without those that are part of a placement's name."""
    if call.api.returns in ("device", "device_spec", "strategy"):
        return []
    placed = {each.name for each in placements(trace)} if call.api.returns == "device_setter" else ()
    return [value for value in (*call.args, *call.keywords.values()) if value not in placed]


def _dotted(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names)


def _names_gpu(value: Value) -> bool:
    return bool(GPU_NAME.search(template(value).text))


def _uses_mask(trace: Trace, call: Call) -> bool:
    return call.is_unseen or call.name.startswith((*_OTHER_USERS, *COMMANDS)) or call in mask_reads(trace)


def gpus_are_closed(trace: Trace, event: Event, but: Sequence[Call] = ()) -> Proof:
    """Prove that no call has created the devices of the event's process before it, other than those in `but`."""
    earlier = (call for call in trace.during(0, event.time) if call.precedes(event) and reaches(call, event.process))
    return none_opens_gpus(trace, (call for call in earlier if call not in but and call not in event.context.stack))


def imports_open_no_gpu(trace: Trace) -> Proof:
    """Prove that each outside package is one whose import is known to leave the devices uncreated."""
    packages = sorted({name.partition(".")[0] for name in trace.imported if not is_known_library(name)})
    return all_of(*(Proof(f"importing `{name}` may open the GPUs, and the new call then raises") for name in packages))


def none_opens_gpus(trace: Trace, calls: Iterable[Call]) -> Proof:
    """Prove that none of the calls creates the devices. One that does so on the newest release refutes it."""
    opening = [call for call in calls if may_reach(trace, call, "devices")]
    return all_of(
        *(
            Proof(f"{line_of(call.site)} may open the GPUs without this choice", likely_creates_devices(trace, call))
            for call in opening
        ),
        require(not trace.unbound, "code that can't be seen may open the GPUs first"),
    )


def may_start_driver(trace: Trace, later: Sequence[Event]) -> Proof:
    """Prove that the driver can start before these events: none sets a variable that it reads, or starts a process."""
    started = min((call.time for call in driver_starters(trace)), default=len(trace.events))
    unseen = (each for each in later if isinstance(each, Call) and each.is_unseen and each.time < started)
    choosing = (
        Proof(f"{line_of(call.site)} may choose the GPUs") for call in unseen if may_reach(trace, call, "driver")
    )
    since = later[0].time if later else started
    whole = (each for each in trace.evaluations if since <= each.time <= started and lists_environment(each))
    changing = (Proof(f"{line_of(each.site)} may set the driver's variables") for each in whole)
    return all_of(*map(_may_follow_start, later), *choosing, *changing)


def mask_applies(trace: Trace, mask: Store, user: Event) -> Proof:
    """Prove that the mask is sure to be set before the user runs, and before any library starts the driver."""
    earlier = (call for call in trace.during(0, mask.time) if call.precedes(mask))
    starting = (call for call in earlier if may_reach(trace, call, "driver") or call.name.startswith(_OTHER_USERS))
    return all_of(
        *(Proof(f"{line_of(call.site)} may start the driver, which then ignores the mask") for call in starting),
        require(not can_be_skipped(mask, user), "an exception can skip the mask"),
    )


def _may_follow_start(event: Event) -> Proof:
    if isinstance(event, Call) and ("process" in event.api.tags or event.name.startswith(_MAY_FORK)):
        return Proof(f"{line_of(event.site)} then starts a process after the GPUs were initialised")
    if isinstance(event, Store) and is_kind(event.target, "environ") and isinstance(event.key, Value):
        name = literal(event.key)
        if name is None or (str(name).startswith(_READ_AT_START) and not name.startswith("TF_CPP_")):
            return Proof(f"{line_of(event.site)} then sets its variable too late", is_refuted="CUDA_" in str(name))
    return HOLDS


def gpus_suffice(trace: Trace, count: int | None) -> Proof:
    """Prove that no placement names a GPU beyond that many. One that does so refutes it."""
    indices = (str(literal(each.index)) for each in placements(trace))
    fits = count is None or all(int(index) < count for index in indices if index.isdigit())
    return withhold_unless(fits, "the program then names a GPU that it can't see")


def has_no_fallback(trace: Trace, *placed: Placement) -> Proof:
    """Prove that the program doesn't catch the error of a GPU that is missing, and go on in another way."""
    failing = [*(each.call for each in placed), *trace.tagged("runs")]
    return error_is_fatal(failing, "InvalidArgumentError", "OpError", "RuntimeError")
