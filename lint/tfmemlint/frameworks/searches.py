"""Hyperparameter searches. Each is walked as a loop that calls its objective."""

from typing import TYPE_CHECKING

from tfmemlint.analysis.events import Call
from tfmemlint.analysis.symbols import assumed
from tfmemlint.analysis.values import NONE, Stream, Unknown, Value, is_none
from tfmemlint.analysis.walk.exits import STAYS, Exit
from tfmemlint.analysis.walk.functions import is_code
from tfmemlint.frameworks.handlers import handles

if TYPE_CHECKING:
    from tfmemlint.analysis.walk.interpreter import Interpreter

# For each search, the parameters that take the objective and the number of trials.
_SEARCHES = {
    "study.optimize": ("func", "n_trials"),
    "hyperopt.fmin": ("fn", "max_evals"),
    **{f"skopt.{kind}_minimize": ("func", "n_calls") for kind in ("gp", "forest", "gbrt", "dummy")},
}


@handles(*_SEARCHES)
def _search(machine: "Interpreter", call: Call) -> Value | None:
    objective, count = map(call.argument, _SEARCHES[call.name])
    machine.escape(*(value for value in call.inputs if value is not objective))
    if not objective or not is_code(objective):
        return None

    def trial(choice: Value) -> Exit:
        machine.call_back(objective, call, choice)
        if assumed(call.keywords.get("gc_after_trial", NONE)):
            machine.call(machine.external("gc.collect"), call.site)
        return STAYS

    trials = Stream(None if is_none(count) else count, lambda number: Unknown("the search chooses it", (number,)))
    machine.for_loop(call.site, trials, trial)
    return None
