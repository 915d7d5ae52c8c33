"""How often a loop runs."""

from tfmemlint.analysis.events import Loop
from tfmemlint.analysis.symbols import assumed, assumed_int

_LONGEST_WHILE = 128  # passes that are tried before a `while` counts as being of unknown length


def pass_count(loop: Loop) -> int | None:
    """With flags at their defaults; None where it is unknown."""
    if loop.count or not loop.test:
        return assumed_int(loop.count)
    for number in range(1, _LONGEST_WHILE):
        goes_on = assumed(loop.test, {loop.index: number})
        if not goes_on:
            return None if goes_on is None else number
    return None
