"""How code at some place can refer to a value or a library, for messages and fixes."""

import re
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from itertools import count

import libcst as cst

from tfmemlint.libraries.table import canonical
from tfmemlint.model.definitions import Class, Deferred, Instance, Module
from tfmemlint.model.events import Event, Store
from tfmemlint.model.trace import Trace, per_trace
from tfmemlint.model.values import ABSENT, External, Opaque, Value, options
from tfmemlint.queries.bindings import bound_variables
from tfmemlint.queries.exceptions import can_be_skipped, is_in_other_try
from tfmemlint.queries.releases import release
from tfmemlint.queries.strings import known_strings
from tfmemlint.queries.sure_names import is_in_thread, is_sure, is_surely_imported, star_imported
from tfmemlint.source.document import Document
from tfmemlint.source.fragment import Site
from tfmemlint.source.lexing import skeleton

_MAX_DOTS = 2


def visible_names(event: Event, bound_by: int | None = None) -> dict[str, Value]:
    """What each name was last bound to, as the event's own code sees it. Inner and later names come last."""
    visible: dict[str, Value] = {}
    for scope in reversed(list(event.context.scope.chain())):
        if scope.parent:
            own = {binding.name for binding in scope.history}.difference(scope.outer)
            hidden = own if scope.parent.parent else own | _local_names(event)
            visible = {name: value for name, value in visible.items() if name not in hidden}
        for binding in scope.history:
            if binding.time <= (bound_by or event.time):
                visible.pop(binding.name, None)
                value = binding.value
                visible[binding.name] = value.value if isinstance(value, Deferred) and value.value else value
    return visible


def name_for(trace: Trace, value: Value, event: Event) -> str | None:
    """The shortest expression, such as `config`, `FLAGS.gpu` or `self.options.gpus`, for the value at the event."""
    reachable = list(reversed(visible_names(event).items()))
    for dots in range(_MAX_DOTS + 1):
        holding = (name for name, held in reachable if held is value)
        if name := next((name for name in holding if is_sure(trace, name.partition(".")[0], event)), None):
            return name
        reachable = [
            (f"{name}.{attribute}", held)
            for name, owner in (reachable if dots < _MAX_DOTS else ())
            for attribute, held in _attributes(trace, owner, event).items()
            if isinstance(attribute, str) and attribute.isidentifier() and not attribute.startswith("__")  # mangled
        ]
    return None


def are_builtins(event: Event, *names: str) -> bool:
    """Returns whether the event's code has given none of these names of Python's another meaning."""
    return {*visible_names(event), *_local_names(event)}.isdisjoint(names)


def _local_names(event: Event) -> set[str]:
    """Returns the names that the functions around the event assign anywhere. They hide globals from the start."""
    functions = (site for site in event.site.ancestors() if isinstance(site.node, cst.FunctionDef))
    declared = (scope.outer for scope in event.context.scope.chain())
    return set().union(*map(_assigned_in, functions)).difference(*declared)


@lru_cache(maxsize=256)
def _assigned_in(function: Site) -> set[str]:
    return bound_variables(function.at(cst.ensure_type(function.node, cst.FunctionDef).body))


def _attributes(trace: Trace, owner: Value, event: Event) -> Mapping[Hashable, Value]:
    if isinstance(owner, Module | Class):
        skippable = {each.name: each.site and is_in_other_try(each.site, event) for each in owner.scope.history}
        return {name: held for name, held in owner.scope.cells.items() if not skippable.get(str(name))}
    if not isinstance(owner, Opaque) or (isinstance(owner, Instance) and "__getstate__" in owner.cls.scope.cells):
        return {}
    held = dict(owner.cls.scope.cells if isinstance(owner, Instance) else owner.parts | owner.attrs)
    stored: dict[Hashable, set[Value]] = {}
    for store in _stores(trace).get(owner, ()):
        stored.setdefault(store.key, set()).update((store.value, *options(store.value)))
        if store.time < event.time:
            held[store.key] = store.value if store.accompanies(event) and not can_be_skipped(store, event) else ABSENT
        elif is_in_thread(event):
            held[store.key] = ABSENT
    # A change through `__dict__` leaves no event, so it may come at any time.
    last = ((name, set(options(value)) or {ABSENT}) for name, value in owner.attrs.items() if name in stored)
    return held | {name: ABSENT for name, values in last if not values <= stored[name]}


@per_trace
def _stores(trace: Trace) -> dict[Value, list[Store]]:
    by_target: dict[Value, list[Store]] = {}
    for store in trace.stores:
        by_target.setdefault(store.target, []).append(store)
    return by_target


def _imports(event: Event) -> Iterator[tuple[str, str]]:
    """Each name that stands for something imported, with its path. The latest comes first."""
    for name, value in reversed(visible_names(event).items()):
        if isinstance(value, External):
            yield name, value.spelled
        elif isinstance(value, Deferred) and value.imported:
            yield name, value.imported


def module_alias(event: Event, module: str) -> tuple[str, str] | None:
    """The name under which the event's code has a library, by canonical name, and the path that it was imported by."""
    return next(((name, spelled) for name, spelled in _imports(event) if canonical(spelled) == module), None)


def spelling(event: Event, path: str) -> str | None:
    """How the event's code can reach this very path, as `K.set_session` does `keras.backend.set_session`."""
    reaching = ((name, spelled) for name, spelled in _imports(event) if f"{path}.".startswith(f"{spelled}."))
    return min((name + path.removeprefix(spelled) for name, spelled in reaching), key=len, default=None)


def tensorflow_alias(event: Event) -> str | None:
    found = module_alias(event, "tf")
    return found[0] if found else None


def v1_name(trace: Trace, event: Event, name: str) -> str | None:
    """How the event's code can spell a name of TensorFlow 1, such as `ConfigProto`."""
    if imported := module_alias(event, f"tf.{name}"):
        return imported[0]
    alias, spelled = module_alias(event, "tf") or ("tf" if "tf" in trace.unbound else "", "")
    if not alias or not is_surely_imported(trace, alias, event):
        return None
    text = event.site.document.text
    is_newer = release(trace) >= (2,) and spelled.startswith("tensorflow") and "compat.v1" not in spelled
    return f"{alias}.compat.v1.{name}" if is_newer or f"{alias}.compat.v1." in text else f"{alias}.{name}"


def fresh_name(trace: Trace, event: Event, wanted: str) -> str:
    """Return a name that is not used yet in the event's file, or in one that may import all of its names."""
    project, path = trace.project, event.site.path
    importers = project.index.dependents([path]) if path in project.index.importers else ()
    starring = (other for other in importers if any(each.member == "*" for each in project.summary(other).imports))
    words = [_names_in(document) for each in {path, *starring} for document in project.read(each).documents.values()]
    words.append(frozenset(map(str, star_imported(event.context.scope.module))))
    asked = (text for text, uses in known_strings(trace).items() if any(each.site.path != path for each in uses))
    words.append(frozenset(asked))  # as by `getattr`
    candidates = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in candidates if not any(name in used for used in words))


@lru_cache(maxsize=256)
def _names_in(document: Document) -> frozenset[str]:
    return frozenset(re.findall(r"(?<![.\w])\w+", skeleton(document.with_newlines)))
