"""The proof that moved code runs under the same conditions."""

from collections.abc import Iterator

import libcst as cst

from tfmemlint.fix.proofs.moves.move import Move, for_each_move
from tfmemlint.fix.proofs.proof import Proof, line_of, require, withhold_unless
from tfmemlint.fix.proofs.runs import Code
from tfmemlint.model.flow import ingredients
from tfmemlint.model.symbols import assumed, literal
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Choice, Flag, Unknown, Value, is_none
from tfmemlint.source.fragment import Site
from tfmemlint.source.lexing import MAIN_GUARD

_BRANCHES = (cst.If, cst.IfExp, cst.BooleanOperation, cst.Try, cst.TryStar, cst.Match, cst.BaseComp, cst.Lambda)
_JUMPS = (cst.Return, cst.Break, cst.Continue)


def same_conditions(trace: Trace, code: Code, target: Site) -> Proof:
    """Prove that the code runs whenever the target does: no branch, jump or empty loop lies between them."""
    return for_each_move(trace, code, target, _same_conditions)


def _same_conditions(move: Move) -> Proof:
    if guard := next(_guards(move), None):
        return Proof(f"it then runs whatever {line_of(guard)} decides")
    cells = {site.document for site in (*move.runs.code, move.target.site)}
    if len(cells) > 1 and any(each.cell and each.text.lstrip().startswith("%%") for each in cells):
        return withhold_unless(False, "a cell's magic applies to that cell's lines, and needs some")
    if not all(start.accompanies(move.target) for start in move.starts):
        return Proof("it would also run where it never did")
    # A loop with no passes never ran the code. Running it once does no harm if its inputs are sure to be fit for it.
    may_be_empty = any(not literal(loop.count) for loop in move.loops)
    # In code that no usual run reaches, an op's arguments may not suit each other either.
    is_untried = any(isinstance(loop.site.node, cst.For) and not assumed(loop.count) for loop in move.loops)
    may_clash = is_untried and any("op" in call.api.tags and len(call.inputs) > 1 for call in move.runs.calls)
    is_unfit = may_clash or any(_may_be_unfit(each.value) for each in move.inputs)
    return require(
        not (may_be_empty and is_unfit),
        "it then runs even if the loop has no passes, on values that may not suit it",
    )


def _guards(move: Move) -> Iterator[Site]:
    """Yield the branches and jumps between the two places, even those that this program's values decide."""
    shared = {site for step in move.target.path() for site in step.site.statement.ancestors()}
    shared.discard(target := move.target.site.statement)
    trace, start = move.runs.trace, move.starts[0]
    for step in start.path():
        if step in move.target.context.stack:
            continue
        for site in step.site.ancestors():
            if site in shared or site in move.runs.sites:
                continue
            is_main = MAIN_GUARD.match(site.text) and site.path not in trace.project.index.importers
            if isinstance(site.node, _BRANCHES) and not is_main:
                yield site
        function = step.site.enclosing(cst.FunctionDef) or list(step.site.ancestors())[-1]
        floor = target.span.start if target.within(function) else function.span.start
        jumps = (function.at(node) for kind in _JUMPS for node in function.find(kind))
        yield from (
            jump
            for jump in jumps
            if jump.span.start >= floor
            and jump.span.end <= step.site.span.start
            and jump.enclosing(cst.FunctionDef) == step.site.enclosing(cst.FunctionDef)
        )


def _may_be_unfit(value: Value) -> bool:
    """Return whether the value is None, or is only known when the program runs, as a flag's is."""
    return is_none(value) or any(
        isinstance(part, Choice | Flag) or (isinstance(part, Unknown) and not part.parent)
        for part in ingredients(value)
    )
