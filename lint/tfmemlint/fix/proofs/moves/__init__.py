"""The proofs that code can move: up above an earlier statement or a loop that holds it, or down its block."""

from tfmemlint.fix.proofs.moves.conditions import same_conditions
from tfmemlint.fix.proofs.moves.order import same_order
from tfmemlint.fix.proofs.moves.values import can_move_down, same_values
from tfmemlint.fix.proofs.output import same_output_order
from tfmemlint.fix.proofs.proof import Proof, all_of
from tfmemlint.fix.proofs.runs import Code
from tfmemlint.model.trace import Trace
from tfmemlint.source.fragment import Site

__all__ = ["can_move_down", "can_move_up", "same_conditions", "same_order", "same_values"]


def can_move_up(trace: Trace, code: Code, target: Site) -> Proof:
    """Prove that the code can stand right above the statement that holds `target`."""
    proofs = (same_conditions, same_values, same_order, same_output_order)
    return all_of(*(prove(trace, code, target) for prove in proofs))
