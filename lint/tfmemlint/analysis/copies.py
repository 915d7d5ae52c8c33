"""Copies of a network that each tower builds beside the one that it trains, and which of them anything uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from tfmemlint.analysis.definitions import Class, Function, Instance
from tfmemlint.analysis.events import Call, Pass
from tfmemlint.analysis.flow import ancestry, ingredients
from tfmemlint.analysis.symbols import literal
from tfmemlint.analysis.towers import Towers, is_parameter
from tfmemlint.analysis.trace import Trace, per_trace
from tfmemlint.analysis.values import Opaque, Value
from tfmemlint.analysis.weights import makes_new_weights, uses_weights
from tfmemlint.findings import Edit
from tfmemlint.fix import edits
from tfmemlint.source.fragment import Site


@dataclass(frozen=True)
class Copy:
    first: Call  # in the first tower
    later: Call
    first_is_used: bool
    collector: Call | None  # reads a collection that every copy adds to


def spare_copies(towers: Towers) -> Iterator[Copy]:
    trace = towers.trace
    builders = [call for call in towers.calls(towers.later) if _builds_network(trace, call)]
    twins = {_place(towers, call): call for call in towers.calls(towers.first)}
    reported: list[Call] = []
    for call in builders:
        twin = twins.get(_place(towers, call))
        if (
            not twin
            or any(outer in call.context.stack for outer in reported)
            or call.context.passes[-1] is not towers.later
        ):
            continue
        if any(towers.loop.index in ingredients(arm.condition) for arm in call.context.arms):
            continue
        if _made_times(trace).intersection(range(call.time, call.end)):
            continue  # it is trained
        others = [
            other for other in builders if other is not call and _same_network(other, call) and not other.excludes(call)
        ]
        if not any(_trains_beside(towers, other, call) for other in others) or _creates_weights(
            trace, twin, call, others
        ):
            continue
        if _is_kept(towers, call, towers.later) or (isinstance(call.result, Instance) and trace.escaped(call.result)):
            continue
        if _reaches(twin, *(value for each in towers.calls(towers.later) for value in each.inputs)):
            continue  # the copies are summed up
        first_is_used = (
            _is_kept(towers, twin, towers.first)
            or _is_read_after(towers, twin)
            or _has_more_readers(towers, twin, call)
        )
        if not (first_is_used and _is_read_after(towers, call)):
            reported.append(call)
            yield Copy(twin, call, first_is_used, _collector(trace, call))


@per_trace
def _made_times(trace: Trace) -> set[int]:
    """When each tensor that any gradient is taken of was made."""
    parts = ancestry(*(value for call in trace.tagged("gradients") for value in call.inputs), stop=is_parameter)
    return {part.event.time for part in parts if isinstance(part, Opaque) and part.event and not is_parameter(part)}


def _place(towers: Towers, call: Call) -> tuple[Site, ...]:
    return tuple(step.site for step in call.path() if step.pass_of(towers.loop))


def _training(call: Call) -> object:
    return literal(call.keywords.get("training") or call.keywords.get("is_training"))


def _builds_network(trace: Trace, call: Call) -> bool:
    if call.is_unseen or call.name == "model.__call__":
        return isinstance(_training(call), bool)
    inner = trace.during(call.time + 1, call.end) if isinstance(call.callee, Function | Class) else ()
    return any(
        uses_weights(each) or (each.is_unseen and isinstance(_training(each), bool)) or each.name in _PRODUCTS
        for each in inner
    )


_PRODUCTS = ("tf.matmul", "tf.nn.conv2d", "tf.nn.dynamic_rnn")


def _same_network(one: Call, two: Call) -> bool:
    return one.callee is two.callee and one not in two.context.stack and two not in one.context.stack


def _made_in(call: Call, value: Value) -> bool:
    """The value is the call's result, or a tensor that was made while it ran."""
    made = value.event if isinstance(value, Opaque) and not is_parameter(value) else None
    return made is not None and call.time <= made.time < call.end


def _reaches(call: Call, *values: Value) -> bool:
    return any(
        _made_in(call, part)
        for part in ancestry(*values, stop=lambda part: is_parameter(part) or _is_older(part, call))
    )


def _is_older(value: Value, call: Call) -> bool:
    return isinstance(value, Opaque) and value.event is not None and value.event.time < call.time


def _trains_beside(towers: Towers, training: Call, call: Call) -> bool:
    if _training(call) is True or _reaches(training, *call.inputs) or _reaches(call, *training.inputs):
        return False
    is_trained = not _made_times(towers.trace).isdisjoint(range(training.time, training.end))
    return is_trained or (_training(training) is True and _training(call) is False)


def _creates_weights(trace: Trace, first: Call, later: Call, others: Sequence[Call]) -> bool:
    """A copy that comes before the training tower may be there to create the variables."""
    twins = {each.site: each for each in trace.during(first.time, first.end)}
    inner = (each for each in trace.during(later.time, later.end) if each.site in twins)
    return all(other.time > later.time for other in others) or any(
        makes_new_weights(trace, each, twins[each.site]) for each in inner
    )


def _is_kept(towers: Towers, call: Call, tower: Pass) -> bool:
    """Its pass runs it, stores it where later passes don't overwrite it, or hands it to code that may."""
    trace = towers.trace
    stored = [
        value
        for time, container, value in trace.kept
        if call.end <= time <= tower.end and container.cells.born < tower.born
    ]
    users = (
        each
        for each in trace.during(call.end, tower.end)
        if each.is_unseen or not each.api.tags.isdisjoint(("runs", "keeps", "collects"))
    )
    handed = [value for each in users if _keeps(trace, each) for value in each.inputs]
    return _reaches(call, *stored, *handed)


def _keeps(trace: Trace, call: Call) -> bool:
    if call.is_unseen:  # in a fragment, a function whose result is kept only computes
        is_statement = call.site.parent is not None and isinstance(call.site.parent.node, cst.Expr)
        return trace.kind != "fragment" or is_statement
    return "collects" not in call.api.tags or "keeps" in call.api.tags or _reader(trace, call) is not None


def _reader(trace: Trace, adding: Call) -> Call | None:
    readers = [each for each in trace.tagged("reads-collection") if each.time > adding.time]
    if "summary" in adding.name:
        merging = (each for each in readers if "summar" in f"{each.name}{each.args}".lower())
        return next(merging, None) or next(
            iter(trace.calls("tf.train.Supervisor", "tf.train.MonitoredTrainingSession", "slim.learning.train")), None
        )
    keys = ((each, f"{each.name}{each.args}".lower()) for each in readers)
    return next(
        (
            each
            for each, key in keys
            if not any(word in key for word in ("summar", "update_ops", "variables", "regulariz"))
        ),
        None,
    )


def _collector(trace: Trace, call: Call) -> Call | None:
    adding = (each for each in trace.during(call.time, call.end) if "collects" in each.api.tags)
    return next(filter(None, (_reader(trace, each) for each in adding)), None)


def _is_read_after(towers: Towers, call: Call) -> bool:
    trace = towers.trace
    return _reaches(
        call, *(value for each in trace.during(towers.loop.end, len(trace.events)) for value in each.inputs)
    )


def _has_more_readers(towers: Towers, first: Call, later: Call) -> bool:
    """The first pass does something with its copy that later ones don't."""
    in_later = {each.site for each in towers.trace.during(later.end, towers.later.end)}
    only_first = (each for each in towers.trace.during(first.end, towers.first.end) if each.site not in in_later)
    return _reaches(first, *(value for each in only_first for value in each.inputs))


def build_once(towers: Towers, copy: Copy) -> tuple[Edit, ...] | None:
    """Moves the copy's statement under the `if` of the first pass, or puts it under one for the last."""
    statement = copy.later.site.statement
    block, node = statement.parent, statement.node
    if towers.own_step(copy.later) is not copy.later or not block or not isinstance(block.node, cst.IndentedBlock):
        return None
    if not isinstance(node, cst.SimpleStatementLine) or len(node.body) > 1 or not isinstance(node.body[0], cst.Assign):
        return None
    siblings = [statement.at(each) for each in block.node.body]
    following = siblings[siblings.index(statement) + 1 :]
    if copy.first_is_used:
        return _under_first(towers, statement, following)
    return _under_last(towers, copy, statement, following)


def _under_first(towers: Towers, statement: Site, following: list[Site]) -> tuple[Edit, ...] | None:
    bound, needed = _bound(statement), _read(statement)
    guard = next((each for each in following if _read(each) & bound), None)
    if not guard or not isinstance(guard.node, cst.If) or not isinstance(guard.node.body, cst.IndentedBlock):
        return None
    if not _only_in_first(towers, guard) or any(
        isinstance(each.target, cst.Attribute | cst.Subscript) for each in statement.find(cst.AssignTarget)
    ):
        return None
    if any(_bound(each) & (needed | bound) for each in following[: following.index(guard)]):
        return None
    body = guard.at(guard.node.body)
    if any(not site.within(body) for site in _readings(towers.trace, statement, bound)):
        return None
    return edits.move_before(statement, guard.at(guard.node.body.body[0]))


def _only_in_first(towers: Towers, guard: Site) -> bool:
    assert isinstance(guard.node, cst.If)
    body = guard.at(guard.node.body)
    runs_in = [any(call.site.within(body) for call in towers.calls(tower)) for tower in (towers.first, towers.later)]
    return runs_in == [True, False]


def _under_last(towers: Towers, copy: Copy, statement: Site, following: list[Site]) -> tuple[Edit, ...] | None:
    group, bound = [statement], _bound(statement)
    for each in following:
        if not _read(each) & bound or not isinstance(each.node, cst.SimpleStatementLine) or not _bound(each):
            break
        group.append(each)
        bound |= _bound(each)
    loop = towers.loop.site
    strays = (site for site in _readings(towers.trace, statement, bound) if site.within(loop))
    index, count = towers.index_name(copy.later), towers.count_name(copy.later)
    blocks = [edits.lines_of(each) for each in group]
    if not (index and count and all(blocks)) or towers.loop.may_break or bound & _read(statement):
        return None
    if any(not any(site.within(each) for each in group) for site in strays) or statement.find(cst.AugAssign):
        return None
    lines = edits.indented(statement.document, [line for block in blocks for line in block or ()])
    last = str(int(count) - 1) if count.isdigit() else f"{count} - 1"
    return (edits.replace_lines(statement, group[-1], f"if {index} == {last}:", *lines),)


def _targets(site: Site) -> list[cst.Name | cst.Attribute]:
    found: list[cst.Name | cst.Attribute] = []
    pending = [each.target for kind in (cst.AssignTarget, cst.AugAssign) for each in site.find(kind)]  # type: ignore[attr-defined]
    while pending:
        target = pending.pop()
        if isinstance(target, cst.Tuple | cst.List):
            pending += [element.value for element in target.elements]
        elif isinstance(target, cst.Name | cst.Attribute):
            found.append(target)
    return found


def _last_name(target: cst.Name | cst.Attribute) -> cst.Name:
    return target.attr if isinstance(target, cst.Attribute) else target


def _bound(site: Site) -> set[str]:
    return {_last_name(target).value for target in _targets(site)} - {"_"}


def _reading_nodes(site: Site) -> list[cst.Name]:
    """Names and attribute names that are read. A keyword of a call is neither."""
    changed = {each.target for each in site.find(cst.AugAssign)}
    skipped = {_last_name(target) for target in _targets(site) if target not in changed}
    skipped |= {each.keyword for each in site.find(cst.Arg) if each.keyword}
    return [name for name in site.find(cst.Name) if name not in skipped]


def _read(site: Site) -> set[str]:
    return {name.value for name in _reading_nodes(site)}


def _readings(trace: Trace, statement: Site, names: set[str]) -> Iterator[Site]:
    """Every place where the statement's function, or else its module, reads one of the names."""
    function = statement.enclosing(cst.FunctionDef)
    pieces = trace.project.outline(statement.path).pieces
    others = (
        piece.fragment
        for piece in pieces
        if piece.kind in ("code", "main") and piece.fragment is not statement.fragment
    )
    fragments = [statement.fragment, *(each for each in others if any(name in each.text for name in names))]
    for site in [function] if function else [Site(each, node) for each in fragments for node in each.statements]:
        yield from (site.at(node) for node in _reading_nodes(site) if node.value in names)
