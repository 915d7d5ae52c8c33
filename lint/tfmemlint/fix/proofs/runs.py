"""What the walk did each time that it ran some lines of code, and whether it ran all that matters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import libcst as cst

from tfmemlint.fix.proofs.proof import Proof, require
from tfmemlint.model.definitions import Class, Instance
from tfmemlint.model.events import Call, Evaluation, Event
from tfmemlint.model.flow import is_kind
from tfmemlint.model.symbols import literal
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import External, Value
from tfmemlint.queries.strings import known_strings
from tfmemlint.source.fragment import Site, descendants

Code = Site | Sequence[Site]  # an expression, a statement, or several statements in their order
AnyEvent = TypeVar("AnyEvent", bound=Event)
_HOST_DRAWS = ("np.random.", "random.", "time.", "uuid.", "builtins.next", "builtins.input")


def fully_walked(trace: Trace, *names: str) -> Proof:
    """Prove that the walk reached the program's end, and that no code which it left out uses these identifiers."""
    replaces_module = any(is_kind(store.target, "modules") for store in trace.stores)
    is_whole = trace.closed and not replaces_module
    return require(is_whole and not trace.may_use(*names), "code that was not followed may depend on it")


def draws_on_host(call: Call) -> bool:
    """Return whether each such call gives another value, and changes what the next one gives."""
    return call.name.startswith(_HOST_DRAWS) or "runs" in call.api.tags


def sites_within(sites: Iterable[Site]) -> set[Site]:
    """Return these places and all that they hold, which is quicker to test against than `Site.within`."""
    return {site.at(node) for site in sites for node in descendants(site.node)}


def is_callee(site: Site) -> bool:
    """Return whether the expression is what a call calls."""
    return bool(site.parent and isinstance(site.parent.node, cst.Call) and site.parent.node.func is site.node)


def overrides(receiver: Value | None, *methods: str) -> bool:
    """Return whether the object is of one of the project's classes, which has its own form of one of these methods."""
    order = receiver.cls.order if isinstance(receiver, Instance) else ()
    return any(name in cls.scope.cells for cls in order if isinstance(cls, Class) for name in methods)


def direct_calls(trace: Trace) -> Iterator[Call]:
    """Yield the calls that the source spells. What a library then calls back has the same site, and is left out."""
    for call in trace.all_calls:
        if isinstance(call.site.node, cst.Call) and all(outer.site != call.site for outer in call.context.stack[-1:]):
            yield call


def reads_attribute(trace: Trace, *names: str) -> bool:
    """Return whether the program reads one of these attributes, of whatever object but a library's module."""
    nodes = (each.site.node for each in trace.evaluations if not isinstance(each.value, External))
    is_read = any(isinstance(node, cst.Attribute) and node.attr.value in names for node in nodes)
    return is_read or spells_attribute(trace, *names)


def spells_attribute(trace: Trace, *names: str) -> bool:
    """Return whether a string names one of these attributes, for `format` or for `getattr` and its kin."""
    field = re.compile(rf"\{{[\w.\[\]]*\.(?:{'|'.join(names)})\b")
    strings = known_strings(trace)
    paths = (str(literal(path)) for call in trace.calls("operator.attrgetter") for path in call.args)
    return (
        any(taker_of(each.site) in ("getattr", "hasattr") for name in names for each in strings.get(name, ()))
        or any(part in names for path in paths for part in path.split("."))
        or any(map(field.search, strings))
    )


def reads_static_shapes(trace: Trace) -> bool:
    """Return whether the program reads the shape that any tensor has in its graph."""
    return reads_attribute(trace, "shape", "get_shape") or bool(trace.calls("keras.backend.int_shape"))


def taker_of(argument: Site) -> str:
    """Return how the call that gets the expression spells its function, or nothing if there is no such call."""
    call = argument.parent and argument.parent.parent
    return call.at(call.node.func).text if call and isinstance(call.node, cst.Call) else ""


def calls_ending(trace: Trace, endings: tuple[str, ...]) -> Iterator[Call]:
    """Yield the calls whose function or method has one of these endings, whatever its module or object."""
    return (call for call in trace.all_calls if (call.method or call.name).endswith(endings))


class Runs:
    """Every run of some code in one trace, with what the functions that it calls do."""

    def __init__(self, trace: Trace, code: Code) -> None:
        self.trace = trace
        self.code = [code] if isinstance(code, Site) else list(code)
        self.sites = sites_within(self.code)
        self._fragments = {site.fragment for site in self.code}
        self._calls_from_here: dict[tuple[Call, ...], bool] = {}

    def includes(self, event: Event) -> bool:
        if (stack := event.context.stack) not in self._calls_from_here:
            self._calls_from_here[stack] = any(call.site in self.sites for call in stack)
        return self._calls_from_here[stack] or (event.site.fragment in self._fragments and event.site in self.sites)

    def among(self, events: Iterable[AnyEvent]) -> list[AnyEvent]:
        return [event for event in events if self.includes(event)]

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        return self.among(self.trace.evaluations)

    @cached_property
    def calls(self) -> list[Call]:
        return self.among(self.trace.all_calls)

    @cached_property
    def starts(self) -> list[Evaluation]:
        """The first evaluation of each run. A `while` that tests its condition again does not start anew."""
        own = [each for each in self.evaluations if each.site in self.sites]
        return [
            each
            for each in own
            if each.site == own[0].site and not any(outer.loop.site in self.sites for outer in each.context.passes)
        ]
