"""The proof that only the intended places can tell that a value has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import libcst as cst

from tfmemlint.fix.proofs.listings import variable_listings
from tfmemlint.fix.proofs.output import ends_its_cell, is_print_statement
from tfmemlint.fix.proofs.proof import Proof, line_of
from tfmemlint.fix.proofs.runs import fully_walked, is_callee, sites_within
from tfmemlint.fix.proofs.unwalked_reads import UnwalkedReads, is_holder
from tfmemlint.model.definitions import Class, Function, Instance, Native
from tfmemlint.model.events import Call, Evaluation
from tfmemlint.model.flow import made_by, parts
from tfmemlint.model.symbols import DESCEND, attempt, evaluate
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Const, Expr, External, Flag, Opaque, Seq, Unknown, Value, options
from tfmemlint.source.fragment import Site
from tfmemlint.source.launch import Word

_UNCHANGED = object()
# These hand a value on as it is, or as part of a larger one that is followed in its turn.
_CARRIERS = (cst.Expr, cst.Return, cst.Param, cst.Element, cst.NamedExpr, cst.Yield, cst.Lambda)
_OPERATIONS = (cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.FormattedString, cst.ConcatenatedString)
_DECLARES_FLAGS = ("parser.", "flags.DEFINE_", "click.", "app.run", "builtins.len", "builtins.isinstance")


def only_used_in(trace: Trace, value: Value | Word, intended: Iterable[Site], becomes: object = _UNCHANGED) -> Proof:
    """Prove that no place outside the intended ones can tell that the value has changed.

    A constant stands for the literal or launcher's word that it comes from. With `becomes`, which is its new Python
    value, a use that comes out the same does not count, such as `"gpu" in device`.
    """
    if use := next(other_uses(trace, value, intended, becomes), None):
        return Proof(f"{line_of(use)} uses the same value")
    return fully_walked(trace)


def other_uses(
    trace: Trace, value: Value | Word, intended: Iterable[Site], becomes: object = _UNCHANGED
) -> Iterator[Site]:
    """Yield the places that keep `only_used_in` from holding, those in code that was not walked last."""
    return _Flow(trace, value, sites_within(intended), becomes).uses()


class _Flow:
    """Follows one value through the evaluations of a trace. Whatever is not known to hand it on is a use."""

    def __init__(self, trace: Trace, source: Value | Word, intended: set[Site], becomes: object) -> None:
        self.trace, self.source, self.intended, self.becomes = trace, source, intended, becomes
        origin = source.origin if isinstance(source, Const) else source
        self.origin = origin if isinstance(origin, Site | Word) else None
        self._carrying: dict[Value, bool] = {}

    def uses(self) -> Iterator[Site]:
        carrying = [each for each in self.trace.evaluations if self._carries(each.value)]
        outside = (each for each in carrying if not self._is_intended(each.site))
        yield from dict.fromkeys(each.site for each in outside if not self._is_handed_on(each))
        yield from variable_listings(self.trace)
        yield from UnwalkedReads(self.trace, self._carries, self.intended.union(self._results)).find(carrying)

    def _is_intended(self, site: Site) -> bool:
        """Return whether it is an intended place, or what a library is given there. A test or helper there is not."""
        parent = site.parent
        if site not in self.intended or not parent or parent not in self.intended:
            return site in self.intended
        calls = self._calls.get(parent.parent, ()) if isinstance(parent.node, cst.Arg) and parent.parent else ()
        return bool(calls) and not any(call.is_unseen or isinstance(call.callee, Function | Class) for call in calls)

    def _is_source(self, value: Value) -> bool:
        origin = value.origin if isinstance(value, Const) else None
        if isinstance(origin, Word) and isinstance(self.origin, Word):
            return origin.span == self.origin.span
        return value is self.source or (origin is not None and origin == self.origin)

    def _carries(self, value: Value) -> bool:
        """Return whether the value is computed from the source, or holds something that is."""
        if value not in self._carrying:
            self._carrying[value] = False  # a container may hold itself
            self._carrying[value] = self._is_source(value) or (
                any(map(self._carries, _contents(value))) and not self._stays_the_same(value)
            )
        return self._carrying[value]

    def _stays_the_same(self, value: Value) -> bool:
        if self.becomes is _UNCHANGED or not isinstance(value, Const | Expr):
            return False

        def recomputed(part: Value, is_new: bool) -> object:
            # A flag that converts a launcher's word keeps the word as its origin.
            is_converted = isinstance(part, Const) and part.fn and any(map(self._is_source, part.inputs))
            if self._is_source(part) and not is_converted and (is_new or isinstance(part, Const)):
                return self.becomes if is_new else DESCEND
            if isinstance(part, Flag) and part.default and self._carries(part):
                return evaluate(part.default, lambda inner: recomputed(inner, is_new))
            if isinstance(part, Const) and part.fn:
                return evaluate(Expr(part.fn, part.inputs), lambda inner: recomputed(inner, is_new))
            return DESCEND

        old = attempt(value, lambda part: recomputed(part, False))
        return old is not None and old == attempt(value, lambda part: recomputed(part, True))

    @cached_property
    def _results(self) -> dict[Site, list[Value]]:
        results = defaultdict(list)
        for each in self.trace.evaluations:
            results[each.site].append(each.value)
        return results

    @cached_property
    def _calls(self) -> dict[Site, list[Call]]:
        calls = defaultdict(list)
        for call in self.trace.all_calls:
            calls[call.site].append(call)
        return calls

    def _is_handed_on(self, each: Evaluation) -> bool:
        site, parent = each.site, each.site.parent
        holds_it = all(map(is_holder, options(each.value)))
        if is_print_statement(site) or (parent and ends_its_cell(parent)):
            return False
        if not parent or isinstance(parent.node, _CARRIERS):
            return True
        match node := parent.node:
            case cst.Assign() | cst.AnnAssign() | cst.AugAssign():
                stores = (store for store in self.trace.stores if store.site.within(parent))
                return all(_is_own_object(store.target) or store.site in self.intended for store in stores)
            case cst.DictElement():
                return node.value is site.node
            case cst.IfExp():
                return node.test is not site.node
            case cst.For() | cst.CompFor():
                return isinstance(each.value, Seq)
            case cst.Attribute() | cst.Subscript() if holds_it:
                return not is_callee(parent) or self._is_followed_call(parent.parent, by_method=True)
            case cst.Attribute() if is_callee(parent):
                return self._is_followed_call(parent.parent, by_method=False)
            case cst.Subscript():
                return self._is_computed(parent)
            case cst.Arg():
                return self._is_followed_call(parent.parent, by_method=False)
            case cst.Call():
                return self._is_followed_call(parent, by_method=holds_it)
            case cst.FormattedStringExpression() | cst.ComparisonTarget() | cst.BaseExpression():
                operation = parent if isinstance(node, cst.BaseExpression) else parent.parent
                return bool(operation and isinstance(operation.node, _OPERATIONS) and self._is_computed(operation))
        return False

    def _is_computed(self, site: Site) -> bool:
        """Return whether each result of an expression records its inputs, so that it can be followed from there."""
        results = self._results.get(site, ())
        return bool(results) and all(self._carries(each) or self._stays_the_same(each) for each in results)

    def _is_followed_call(self, site: Site | None, by_method: bool) -> bool:
        if not site or not isinstance(site.node, cst.Call):
            return False
        if calls := self._calls.get(site):
            return all(map(self._is_followed, calls))
        callees = self._results.get(site.at(site.node.func), ())
        names = [callee.name for callee in callees if isinstance(callee, External)]
        if "builtins.print" in names:
            return False
        of_container = all(isinstance(each, Native) and any(map(is_holder, each.holds)) for each in callees)
        return of_container or by_method or any(n.startswith(_DECLARES_FLAGS) for n in names) or self._is_computed(site)

    def _is_followed(self, call: Call) -> bool:
        if isinstance(call.callee, Function | Class):
            return not (isinstance(call.result, Unknown) and call.result.event is call)
        is_default = call.name in ("environ.get", "os.getenv") and self._carries(call.result)
        is_method = isinstance(call.receiver, Instance) and not call.is_unseen
        given = (*call.args, *call.keywords.values())
        return is_default or call.name.startswith(_DECLARES_FLAGS) or (is_method and not any(map(self._carries, given)))


def _contents(value: Value) -> Iterable[Value]:
    """Return what a value is computed from or holds. What a library's call returns is new, and holds nothing."""
    if isinstance(value, Opaque) and not isinstance(value, Flag):
        sources = value.sources if isinstance(value, Unknown) else ()
        taken_from = (value.parent,) if value.parent and not is_holder(value.parent) else ()
        return *value.attrs.values(), *sources, *taken_from
    return value.holds if isinstance(value, Native) and not all(map(is_holder, value.holds)) else parts(value)


def _is_own_object(target: Value) -> bool:
    made = made_by(target)
    return (
        isinstance(target, Instance)
        or getattr(target, "kind", "") in ("namespace", "flags")
        or (made is not None and made.name.endswith("Namespace"))
    )
