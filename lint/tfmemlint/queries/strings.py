"""The strings that a program evaluates, by which it may name a variable, an attribute or an op."""

from tfmemlint.model.events import Evaluation
from tfmemlint.model.symbols import literal
from tfmemlint.model.trace import Trace, per_trace


@per_trace
def known_strings(trace: Trace) -> dict[str, list[Evaluation]]:
    """Return each string whose text is certain, with the evaluations that give it."""
    found: dict[str, list[Evaluation]] = {}
    for each in trace.evaluations:
        if isinstance(text := literal(each.value), str):
            found.setdefault(text, []).append(each)
    return found
