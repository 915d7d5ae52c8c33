"""The proof that moved code passes nothing that it must follow."""

from collections.abc import Callable, Iterable, Iterator

import libcst as cst

from tfmemlint.fix.proofs.effects import can_run_less
from tfmemlint.fix.proofs.graphs import finalizes_graph, graph_may_change, makes_variables, may_make_variables
from tfmemlint.fix.proofs.moves.move import Move, for_each_move
from tfmemlint.fix.proofs.places import is_lazy
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of, require, withhold_unless
from tfmemlint.fix.proofs.runs import Code, draws_on_host
from tfmemlint.model.events import Call, Evaluation
from tfmemlint.model.flow import is_kind
from tfmemlint.model.trace import Trace
from tfmemlint.queries.exceptions import catching
from tfmemlint.source.fragment import Site

_CHANGES_GRAPH = (
    *("reset_default_graph", "clear_session", "_eager_execution", "_v2_behavior", "set_learning_phase"),
    *("set_floatx", "set_epsilon", "set_image_data_format", "set_custom_getter", "set_regularizer", "set_dtype"),
    *("set_shape", "__enter__", "__exit__", "enter_context"),
)


def same_order(
    trace: Trace, code: Code, target: Site, must_follow: Callable[[Call], bool] = lambda call: False
) -> Proof:
    """Prove that the code passes nothing that it must follow. A call that `must_follow` accepts refutes it."""
    return for_each_move(trace, code, target, lambda move: _same_order(move, must_follow))


def builds_the_same(passed: Iterable[Call]) -> Proof:
    """Prove that none of the calls changes how, or in which graph, ops are built. One that does so refutes it."""
    return _passes_none(call for call in passed if (call.method or call.name).endswith(_CHANGES_GRAPH))


def _passes_none(barriers: Iterable[Call]) -> Proof:
    return all_of(*(withhold_unless(False, f"it can't pass {line_of(call.site)}") for call in barriers))


def _gathers_the_graph(call: Call) -> bool:
    """Return whether the call takes all the variables or summaries that the graph has at that moment."""
    return any(word in call.name for word in ("variables", "tables", ".Saver")) or "reads-collection" in call.api.tags


def _same_order(move: Move, must_follow: Callable[[Call], bool]) -> Proof:
    trace = move.runs.trace
    calls = list(trace.during(move.target.time, move.end))
    moved = move.runs.among(calls)
    passed = [call for call in calls if not move.runs.includes(call)]
    proofs = [_passes_none(filter(must_follow, passed)), can_run_less(trace, move.runs.code) if move.loops else HOLDS]
    if leaving := next(_early_exits(move), None):
        proofs.append(Proof(f"{line_of(leaving)} may then leave before the code that it passes"))
    if any(map(draws_on_host, moved)) and any(map(draws_on_host, passed)):
        proofs.append(Proof("values are then drawn in another order"))
    if any(not call.api.tags.isdisjoint(("op", "session")) for call in moved):
        proofs.append(builds_the_same(passed))
    if any("op" in call.api.tags for call in moved):
        earlier = (call for call in trace.during(0, move.target.time) if call.precedes(move.target))
        proofs += [
            withhold_unless(not any(map(finalizes_graph, earlier)), "the graph is finalized by then"),
            require(move.starts[0].context.entered == move.target.context.entered, "it then leaves a `with` block"),
            withhold_unless(
                not any(map(_waits_in_a_block, move.concurrent)), "a generator's `with` block applies to it"
            ),
            graph_may_change(trace, move.target.time),
        ]
    if any(map(_gathers_the_graph, moved)):
        makers = filter(may_make_variables, passed)
        proofs += [
            _passes_none(call for call in passed if makes_variables(call) or "collects" in call.api.tags),
            *(Proof(f"{line_of(call.site)} may add variables or summaries in between") for call in makers),
        ]
    return all_of(*proofs)


def _waits_in_a_block(each: Evaluation) -> bool:
    """Return whether a generator yields here within one of the graph's blocks, which then holds its caller's code."""
    if not isinstance(each.site.node, cst.Yield) or not each.site.enclosing(cst.With) or not is_lazy(each.site):
        return False
    return not all(is_kind(manager, "file") for manager in each.context.entered)


def _early_exits(move: Move) -> Iterator[Site]:
    """Yield the statements by which the moved code can be left in a run that still works."""
    is_caught = bool(catching(move.target, "RuntimeError", "ValueError", "AssertionError"))
    statements = {*move.runs.code, *(each.site.statement for each in move.reads)}
    for site in sorted(statements, key=lambda site: site.span.start):
        exits = map(site.at, (*site.find(cst.Raise), *site.find(cst.Assert)))
        yield from (each for each in exits if is_caught or "SystemExit" in each.text)
