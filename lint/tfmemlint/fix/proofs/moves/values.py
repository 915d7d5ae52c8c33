"""The proofs that moved code reads the same values, and that nothing else reads others."""

import re
from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from tfmemlint.fix.proofs.containers import is_changed
from tfmemlint.fix.proofs.listings import may_use_variables
from tfmemlint.fix.proofs.moves.move import Move, for_each_move
from tfmemlint.fix.proofs.moves.order import builds_the_same
from tfmemlint.fix.proofs.proof import Proof, all_of, line_of
from tfmemlint.fix.proofs.runs import Code, Runs, is_callee
from tfmemlint.model.definitions import Binding, Bound, Class, Function, Scope
from tfmemlint.model.events import Call, Evaluation, Event, Store
from tfmemlint.model.flow import is_kind
from tfmemlint.model.symbols import assumed, literal
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Dict, External, Flag, Seq, Unknown, Value
from tfmemlint.queries.bindings import bound_attributes, bound_names, read_names, rebound
from tfmemlint.source.fragment import Site

_ASSIGNED_ATTRIBUTE = re.compile(r"\.(\w+) *[-+*/]*=(?!=)")
_SELF_CONTAINED = (
    *("tf.", "keras.", "slim.", "np.", "math.", "hvd.", "logging.", "os.getenv"),
    *("tensor", "variable.", "dataset.", "iterator.", "model.", "layer.", "devices.", "environ."),
    *(f"builtins.{name}" for name in ("print", "str", "int", "float", "bool", "len")),
)
_WRITE_BY_NAME = frozenset(("setattr", "globals", "vars", "__dict__"))


def can_move_down(trace: Trace, code: Code, target: Site) -> Proof:
    """Prove that nothing changes what the code reads, from where it stands down to a later statement of its block."""
    runs, arrivals = Runs(trace, code), set(Runs(trace, target.statement).starts)
    proofs = []
    for start in runs.starts:
        onwards = trace.evaluations[trace.evaluations.index(start) :]
        stretch = list(takewhile(lambda each: each not in arrivals, onwards))
        proofs.append(_same_values(Move(runs, start, [start], stretch, target.statement)))
        proofs.append(
            builds_the_same(call for call in trace.during(start.time, stretch[-1].time) if not runs.includes(call))
        )
    return all_of(*proofs)


def same_values(trace: Trace, code: Code, target: Site) -> Proof:
    """Prove that nothing changes what the code reads, or reads what it binds, on the way up."""
    return for_each_move(trace, code, target, _same_values)


def _same_values(move: Move) -> Proof:
    checks = (_changed_inputs, _changed_containers, _changed_surroundings, _early_readers, _unwalked_writers)
    return Proof(next((risk for check in checks for risk in check(move)), ""))


def _changed_inputs(move: Move) -> Iterator[str]:
    """Yield a risk for each variable or attribute that the code reads, and that is assigned on its way."""
    lines = [line for line in _lines_of([*move.passed, *move.concurrent]) if line not in move.runs.sites]
    changed = {name: line for line in lines for name in rebound(line)}
    # These change a global with no binding in the walk's order: as a module's attribute, or from another thread.
    unordered = {name: line for line in lines for name in bound_attributes(line)}
    unordered |= {name: each.site for each in move.concurrent for name in each.context.scope.outer}
    by_name = next((line for line in lines if not _WRITE_BY_NAME.isdisjoint(read_names(line))), None)
    for each in move.reads:
        node, writer = each.site.node, None
        if isinstance(node, cst.Name) and (home := _home(each, node.value)):
            yield from _rebindings(move, each, home, node.value)
            writer = None if home.parent else unordered.get(node.value, by_name)
        elif isinstance(node, cst.Attribute) and not isinstance(each.value, External):
            writer = changed.get(node.attr.value, by_name)
            writer = writer or (_flag_writer(move, each.site.at(node.value)) if isinstance(each.value, Flag) else None)
        if writer:
            yield f"{line_of(writer)} changes `{each.site.text}` in between"


def _flag_writer(move: Move, flags: Site) -> Site | None:
    """Return a place on the way that may set a flag without its attribute: by key, by a library, or through `vars`."""
    trace = move.runs.trace
    holders = {each.value for each in move.reads if each.site == flags}
    parents = (each.site.parent for each in trace.evaluations if each.value in holders)
    uses = {use.parent if isinstance(use.node, cst.Arg) else use for use in parents if use}
    listings = {use for use in uses if use and not _WRITE_BY_NAME.isdisjoint(read_names(use))}
    views = {each.value for each in trace.evaluations if each.site in listings} - holders
    libraries = {call.site for call in trace.all_calls if call.name and call.name != "builtins.print"}
    for each in (*move.passed, *move.concurrent):
        use = each.site.parent if each.value in holders else None
        is_handed_over = use and isinstance(use.node, cst.Arg) and use.parent in libraries
        if each.value in views or is_handed_over or (use and (isinstance(use.node, cst.Subscript) or is_callee(use))):
            return each.site
    return None


def _lines_of(evaluations: list[Evaluation]) -> list[Site]:
    lines = (each.site.enclosing(cst.SimpleStatementLine, cst.SimpleStatementSuite) for each in evaluations)
    return list(filter(None, dict.fromkeys(lines)))


def _changed_containers(move: Move) -> Iterator[str]:
    own = {name for site in move.runs.code for name in bound_names(site)}
    mutable = {each.value for each in move.inputs if _is_mutable(each.value) and not is_callee(each.site)}
    for each in (*move.passed, *move.concurrent):
        if each.value in mutable and not (isinstance(each.site.node, cst.Name) and each.site.node.value in own):
            yield f"{line_of(each.site)} may change a value that it reads"
    # A library's list, such as that of `tf.split`, is read by many lines, so only a change counts.
    read = {each.value for each in move.inputs}
    for each in (*move.passed, *move.concurrent):
        if each.value in read and is_changed(each):
            yield f"{line_of(each.site)} changes a value that it reads"


def _changed_surroundings(move: Move) -> Iterator[str]:
    """Yield a risk where the code asks for a flag, a variable of the environment or a file that its way may set up."""
    trace = move.runs.trace
    events = [each for each in trace.events[move.target.time : move.end] if not move.runs.includes(each)]
    calls = [each for each in events if isinstance(each, Call)]
    asking = move.runs.among(trace.during(move.target.time, move.end + 1))
    if any(_is_outside_call(call) for call in asking) and (call := next(filter(_is_outside_call, calls), None)):
        yield f"{line_of(call.site)} may set up what it asks for"
    declared = {call.site.statement for call in calls}
    for each in move.reads:
        if isinstance(each.value, Flag) and each.value.site and each.value.site.statement in declared:
            yield f"`{each.site.text}` is only declared on {line_of(each.value.site)}"
    keys = {literal(each.value) for each in move.reads if isinstance(literal(each.value), str)}
    if any(is_kind(each.value, "environ") for each in move.reads) or any(c.name == "os.getenv" for c in asking):
        stores = (each for each in events if isinstance(each, Store) and is_kind(each.target, "environ"))
        for store in (each for each in stores if isinstance(each.key, Value) and literal(each.key) in {None, *keys}):
            yield f"{line_of(store.site)} sets a variable that it reads"


def _is_outside_call(call: Call) -> bool:
    """Return whether the call may read or change a state that the trace doesn't hold, such as files or a parser's."""
    is_known = isinstance(call.callee, Function | Class) or "op" in call.api.tags
    return call.is_unseen or not (is_known or call.name.startswith(_SELF_CONTAINED))


def _early_readers(move: Move) -> Iterator[str]:
    """Yield a risk for each read that came before a piece of the code, and would then see what that assigns."""
    for site in move.runs.code:
        piece, names = Runs(move.runs.trace, site), bound_names(site)
        names |= {
            name for each in piece.evaluations if each.site not in piece.sites for name in each.context.scope.outer
        }
        # An attribute or an environment variable is read under its own name, whatever object leads to it.
        stores = piece.among(move.runs.trace.stores)
        keys = {literal(each.key) if isinstance(each.key, Value) else each.key for each in stores} - {None}
        sets_environment = any(is_kind(each.target, "environ") for each in stores)
        for each in move.evaluations:
            if piece.includes(each):
                break
            is_read = getattr(each.site.node, "value", None) in names or _key_read_by(each) in keys
            if (is_read or (sets_environment and may_use_variables(each, keys))) and not move.runs.includes(each):
                yield f"{line_of(each.site)} then reads another `{each.site.text}`"


def _unwalked_writers(move: Move) -> Iterator[str]:
    for name in dict.fromkeys(each.site.node.value for each in move.reads if isinstance(each.site.node, cst.Name)):
        writers = (site for site in move.runs.trace.unwalked_uses(name) if site.enclosing(cst.Global, cst.Nonlocal))
        yield from (f"{line_of(writer)} may change `{name}` in between" for writer in writers)
    # Python itself calls some methods, such as `__next__`, and libraries call others.
    trace = move.runs.trace
    members = (each for each in move.reads if not isinstance(each.value, External | Function | Bound))
    names = {each.site.node.attr.value for each in members if isinstance(each.site.node, cst.Attribute)}
    for path in (trace.path, *trace.loaded) if names else ():
        for function in (each for each in trace.project.outline(path).functions if each.fragment not in trace.entered):
            assigned = (
                names.intersection(_ASSIGNED_ATTRIBUTE.findall(function.text)) if function.name != "__init__" else ()
            )
            yield from (f"`{function.name}` may change `{name}` in between" for name in sorted(assigned))


def _key_read_by(each: Evaluation) -> str:
    if isinstance(each.site.node, cst.Attribute):
        return each.site.node.attr.value
    return text if isinstance(text := literal(each.value), str) else ""


def _rebindings(move: Move, read: Evaluation, home: Scope, name: str) -> Iterator[str]:
    if read.site not in move.runs.sites and home is read.context.scope:
        return  # a local variable of a function that the code calls
    others = [each for each in home.history if each.name == name and each.site not in move.runs.sites]
    if others and read.site in move.runs.sites and home is not _home(move.target, name):
        yield f"`{name}` is another variable where it moves to"
    for binding in others:
        if _happens_between(binding, move):
            where = line_of(binding.site) if binding.site else "an import or a definition"
            yield f"{where} changes `{name}` in between"


def _home(event: Event, name: str) -> Scope | None:
    scopes = event.context.scope.outer.get(name, event.context.scope).chain()
    return next((scope for scope in scopes if any(each.name == name for each in scope.history)), None)


def _happens_between(binding: Binding, move: Move) -> bool:
    """Return whether a binding lies in the stretch that the code passes. Where the times tie, the text decides."""
    site, first, last = binding.site, move.target.site.statement, move.last
    end = max([move.end, *(loop.end for loop in move.loops)])
    is_below_target = site and _is_beside(site, first) and site.span.start >= first.span.start
    if binding.time == move.target.time and not is_below_target:
        return False
    if binding.time == end and site and _is_beside(site, last):
        is_in_next_pass = site.span.end <= first.span.start
        return not is_in_next_pass and site.span.start < last.span.end
    return move.target.time <= binding.time <= end


def _is_beside(one: Site, other: Site) -> bool:
    return one.document is other.document and one.enclosing(cst.FunctionDef) == other.enclosing(cst.FunctionDef)


def _is_mutable(value: Value) -> bool:
    if isinstance(value, Seq):
        return value.type is not tuple
    if isinstance(value, Flag):
        return isinstance(assumed(value), list)
    return isinstance(value, Dict) or is_kind(value, "array") or (type(value) is Unknown and value.event is not None)
