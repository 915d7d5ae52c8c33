"""The proofs that giving a session a ConfigProto changes how it takes GPU memory, and nothing else."""

from collections.abc import Iterator, Sequence
from typing import Final

from tfmemlint.fix.proofs.devices import has_no_fallback
from tfmemlint.fix.proofs.output import becomes_text, routes_the_log
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of, require
from tfmemlint.fix.proofs.runs import fully_walked, reads_attribute
from tfmemlint.model.definitions import Class, Function, Instance
from tfmemlint.model.events import Call, Event
from tfmemlint.model.flow import ingredients, is_kind
from tfmemlint.model.symbols import literal
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Dict, Obj, Opaque, Value, options
from tfmemlint.queries.configs import FRACTION, GPU_COUNT, GROWTH, SOFT_PLACEMENT, VISIBLE, ConfigOption, options_of
from tfmemlint.queries.devices import placements
from tfmemlint.queries.gpus import uses_variable
from tfmemlint.queries.releases import is_eager

RISKS = {
    FRACTION: "the model must then fit under the cap",
    VISIBLE: "the GPUs are then renumbered from 0",
    GPU_COUNT: "the session then has other devices",
}
_MESSAGES: Final = ("config", "gpu_options")
_SETS_DEFAULTS = (".set_", ".enable_", ".disable_")


def only_growth(held: Sequence[ConfigOption]) -> Proof:
    """Prove that growth is all that these options change, once they apply."""
    return all_of(*(Proof(RISKS[option.name]) for option in held if option.name in RISKS and option.affects_memory))


def holds_only_growth(trace: Trace, config: Obj) -> Proof:
    """Prove that the ConfigProto or GPUOptions differ from empty ones only by growth and soft placement.

    So must all others that the same line makes, since an edit holds for each run of its own line.
    """
    made = config.event
    twins = [call.result for call in trace.calls(made.name) if call.site == made.site] if made else [config]
    return all_of(*(_holds_only_growth(trace, each) for each in twins if isinstance(each, Obj)))


def _holds_only_growth(trace: Trace, config: Obj) -> Proof:
    held = options_of(trace, config)
    owners = {config, *(option.owner for option in held)}
    others = (
        Proof(f"what {line_of(event.site)} sets then applies too")
        for event, name, value in _settings(trace, owners)
        if name not in (GROWTH, SOFT_PLACEMENT) and literal(value) not in (False, "")
        if not (name == "gpu_options" and _is_followed(value))
    )
    return all_of(only_growth(held), *others, require(not trace.escaped(config), "unseen code may change the config"))


def _is_followed(gpu_options: Value | None) -> bool:
    if isinstance(gpu_options, Dict):
        return set(gpu_options.cells) <= {GROWTH}
    return bool(gpu_options) and all(is_kind(each, "gpu_options") for each in options(gpu_options or Value()))


def _settings(trace: Trace, owners: set[Obj]) -> Iterator[tuple[Event, object, Value | None]]:
    """Yields all that is done to these messages: each field with its value, and each call of a method with neither."""
    for call in trace.all_calls:
        if call.result in owners and call.api.returns:
            yield from ((call, name, value) for name, value in call.keywords.items())
        if _is_part_of(call.receiver, owners) or (call.result in owners and call.api.returns and call.spread):
            yield call, "", None
    yield from ((store, store.key, store.value) for store in trace.stores if _is_part_of(store.target, owners))


def _is_part_of(value: Value | None, owners: set[Obj]) -> bool:
    while isinstance(value, Opaque) and value not in owners:
        value = value.parent
    return value in owners


def only_sessions_read(trace: Trace, option: str) -> Proof:
    """Prove that the program can't tell that the option has changed: it never shows, stores or reads a config."""
    libraries = (call for call in trace.all_calls if not isinstance(call.callee, Function | Class))
    takers = (call for call in libraries if any(is_kind(each, *_MESSAGES) for each in call.inputs))
    is_read = (
        any(becomes_text(each.site) and _holds_a_config(each.value) for each in trace.evaluations)
        or reads_attribute(trace, option)
        or _shows_run_config(trace)
        or any(not call.api.config and call.api.returns != "config" for call in takers)
    )
    return require(not is_read, f"the program reads `{option}`, or the config that holds it")


def _holds_a_config(value: Value) -> bool:
    """Return whether the value is a config, or an object or container whose text may show one."""
    held: set[Value] = set()
    pending = [value]
    while pending:
        for part in set(ingredients(pending.pop())) - held:
            held.add(part)
            pending += part.attrs.values() if isinstance(part, Instance) else ()
    return any(is_kind(part, *_MESSAGES) for part in held)


def places_softly(trace: Trace, config: Value | None) -> bool:
    """Returns whether the config surely turns soft placement on."""
    held = options_of(trace, config) if isinstance(config, Obj) else []
    soft = [option for option in held if option.name == SOFT_PLACEMENT]
    return bool(soft) and all(literal(each.value) is True and each.event.accompanies(held[0].event) for each in soft)


def keeps_defaults(trace: Trace, reader: Call, is_soft: bool) -> Proof:
    """Prove that a session or Estimator without a config loses nothing by getting one, with soft placement or not.

    Without one, a session takes its options from `tf.config`, and places softly if it is made in eager mode.
    """
    setters = (call for call in trace.all_calls if call.name.startswith(("tf.config.", "tf.debugging.set_")))
    if setter := next((call for call in setters if any(word in call.name for word in _SETS_DEFAULTS)), None):
        return Proof(f"the config replaces what {line_of(setter.site)} sets")
    is_estimator = is_kind(reader.result, "estimator", "run_config")
    was_soft = is_estimator or (is_eager(trace, reader) and "session" in reader.api.tags)
    return all_of(
        require(is_soft or not was_soft, "the config turns off the soft placement that applied until now"),
        has_no_fallback(trace, *placements(trace)) if is_soft and not was_soft and placements(trace) else HOLDS,
        require(
            not (is_estimator and uses_variable(trace, "TF_CONFIG")),
            "the config replaces the Estimator's device filters",
        ),
        require(not _shows_run_config(trace), "the program reads or logs the Estimator's config"),
        fully_walked(trace, "set_soft_device_placement", "set_visible_devices", "set_memory_growth", "set_jit"),
    )


def _shows_run_config(trace: Trace) -> bool:
    """Return whether the program reads an Estimator's config, or keeps the log in which the Estimator prints it."""
    held = (each.value for each in trace.evaluations if isinstance(each.value, Opaque))
    return bool(trace.making("estimator") and routes_the_log(trace)) or any(
        (each.member == "config" and is_kind(each.parent, "estimator"))
        or (each.member == "session_config" and is_kind(each.parent, "run_config"))
        for each in held
    )
