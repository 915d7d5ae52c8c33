"""The proofs that make a fix safe. A rule never builds a `Fix` itself: it calls `proved_fix` or `unsafe_fix`.

    return proved_fix(
        "Use GPU 0",
        [edit],
        only_used_in(trace, placement.name, [placement.site], becomes="/gpu:0"),
        require(is_literal, "another launch may leave more GPUs visible"),
    )

The fix is safe if every proof holds. Otherwise the first that fails gives its `risk`, and one that is refuted withholds
it. There is no fix either where there are no edits, or where one of them is None. Choose the proofs by what is edited:

- A literal, a flag's default or a launcher's word is rewritten: `only_used_in`. `other_uses` lists what fails it.
- Code moves up, or out of a loop: `can_move_up`, which is `same_conditions`, `same_values`, `same_order` and
  `same_output_order` together.
- Code moves down its block: `can_move_down`.
- Code runs less often, or not at all: `can_run_less`, which is `no_side_effects` and `graph_may_change` together.
- The graph gains or loses ops in any other way: `graph_may_change`.
- A library's function or argument is written: `in_release`.
- GPUs are hidden or renumbered, a session gets a config, or an error goes away: `devices` and `session_configs`.
- The argument says "the program never does X": `fully_walked`, with the identifiers that X is spelt with.
- What only this rule knows: `require`, or `withhold_unless` where the edited program would fail.

The runner checks two things for all fixes: the proofs in `places`, and that every program and caller of the edited
lines is known and wants the same edit. Pass `for_any_caller=True` only where the edit is right whoever runs the line,
with whatever values.
"""

from tfmemlint.fix.proofs.effects import can_run_less, no_side_effects
from tfmemlint.fix.proofs.graphs import graph_may_change
from tfmemlint.fix.proofs.moves import can_move_down, can_move_up, same_conditions, same_order, same_values
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of, proved_fix, require, unsafe_fix, withhold_unless
from tfmemlint.fix.proofs.releases import in_release
from tfmemlint.fix.proofs.runs import fully_walked
from tfmemlint.fix.proofs.uses import only_used_in, other_uses

__all__ = [
    "HOLDS",
    "Proof",
    "all_of",
    "can_move_down",
    "can_move_up",
    "can_run_less",
    "fully_walked",
    "graph_may_change",
    "in_release",
    "line_of",
    "no_side_effects",
    "only_used_in",
    "other_uses",
    "proved_fix",
    "require",
    "same_conditions",
    "same_order",
    "same_values",
    "unsafe_fix",
    "withhold_unless",
]
