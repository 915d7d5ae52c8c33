"""How many rows a tensor gets, and which of them each tower takes. Formulas are compared by trying numbers in them."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfmemlint.analysis.counts import pass_count
from tfmemlint.analysis.events import SLICE, Call
from tfmemlint.analysis.flow import ancestry, ingredients, is_kind, made_by
from tfmemlint.analysis.operators import BINARY
from tfmemlint.analysis.symbols import DESCEND, add, assumed_int, attempt, compute, evaluate, literal
from tfmemlint.analysis.towers import Towers
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import ZERO, Dict, Flag, Index, Opaque, Seq, Slice, Unknown, Value, is_none, options
from tfmemlint.frameworks.arrays import shape_of

_ARITHMETIC = {method: fn for fn, method in BINARY.values()} | {"truediv": operator.floordiv}
_KEEPS_ROWS = ("tf.cast", "tf.identity", "tf.to_float", "tf.one_hot", "tf.stop_gradient", "tf.image.resize_images")
_DIVISIBLE = 840  # by any likely number of towers, so that an unknown size never looks like a remainder
MAX_TOWERS = 64


class Cut(NamedTuple):
    """One line that slices the same thing in each tower."""

    first: Call
    later: Call
    source: Value


class Feed(NamedTuple):
    run: Call
    value: Value
    rows: Value | None


def bounds(call: Call) -> tuple[Value, Value] | None:
    """The start and the stop along the first axis."""
    if call.name == "tf.slice":
        begin, size = call.argument("begin"), call.argument("size")
        if not (isinstance(begin, Seq) and isinstance(size, Seq) and begin.items.values and size.items.values):
            return None
        start, length = begin.items.values[0], size.items.values[0]
        return None if literal(length) == -1 else (start, compute(add, start, length))
    key = call.args[0] if call.name in (SLICE, "tensor.__getitem__") else None
    key = key.items.values[0] if isinstance(key, Seq) and key.items.values else key
    if not isinstance(key, Slice) or not is_none(key.step) or is_none(key.stop):
        return None
    return ZERO if is_none(key.start) else key.start, key.stop


def _sliced(call: Call) -> Value | None:
    return call.argument("input_") if call.name == "tf.slice" else call.receiver


def _place(towers: Towers, call: Call) -> tuple[object, ...]:
    return *(step.site for step in call.path() if step.pass_of(towers.loop)), _sliced(call)


def cuts(towers: Towers) -> list[Cut]:
    first = {_place(towers, call): call for call in towers.calls(towers.first) if bounds(call)}
    found = []
    for call in towers.calls(towers.later):
        ends, source = bounds(call), _sliced(call)
        if ends and source and (twin := first.get(_place(towers, call))) and call.context.passes[-1] is towers.later:
            if [end.key for end in ends] != [end.key for end in bounds(twin) or ()] and not is_kind(source, "variable"):
                found.append(Cut(twin, call, source))
    return found


def placeholder_of(tensor: Value) -> Call | None:
    made = made_by(tensor)
    if made and made.args and made.name in _KEEPS_ROWS:
        return placeholder_of(made.args[0])
    if made and made.name == "tf.reshape" and literal(_first(made.argument("shape"))) == -1 and made.args:
        source = placeholder_of(made.args[0])
        sizes = [literal(size) for size in (source.argument("shape") if source else None, made.argument("shape"))]
        return (
            source
            if all(isinstance(size, list | tuple) for size in sizes) and _row_size(sizes[0]) == _row_size(sizes[1])
            else None
        )
    return made if made and made.name == "tf.placeholder" else None


def _row_size(shape: list[int | None]) -> int:
    size = 1
    for length in shape[1:]:
        size *= length or 0
    return size


def _first(shape: Value | None) -> Value | None:
    return shape.items.values[0] if isinstance(shape, Seq) and shape.items.values else None


def fixed_rows(tensor: Value) -> Value | None:
    """The length that the graph itself gives to a tensor."""
    if placeholder := placeholder_of(tensor):
        rows = _first(placeholder.argument("shape"))
        return None if is_none(rows) else rows
    made = made_by(tensor)
    if made and made.name == "tensors.__getitem__":
        made = made_by(made.receiver)
    if made and made.args and made.name in _KEEPS_ROWS:
        return fixed_rows(made.args[0])
    if made and made.name == "iterator.get_next" and (iterator := made_by(made.receiver)):
        dataset = made_by(iterator.receiver or next(iter(iterator.args), None))
        while dataset and dataset.method in ("prefetch", "repeat", "cache", "shuffle", "take"):
            dataset = made_by(dataset.receiver)
        return dataset.argument("batch_size") if dataset and dataset.method in ("batch", "padded_batch") else None
    if made and "draws" in made.api.tags and not made.method.endswith("dequeue"):
        return made.argument("batch_size") or made.argument("n")
    return None


def feeds(trace: Trace, tensor: Value) -> Iterator[Feed]:
    placeholder = placeholder_of(tensor)
    for run in trace.calls("session.run", "tensor.eval", "tensor.run") if placeholder else ():
        for given in options(run.argument("feed_dict") or ZERO):
            if placeholder and isinstance(given, Dict) and placeholder.result in given.cells:
                value = given.cells[placeholder.result]
                yield Feed(run, value, rows_of(value))


def fetches(run: Call) -> Value:
    return (run.argument("fetches") if run.name == "session.run" else run.receiver) or ZERO


def trains(run: Call) -> bool:
    return any((made := made_by(part)) and "updates" in made.api.tags for part in ancestry(fetches(run)))


def rows_of(data: Value) -> Value | None:
    if (shape := shape_of(data)) and not any(_is_length(part) for part in ingredients(shape[0])):
        return shape[0]
    if not isinstance(data, Unknown):
        return None
    if isinstance(data.member, Slice) and is_none(data.member.step) and not is_none(data.member.stop):
        return compute(operator.sub, data.member.stop, ZERO if is_none(data.member.start) else data.member.start)
    if isinstance(data.member, Value) and isinstance(data.member, Unknown) and isinstance(data.member.member, Slice):
        return rows_of(data.member)  # indexed by a slice of shuffled positions
    reader = made_by(data.parent) if isinstance(data.member, Value) else None
    # The reader of TensorFlow's tutorials, and its many copies.
    return (
        reader.args[0]
        if reader and (reader.method or reader.name).endswith("next_batch") and reader.args and not reader.spread
        else None
    )


def _is_length(value: Value) -> bool:
    return isinstance(value, Unknown) and value.member == "__len__"


@dataclass
class Trial:
    """One choice of numbers for all that is unknown. Flags keep their defaults, unless that leaves one tower."""

    towers: Towers
    seed: int
    given: dict[Value, Any] = field(default_factory=dict)
    guessed: set[Value] = field(default_factory=set)  # what the last evaluation had to make up
    rows: int | None = None  # what `tf.shape(batch)[0]` gives
    count: int = 0
    count_is_chosen: bool = False

    def __post_init__(self) -> None:
        loop = self.towers.loop
        known = pass_count(loop)
        self.count, self.count_is_chosen = known or 0, (known or 0) < 2
        if self.count_is_chosen and loop.count:
            self.count = self.given[loop.count] = 2 + self.seed
            for part in ingredients(loop.count):
                if isinstance(part, Opaque) and assumed_int(loop.count, {part: self.count}) == self.count:
                    self.given[part] = self.count
        self._made_up: dict[Value, int] = {}

    def number(self, value: Value | None, passes: dict[Value, int] | None = None) -> int | None:
        count = self.towers.loop.count

        def resolve(part: Value) -> Any:
            if passes and part in passes:
                return passes[part]
            if part in self.given:
                return self.given[part]
            if self.count_is_chosen and count and part.key == count.key and literal(count) is None:
                return self.count
            if isinstance(part, Flag) and not is_none(part.default) and part.default:
                return evaluate(part.default, resolve)
            return self._opaque(part, resolve) if isinstance(part, Opaque) else DESCEND

        result = attempt(value, resolve)
        return int(result) if isinstance(result, int | float) and not isinstance(result, bool) else None

    def _opaque(self, part: Opaque, resolve: Any) -> Any:
        made = part.event
        if isinstance(part, Index):
            return 1
        if made and made.name.startswith("tensor.__") and made.receiver and made.args:
            source, method = made_by(made.receiver), made.method.strip("_")
            if source and source.name == "tf.shape" and literal(made.args[0]) == 0 and self.rows is not None:
                return self.rows
            sides = (made.receiver, made.args[0])
            if method in _ARITHMETIC:
                return _ARITHMETIC[method](*(evaluate(side, resolve) for side in sides))
            if method[1:] in _ARITHMETIC:
                return _ARITHMETIC[method[1:]](*(evaluate(side, resolve) for side in reversed(sides)))
        if is_kind(part, "tensor"):
            return DESCEND
        self.guessed.add(part)
        return self._made_up.setdefault(part, _DIVISIBLE * (11 + 2 * len(self._made_up) + 20 * self.seed))

    def ranges(self, cut: Cut) -> list[range] | None:
        """The rows that each tower asks for."""
        loop, found = self.towers.loop, []
        if not 2 <= self.count <= MAX_TOWERS:
            return None
        for number in range(self.count):
            tower = loop.pass_for(number)
            same = (
                call for call in self.towers.calls(tower) if call.site == cut.later.site and _sliced(call) is cut.source
            )
            call = cut.first if number == 0 else cut.later if tower is self.towers.later else next(same, None)
            ends = [self.number(end, {loop.index: number}) for end in (bounds(call) if call else None) or ()]
            if len(ends) != 2 or ends[0] is None or ends[1] is None or min(ends[0], ends[1]) < 0:
                return None
            found.append(range(ends[0], ends[1]))
        return found


def last_pass(run: Call) -> dict[Value, int] | None:
    """The index of the last step of the loop that feeds a run, where it is certain to be reached."""
    step = run.context.passes[-1] if run.context.passes else None
    count = pass_count(step.loop) if step and step.number is None and not step.loop.may_break else None
    return {step.loop.index: count - 1} if step and count and run.context.arms == step.loop.arms else None
