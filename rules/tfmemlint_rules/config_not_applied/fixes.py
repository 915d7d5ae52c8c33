"""The fixes that bring a config's lost options to the session that does the work."""

from collections.abc import Sequence

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.changes import Change, change
from tfmemlint.fix.config_edits import as_config, give_argument, ready_at
from tfmemlint.fix.importing import together
from tfmemlint.fix.proofs import HOLDS, Proof, all_of, fully_walked, proved_fix, require, withhold_unless
from tfmemlint.fix.proofs.devices import may_start_driver
from tfmemlint.fix.proofs.releases import backend_is_fixed
from tfmemlint.fix.proofs.session_configs import holds_only_growth, keeps_defaults, only_sessions_read, places_softly
from tfmemlint.queries.bindings import bound_variables
from tfmemlint.queries.configs import (
    FRACTION,
    GPU_OPTIONS,
    GROWTH,
    SOFT_PLACEMENT,
    ConfigOption,
    Opening,
    options_of,
)
from tfmemlint.queries.device_creation import GPU_SETTERS
from tfmemlint.queries.gpu_init import device_creators, may_reach
from tfmemlint.queries.gpus import uses_variable
from tfmemlint.queries.naming import fresh_name, name_for, spelling, v1_name, visible_names
from tfmemlint.queries.releases import is_multi_backend_keras_2, release, runs_eagerly
from tfmemlint.rule_api import Call, Event, Fix, Obj, Trace, is_kind, is_none, made_by

_USE_CONTEXT = ("tf.config.", "tf.debugging.set_")
_MODE_SWITCHES = ("tf.enable_eager_execution", "tf.enable_v2_behavior", "tf.disable_eager_execution")


def pass_in(trace: Trace, owner: Obj, lost: Sequence[ConfigOption], opening: Opening) -> Fix | None:
    """Returns the fix that gives a session or Estimator the ConfigProto or GPUOptions that hold the lost options."""
    if len(opening.configs) == 1:
        return _add_to_other_config(trace, owner, lost, opening.configs[0])
    call = opening.taker or opening.reader
    ready = None if opening.given else ready_at(trace, owner, call)
    if not ready:
        return None
    is_soft, above, is_unnoticed = places_softly(trace, owner), list(ready.moves), HOLDS
    config = as_config(trace, call, ready.name) if owner.kind == "gpu_options" else ready.name
    if is_kind(opening.reader.result, "estimator") and config and not _sets_placement(trace, owner):
        if owner.kind == "gpu_options":
            is_soft, config = True, as_config(trace, call, f"{ready.name}, {SOFT_PLACEMENT}=True")
        elif edits.has_own_lines(call.site):
            line = f"{config}.{SOFT_PLACEMENT} = True  # as in an Estimator's own config"
            is_soft, above = True, [*together([*above[:1], edits.insert_before(call.site, line)]), *above[1:]]
            is_unnoticed = only_sessions_read(trace, SOFT_PLACEMENT)
    if config and opening.taker:
        given = change(give_argument(call, call.api.config, config))
    else:
        given = _give_run_config(trace, owner, call, config) if config and is_kind(call.result, "estimator") else None
    if not given:
        return None
    return proved_fix(
        "Pass the config in",
        [*above, *given.edits],
        given.proof,
        is_unnoticed,
        holds_only_growth(trace, owner),
        keeps_defaults(trace, opening.reader, is_soft),
        _has_no_context(trace, call) if call.name == "tf.enable_eager_execution" else HOLDS,
    )


def _has_no_context(trace: Trace, switch: Call) -> Proof:
    """Prove that nothing has made the eager context, which takes a config only as it is made."""
    earlier = [call for call in trace.during(0, switch.time) if call.precedes(switch)]
    others = (call for call in earlier if not is_kind(call.result, "config", "gpu_options"))
    risk = "an earlier call may have made the eager context, which then takes no config"
    return all_of(
        withhold_unless(not any(call.name.startswith(_USE_CONTEXT) for call in earlier), risk),
        require(not any(call.is_unseen or call.name.startswith(("tf.", "keras.")) for call in others), risk),
    )


def _sets_placement(trace: Trace, owner: Obj) -> bool:
    return any(option.name == SOFT_PLACEMENT for option in options_of(trace, owner))


def as_run_config(trace: Trace, estimator: Call, config: str) -> str | None:
    package = "contrib.learn" if estimator.name.startswith("tf.contrib.learn.") else "estimator"
    holder = v1_name(trace, estimator, f"{package}.RunConfig") if ".tpu." not in estimator.name else None
    return holder and f"{holder.replace('.compat.v1.contrib.', '.contrib.')}(session_config={config})"


def _give_run_config(trace: Trace, owner: Obj, estimator: Call, config: str) -> Change | None:
    """The RunConfig that was made for it, else a new one."""
    made = [call for call in trace.making("run_config") if call.argument(call.api.config) is owner]
    if not made:
        text = as_run_config(trace, estimator, config)
    elif is_none(made[-1].argument("model_dir")) or is_none(estimator.argument("model_dir")):  # two that differ raise
        text = name_for(trace, made[-1].result, estimator) if made[-1].dominates(estimator) else None
    else:
        text = None
    is_bare = all(len(call.inputs) == 1 and not call.spread for call in made)
    only_config = require(is_bare, "the RunConfig's other settings then apply too")
    return change(give_argument(estimator, "config", text), only_config) if text else None


def _add_to_other_config(trace: Trace, owner: Obj, lost: Sequence[ConfigOption], other: Obj) -> Fix | None:
    call = made_by(other)
    ready = ready_at(trace, owner, call) if call else None
    if not call or not ready or any(option.name not in GPU_OPTIONS for option in lost):
        return None
    edit = give_argument(call, "gpu_options", ready.name + ("" if owner.kind == "gpu_options" else ".gpu_options"))
    return proved_fix(
        "Pass the GPU options in",
        [*ready.moves, edit],
        holds_only_growth(trace, owner),
        only_sessions_read(trace, GROWTH),
    )


def open_session(trace: Trace, owner: Obj, lost: Sequence[ConfigOption], worker: Call) -> Fix | None:
    """Returns the fix for a program that opens no session itself: Keras does, or it runs eagerly."""
    last = max((each.event for each in options_of(trace, owner)), key=lambda event: event.time)
    after = next(iter(trace.events[last.time + 1 :]), None)
    if not after or not owner.event or not _can_open_after(owner.event, last, worker):
        return None
    holders = (name for name, value in visible_names(last, bound_by=after.time).items() if value is owner)
    assigned = bound_variables(last.site.statement)
    name = next((name for name in holders if name in assigned), None) or name_for(trace, owner, last)
    session = v1_name(trace, last, "Session")
    if not name or not session:
        return None
    softly = "" if runs_eagerly(trace) else f", {SOFT_PLACEMENT}=True"
    config = as_config(trace, last, name + softly) if owner.kind == "gpu_options" else name
    if runs_eagerly(trace):
        lines = [
            "# The first session fixes these options for the whole process.",
            f"{session}(config={config}).close()",
        ]
        # The eager context must then list the same GPUs as the session, and may no longer be set up.
        is_set_up = any(each.name not in (GROWTH, FRACTION) for each in lost) or trace.calls(*GPU_SETTERS)
        fits = withhold_unless(not is_set_up, "eager mode would open the GPUs in another way")
    else:
        lines = _hand_to_keras(trace, last, f"{session}(config={config})")
        if lines and owner.kind == "config" and not _sets_placement(trace, owner):
            lines.insert(-1, f"{config}.{SOFT_PLACEMENT} = True  # as in Keras' own session")
        is_soft = places_softly(trace, owner) or not _sets_placement(trace, owner)
        fits = all_of(
            backend_is_fixed(trace),
            require(is_soft, "the config turns off Keras' soft placement"),
            require(not uses_variable(trace, "OMP_NUM_THREADS"), "only Keras' own session heeds `OMP_NUM_THREADS`"),
            require(not _may_have_a_session(trace, last), "Keras may hold values in a session that this replaces"),
            HOLDS if _sets_placement(trace, owner) else only_sessions_read(trace, SOFT_PLACEMENT),
        )
    return proved_fix(
        "Open a session with the config",
        [edits.insert_after(last.site, *lines) if lines and config else None],
        holds_only_growth(trace, owner),
        fits,
        keeps_defaults(trace, worker, is_soft=True),
        withhold_unless(not any(map(last.precedes, trace.calls(*_MODE_SWITCHES))), "the mode must be chosen first"),
        withhold_unless(not any(call.precedes(last) for call in device_creators(trace)), "the GPUs are open by then"),
        may_start_driver(trace, trace.events[last.time :]),
        require(not trace.unbound, "code that can't be seen may open a session of its own"),
        fully_walked(trace, "Session", "set_session", "clear_session", "reset_default_graph"),
    )


def _may_have_a_session(trace: Trace, event: Event) -> bool:
    """Whether an earlier call into Keras, or unseen code that was given a model, may have opened Keras' session."""
    return any(
        may_reach(trace, call, "devices")
        for call in trace.during(0, event.time)
        if not call.is_unseen or any(is_kind(value, "model", "layer") for value in call.inputs)
    )


def _can_open_after(made: Call, last: Event, worker: Call) -> bool:
    """Whether the statement that completes the config runs once, before the worker and in its process."""
    statement = last.site.statement
    is_plain = isinstance(statement.node, cst.SimpleStatementLine) and not statement.find(cst.Return)
    is_once = not last.context.passes and last.context.scope is made.context.scope and last.dominates(worker)
    return is_plain and edits.has_own_lines(last.site) and is_once and last.process is worker.process


def _hand_to_keras(trace: Trace, event: Event, session: str) -> list[str]:
    """Return the lines that make it the session of `keras` or `tf.keras`. Before Keras 2.4, each has its own."""
    parts = [call for call in trace.making("model", "layer") if call.spelled]
    packages = {call.spelled.partition("keras.")[0] for call in parts}
    if len(packages) != 1 or trace.calls("keras.backend.clear_session", "tf.reset_default_graph", "tf.Graph"):
        return []
    (package,) = packages
    if package not in ("", "tensorflow."):
        return []
    if release(trace) >= (2,) and not is_multi_backend_keras_2(trace, parts[0]):
        setter = v1_name(trace, event, "keras.backend.set_session")  # the only public name that it still has
        return [f"{setter}({session})"] if setter else []
    if package and (setter := v1_name(trace, event, "keras.backend.set_session")):
        return [f"{setter}({session})"]
    if setter := spelling(event, "keras.backend.set_session"):
        return [f"{setter}({session})"]
    is_free = fresh_name(trace, event, "set_session") == "set_session"
    return [f"from {package}keras.backend import set_session", f"set_session({session})"] if is_free else []
