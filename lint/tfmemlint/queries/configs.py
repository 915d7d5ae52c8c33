"""The options that are set on each ConfigProto, and the sessions that they reach."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tfmemlint.model.events import Call, Event
from tfmemlint.model.flow import is_kind, made_by
from tfmemlint.model.symbols import literal
from tfmemlint.model.trace import Trace, per_trace
from tfmemlint.model.values import Const, Dict, Obj, Unknown, Value, is_none, options
from tfmemlint.source.fragment import Site

GROWTH = "allow_growth"
FRACTION = "per_process_gpu_memory_fraction"
VISIBLE = "visible_device_list"
GPU_COUNT = "device_count"
SOFT_PLACEMENT = "allow_soft_placement"
GPU_OPTIONS = (GROWTH, FRACTION, VISIBLE)


class ConfigOption(NamedTuple):
    owner: Obj  # a ConfigProto, or GPUOptions that were made on their own
    name: str
    value: Value  # for `device_count`, that of its "GPU" entry
    event: Event
    site: Site

    @property
    def affects_memory(self) -> bool:
        if self.name == GPU_COUNT:
            return True
        return self.name in GPU_OPTIONS and not (isinstance(self.value, Const) and not self.value.value)


@dataclass(frozen=True, eq=False)
class Opening:
    """A call that opens a session, or that creates the devices from a config in another way."""

    call: Call
    taker: Call | None  # the call that has the parameter for its ConfigProto: this one, a RunConfig, a creator
    reader: Call  # where the config is copied: later changes to it are lost
    given: Value | None  # the argument; None if it is left out

    @property
    def configs(self) -> list[Obj]:
        values = options(self.given) if self.given else ()
        return [value for value in values if isinstance(value, Obj) and value.kind == "config"]

    @property
    def unseen(self) -> bool:
        """It may get a config that we can't see."""
        values = options(self.given) if self.given else ()
        return any(not is_none(value) and not (is_kind(value, "config") and made_by(value)) for value in values)


@per_trace
def all_options(trace: Trace) -> list[ConfigOption]:
    found = [option for call in trace.making("config", "gpu_options") for option in _from_keywords(call)]
    for store in trace.stores:
        target, name = store.target, store.key
        if isinstance(target, Unknown) and target.member == GPU_COUNT and isinstance(name, Value):
            target, name = target.parent or target, GPU_COUNT if literal(name) == "GPU" else ""
        if isinstance(target, Obj) and isinstance(name, str) and target.kind == _holder_of(name):
            owner = target.parent if target.kind == "gpu_options" and isinstance(target.parent, Obj) else target
            found.append(ConfigOption(owner, name, store.value, store, store.site))
    return sorted(found, key=lambda option: option.event.time)


def _holder_of(name: str) -> str:
    return "gpu_options" if name in GPU_OPTIONS else "config"


def _from_keywords(call: Call) -> Iterator[ConfigOption]:
    assert isinstance(call.result, Obj)
    for name, value in call.keywords.items():
        if name == GPU_COUNT and isinstance(value, Dict):
            if "GPU" not in value.cells:
                continue
            value = value.cells["GPU"]
        if name == "gpu_options" and isinstance(value, Dict):  # a message may be given as a dict
            held = ((key, value.cells[key]) for key in GPU_OPTIONS if key in value.cells)
            yield from (ConfigOption(call.result, key, each, call, call.site) for key, each in held)
        if call.result.kind == _holder_of(name):
            yield ConfigOption(call.result, name, value, call, call.site)


def options_of(trace: Trace, config: Obj, reader: Event | None = None) -> list[ConfigOption]:
    """Return the options in order, with those of GPUOptions that were copied.

    A `reader` only gets what is set by then.
    """
    own = [each for each in all_options(trace) if each.owner is config and (not reader or each.event.precedes(reader))]
    copied = (
        inner
        for option in own
        if option.name == "gpu_options"
        for source in options(option.value)
        if isinstance(source, Obj) and source is not config
        for inner in options_of(trace, source.parent if isinstance(source.parent, Obj) else source, option.event)
    )
    return [*copied, *own]


def applied(trace: Trace, opening: Opening, *names: str) -> list[ConfigOption]:
    """Return the options of these names that may reach a session."""
    found = (option for config in opening.configs for option in options_of(trace, config, opening.reader))
    return [option for option in found if option.name in names]


@per_trace
def openings(trace: Trace) -> list[Opening]:
    calls = {*trace.tagged("session", "probe"), *trace.calls("tf.enable_eager_execution")}
    return [_opening(call) for call in sorted(calls, key=lambda call: call.time)]


def _opening(call: Call) -> Opening:
    if call.name.startswith(("estimator.", "tf.estimator.")):
        return estimator_opening(call, made_by(call.receiver or call.argument("estimator", 0)))
    if call.api.config:
        return Opening(call, call, call, config_argument(call))
    creator = call.receiver if is_kind(call.receiver, "session_creator") else call.argument("session_creator")
    return _through(creator, call, call)


def estimator_opening(call: Call, estimator: Call | None) -> Opening:
    if not estimator or not is_kind(estimator.result, "estimator") or estimator.spread:
        return Opening(call, None, call, Unknown())
    return _through(estimator.argument("config"), call, estimator)


def _through(holder: Value | None, call: Call, reader: Call) -> Opening:
    """Return the opening of a reader that gets its config through `holder`, a RunConfig or session creator."""
    if holder is None or is_none(holder):
        return Opening(call, None, reader, None)
    taker = made_by(holder)
    if not taker or not is_kind(holder, "run_config", "session_creator"):
        return Opening(call, None, reader, Unknown(sources=(holder,)))
    while taker.name == "run_config.replace" and not config_argument(taker) and (base := made_by(taker.receiver)):
        taker = base
    return Opening(call, taker, reader, config_argument(taker))


def config_argument(call: Call) -> Value | None:
    given = call.argument(call.api.config)
    return Unknown() if given is None and call.spread else None if is_none(given) else given


def may_be_soft(trace: Trace, opening: Opening) -> bool:
    """Return whether the config may turn soft placement on."""
    return any(literal(option.value) is not False for option in applied(trace, opening, SOFT_PLACEMENT))


@per_trace
def has_soft_session(trace: Trace) -> bool:
    return any(may_be_soft(trace, opening) for opening in openings(trace))
