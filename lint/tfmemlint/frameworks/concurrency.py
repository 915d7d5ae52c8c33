"""Threads and child processes. Their code is walked where they start; what a child process writes stays its own."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tfmemlint.analysis.events import Call
from tfmemlint.analysis.values import NONE, Const, Dict, Obj, Seq, Unknown, Value, is_none
from tfmemlint.analysis.walk.exits import STAYS, Exit
from tfmemlint.analysis.walk.machine import ProgramEndsError
from tfmemlint.frameworks.api import Api
from tfmemlint.frameworks.handlers import handles

if TYPE_CHECKING:
    from tfmemlint.analysis.walk.interpreter import Interpreter

TASK = "pool.task"


def run_worker(machine: "Interpreter", call: Call, work: Callable[[], object]) -> None:
    with machine.under(call), suppress(ProgramEndsError):
        if "process" in call.api.tags:
            with machine.undoing():
                work()
        else:
            work()
    call.end = len(machine.events)


def apply(machine: "Interpreter", call: Call, function: Value, args: Value | None, keywords: Value | None) -> Value:
    """`function(*args, **keywords)`"""
    items = machine.elements(args, call.site) if args and not is_none(args) else Seq(()).items
    pairs = keywords.pairs() if isinstance(keywords, Dict) else []
    named = {key.value: value for key, value in pairs if isinstance(key, Const)}
    spread = items.open or not (is_none(keywords) or (isinstance(keywords, Dict) and not keywords.open))
    if spread:
        machine.escape(args or NONE, keywords or NONE)
    return machine.call(function, call.site, () if items.open else items.values, named, spread)


def task_of(machine: "Interpreter", call: Call, api: Api | None = None) -> Call:
    """One of the tasks that a call hands to a pool, as an event of its own: each may get another worker."""
    time = len(machine.events)
    task = replace(call, context=machine.context, time=time, end=time + 1, name=TASK, api=api or call.api)
    task.result = Obj("task", call)
    machine.events.append(task)
    return task


@handles("threading.Thread", "multiprocessing.Process", "process_context.Process")
def _keeps_its_target(machine: "Interpreter", call: Call) -> Value | None:
    return None


@handles("thread.start", "process.start")
def _start(machine: "Interpreter", call: Call) -> Value | None:
    worker = call.receiver
    made = worker.event if isinstance(worker, Obj) else None
    if worker and (run := machine.own_method(worker, "run")):
        run_worker(machine, call, lambda: machine.call(run, call.site))
    elif made and (target := made.argument("target")):
        run_worker(machine, call, lambda: apply(machine, call, target, made.argument("args"), made.argument("kwargs")))
    return NONE


_MAPS = ("map", "imap", "imap_unordered", "map_async", "starmap", "starmap_async")


@handles(
    *(f"{kind}.{method}" for kind in ("pool", "thread_pool") for method in (*_MAPS, "apply", "apply_async", "submit"))
)
def _pool_task(machine: "Interpreter", call: Call) -> Value | None:
    function = call.argument("func", 0)
    made = call.receiver.event if isinstance(call.receiver, Obj) else None
    if not function:
        return None

    def task(args: Value | None, keywords: Value | None = None) -> Exit:
        def work() -> None:
            if made and (initializer := made.argument("initializer")) and not is_none(initializer):
                apply(machine, call, initializer, made.argument("initargs"), None)
            apply(machine, call, function, args, keywords)

        run_worker(machine, task_of(machine, call), work)
        return STAYS

    if call.method == "submit":
        task(Seq(call.args[1:]), Dict(call.keywords.items()))
    elif call.method not in _MAPS:
        task(call.argument("args", 1), call.argument("kwds", 2))
    else:
        items = call.argument("iterable", 1) or Unknown()
        if len(call.args) > 2 and made and "Executor" in made.name:
            machine.for_loop(call.site, machine.call(machine.external("builtins.zip"), call.site, call.args[1:]), task)
        else:
            machine.for_loop(call.site, items, task if "star" in call.method else lambda item: task(Seq((item,))))
    return None
