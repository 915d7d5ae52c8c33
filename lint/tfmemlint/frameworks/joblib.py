"""joblib's pools, and those that scikit-learn starts with it to train a wrapped Keras model."""

from functools import partial
from typing import TYPE_CHECKING

from tfmemlint.analysis.definitions import Native
from tfmemlint.analysis.events import Call
from tfmemlint.analysis.flow import ancestry, is_kind, made_by
from tfmemlint.analysis.symbols import assumed
from tfmemlint.analysis.values import NONE, Dict, Seq, Unknown, Value, is_none
from tfmemlint.analysis.walk.exits import STAYS, Exit
from tfmemlint.analysis.walk.functions import is_code
from tfmemlint.frameworks.api import NO_API, Api
from tfmemlint.frameworks.concurrency import apply, run_worker, task_of
from tfmemlint.frameworks.handlers import handles

if TYPE_CHECKING:
    from tfmemlint.analysis.walk.interpreter import Interpreter

_IN_PROCESS, _IN_THREAD = Api(tags=frozenset({"process"})), Api(tags=frozenset({"thread"}))
_VALIDATORS = ("cross_val_score", "cross_validate", "cross_val_predict", "learning_curve", "validation_curve")


@handles("joblib.delayed", quiet=True)
def _delayed(machine: "Interpreter", call: Call) -> Value | None:
    function = call.argument("function", 0) or NONE

    def record(given: Call) -> Value:
        return Seq(
            (
                function,
                Seq(given.args, tuple) if not given.spread else Unknown(sources=given.args),
                Dict(given.keywords.items()),
            ),
            tuple,
        )

    return Native(record, (function,))


@handles("parallel.__call__")
def _run_tasks(machine: "Interpreter", call: Call) -> Value | None:
    pool = made_by(call.receiver)
    if not pool or not call.args:
        return None
    jobs = pool.argument("n_jobs")
    api = (
        _IN_PROCESS if _uses_processes(machine, pool) else NO_API if is_none(jobs) or assumed(jobs) == 1 else _IN_THREAD
    )

    def run(item: Value) -> Exit:
        function, args, keywords = machine.unpack(item, 3, call.site)
        run_worker(machine, task_of(machine, call, api), lambda: apply(machine, call, function, args, keywords))
        return STAYS

    machine.for_loop(call.site, call.args[0], run)
    return None


@handles("search.fit", *(f"sklearn.model_selection.{name}" for name in _VALIDATORS))
def _fit_in_parallel(machine: "Interpreter", call: Call) -> Value | None:
    """Two tasks stand for all the folds and candidates."""
    pool = made_by(call.receiver) or call
    held = ancestry(pool.argument("estimator", 0) or NONE)
    wrapper = next((made_by(value) for value in held if is_kind(value, "keras_wrapper")), None)
    build = wrapper and (wrapper.keywords.get("model") or wrapper.argument("build_fn", 0))
    machine.escape(*filter(is_code, call.inputs))
    if build and is_code(build) and _uses_processes(machine, pool):
        for _ in range(2):
            run_worker(machine, task_of(machine, call, _IN_PROCESS), partial(_fit, machine, call, build))
    return None


def _fit(machine: "Interpreter", call: Call, build: Value) -> None:
    model = machine.call(build, call.site, spread=True)
    machine.call(machine.attribute(model, "fit", call.site), call.site, spread=True)


def _uses_processes(machine: "Interpreter", pool: Call) -> bool:
    jobs, backend = pool.argument("n_jobs"), pool.argument("backend")
    chosen_outside = any(
        made.name.startswith("joblib.parallel_") for made in filter(None, map(made_by, machine.context.entered))
    )
    return not (
        is_none(jobs)
        or assumed(jobs) == 1
        or chosen_outside
        or (not is_none(backend) and assumed(backend) not in ("loky", "multiprocessing"))
        or assumed(pool.keywords.get("prefer")) == "threads"
        or assumed(pool.keywords.get("require")) == "sharedmem"
    )
