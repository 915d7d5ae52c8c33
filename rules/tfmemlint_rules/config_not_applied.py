"""GPU options never reach the session that does the work, or are set on the wrong object.

## What it finds

- A `ConfigProto` or `GPUOptions` with growth, a cap or a choice of GPUs that no session, Estimator or server gets.
- A choice of GPUs whose session is never used, while Keras or another session does the work.
- An option in the wrong place: `config.allow_growth`, `tf.Session(config)`, `Estimator(config=<ConfigProto>)`, or a
  `RunConfig.replace` whose result is dropped.

The first session of a process fixes growth and the cap for all later ones, so a bare session after a configured one is
not reported. Nor is a config that is handed to code that can't be seen.

## What happens to memory

Without the options, the process claims nearly all the memory of each GPU that it uses, and a little on every other.
Some of the misplaced forms raise at once; the others are silent.

## Example

```python
import tensorflow as tf

config = tf.ConfigProto()
config.gpu_options.allow_growth = True
session = tf.Session()
```

## Use instead

```python
import tensorflow as tf

config = tf.ConfigProto()
config.gpu_options.allow_growth = True
session = tf.Session(config=config)
```

## Fix safety

Passing a config that only asks for growth is safe, and so is mending a form that raises. It is unsafe where a cap or a
choice of GPUs comes into effect, or where the config displaces defaults, such as an Estimator's soft placement.
"""

from collections.abc import Iterator, Sequence

from tfmemlint.analysis.configs import (
    FRACTION,
    GROWTH,
    SOFT_PLACEMENT,
    Opening,
    Option,
    all_options,
    applied,
    openings,
    options_of,
)
from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import ancestry, is_kind, made_by
from tfmemlint.analysis.gpus import creates_devices, environment_stores, wakers
from tfmemlint.analysis.misplaced_options import misplaced_options
from tfmemlint.analysis.naming import name_for
from tfmemlint.analysis.problem import Problem
from tfmemlint.analysis.symbols import literal
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Obj, options
from tfmemlint.analysis.wording import effect_of_losing, option_fix
from tfmemlint.findings import Fix, Severity
from tfmemlint.fix import edits

SEVERITY: Severity = "error"


def check(trace: Trace) -> Iterator[Problem]:
    if not trace.making("config", "gpu_options", "run_config"):
        return
    misplaced = list(misplaced_options(trace))
    yield from (problem for problem, _ in misplaced)
    explained = set(ancestry(*(value for _, value in misplaced)))
    copied = {part for option in all_options(trace) if option.name == "gpu_options" for part in ancestry(option.value)}
    for made in trace.making("config", "gpu_options"):
        owner = made.result
        if not isinstance(owner, Obj) or owner in explained or owner in copied:
            continue
        lost = [option for option in options_of(trace, owner) if option.affects_memory]
        if lost and (problem := _judge(trace, owner, lost)):
            yield problem


def _judge(trace: Trace, owner: Obj, lost: list[Option]) -> Problem | None:
    served = [opening for opening in openings(trace) if owner in opening.configs]
    if served:
        # Growth and the cap hold for the whole process, but each session has its own choice of GPUs.
        lost = [option for option in lost if option.name not in (GROWTH, FRACTION)]
        if not lost or not all(_is_idle(trace, opening.call) for opening in served):
            return None
    elif _reaches_other_taker(trace, owner):
        return None
    if trace.escaped(owner) or not trace.finished or _may_be_imported(trace, owner):
        trace.silence(lost[0].site, "code that can't be seen may make a session from this config")
        return None
    opening, worker = _worker(trace, lost[0], served)
    if not worker or not (lost := [option for option in lost if not _holds_anyway(trace, option, worker)]):
        return None
    name = name_for(trace, owner, worker) or "config"
    taker = opening.taker if opening and opening.taker else worker
    return Problem(
        f"`{lost[0].name}` never reaches the session that does the work, so {effect_of_losing(trace, lost)}",
        _advice(name, owner, opening, bool(served)),
        taker.site,
        f"made without `{name}`" if opening else "this works in a default session",
        [*((option.site, "asked for here") for option in lost), (worker.site, "the GPUs are claimed here")],
        _pass_in(trace, owner, lost, opening) if opening else None,
    )


def _may_be_imported(trace: Trace, owner: Obj) -> bool:
    """Library code that was not walked may read a config from its module."""
    return bool(trace.passed_over and owner.event and not owner.event.context.stack)


def _reaches_other_taker(trace: Trace, owner: Obj) -> bool:
    """Such as a RunConfig whose Estimator we never see start."""
    for call in trace.all_calls:
        given = call.argument(call.api.config) if call.api.config else None
        if given and owner in options(given):
            holders = (user for user in trace.all_calls if any(call.result in options(value) for value in user.inputs))
            if not is_kind(call.result, "run_config", "session_creator") or any(holders):
                return True
    return False


def _is_idle(trace: Trace, call: Call) -> bool:
    session = call.result
    return (
        call.name == "tf.Session"
        and not trace.escaped(session)
        and not any(
            session in options(value) for user in trace.all_calls for value in (*user.inputs, *user.context.entered)
        )
    )


def _worker(trace: Trace, option: Option, served: Sequence[Opening]) -> tuple[Opening | None, Call | None]:
    """The session that was most likely meant to get the option, or else the first call that needs a GPU."""
    others = [each for each in openings(trace) if "session" in each.call.api.tags and each not in served]
    others = [each for each in others if not each.call.excludes(option.event)]
    if any(each.unseen for each in others) and trace.kind != "open":
        return None, None
    others = [each for each in others if not each.unseen]
    if opening := next((each for each in others if each.call.time > option.event.time), others[-1] if others else None):
        return opening, opening.call
    own = {each.call for each in served}
    calls = (call for call in wakers(trace) if creates_devices(trace, call) and call not in own)
    return None, next((call for call in calls if option.event.precedes(call) and "probe" not in call.api.tags), None)


def _holds_anyway(trace: Trace, option: Option, worker: Call) -> bool:
    if option.name not in (GROWTH, FRACTION):
        return any(applied(trace, each, option.name) for each in openings(trace) if each.call is worker)
    first = next((each for each in openings(trace) if not each.call.excludes(worker)), None)
    if first and applied(trace, first, option.name):
        return True
    grows_by_default = first and first.call.name == "tf.InteractiveSession" and not first.given
    variable = "TF_FORCE_GPU_ALLOW_GROWTH"
    forced = environment_stores(trace, variable) or (trace.launch and variable in trace.launch.environment)
    return option.name == GROWTH and bool(grows_by_default or forced or trace.calls("tf.config.set_memory_growth"))


def _advice(name: str, owner: Obj, opening: Opening | None, served: bool) -> str:
    if not opening:
        made = "its session" if served else f"`tf.Session(config={name})`"
        return f"hand {made} to Keras with `keras.backend.set_session`, or in TensorFlow 2 use `tf.config`"
    if owner.kind == "gpu_options":
        return f"make the session's config with `ConfigProto(gpu_options={name})`"
    if opening.configs:
        return "set the option on the config that this session gets"
    if not opening.taker:
        return f"pass the config in: `config=tf.estimator.RunConfig(session_config={name})`"
    return f"pass the config in: `{opening.taker.api.config}={name}`"


def _pass_in(trace: Trace, owner: Obj, lost: list[Option], opening: Opening) -> Fix | None:
    call, made = opening.taker, made_by(owner)
    keyword = call.api.config if call else ""
    if owner.kind == "gpu_options" and len(opening.configs) == 1:
        call, keyword = made_by(opening.configs[0]), "gpu_options"
    elif opening.given:
        return None
    if not call or not made or call.argument(keyword) or not made.accompanies(call):
        return None
    name = name_for(trace, owner, call)
    if not name or any(option.event.time > call.time for option in lost):
        return None
    if owner.kind == "gpu_options" and keyword != "gpu_options":
        prefix, found, _ = made.site.text.partition("GPUOptions(")
        if not found or not prefix or made.site.path != call.site.path:
            return None
        name = f"{prefix}ConfigProto(gpu_options={name})"
    edit = edits.add_argument(call.site, f"{keyword}={name}")
    is_soft = any(option.name == SOFT_PLACEMENT and literal(option.value) for option in options_of(trace, owner))
    displaces = any(each.name.startswith("tf.config.") and ".set_" in each.name for each in trace.all_calls)
    displaces |= opening.reader.api.returns == "estimator" and not is_soft and keyword != "gpu_options"
    risk = "the config replaces the defaults that applied until now" if displaces else ""
    return option_fix(f"Pass `{name}` in", lost, [edit], risk) if edit else None
