"""How code at some place can refer to a value or a library, for messages and fixes."""

import re
from itertools import count

import libcst as cst

from tfmemlint.analysis.definitions import Deferred, Instance, Module
from tfmemlint.analysis.events import Event
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import External, Opaque, Value
from tfmemlint.frameworks.table import canonical
from tfmemlint.source.lexing import skeleton


def visible_names(event: Event) -> dict[str, Value]:
    """What each name was last bound to, as the event's own code sees it. Inner and later names come last."""
    visible: dict[str, Value] = {}
    for scope in reversed(list(event.context.scope.chain())):
        for binding in scope.history:
            if binding.time <= event.time:
                visible.pop(binding.name, None)
                value = binding.value
                visible[binding.name] = value.value if isinstance(value, Deferred) and value.value else value
    return visible


def name_for(trace: Trace, value: Value, event: Event) -> str | None:
    """An expression, such as `config`, `self.config` or `FLAGS.gpu`, that gives the value at the event's place."""
    held = visible_names(event)
    for name, candidate in reversed(held.items()):
        if candidate is value:
            return name
    for name, owner in reversed(held.items()):
        attributes = dict(owner.scope.cells) if isinstance(owner, Module) else {}
        if isinstance(owner, Opaque):
            attributes = {} if isinstance(owner, Instance) else {**owner.parts, **owner.attrs}
            attributes |= {s.key: s.value for s in trace.stores if s.target is owner and s.time < event.time}
        for attribute, candidate in attributes.items():
            if candidate is value and isinstance(attribute, str) and attribute.isidentifier():
                return f"{name}.{attribute}"
    return None


def module_alias(event: Event, module: str) -> tuple[str, str] | None:
    """The name under which the event's code has a library, by canonical name, and the path that it was imported by."""
    for name, value in reversed(visible_names(event).items()):
        spelled = (
            value.spelled if isinstance(value, External) else value.imported if isinstance(value, Deferred) else ""
        )
        if spelled and canonical(spelled) == module:
            return name, spelled
    return None


def tensorflow_alias(event: Event) -> str | None:
    found = module_alias(event, "tf")
    return found[0] if found else None


def fresh_name(trace: Trace, event: Event, wanted: str) -> str:
    """A name that the event's file does not use yet."""
    source = trace.project.read(event.site.path)
    words = {
        word for document in source.documents.values() for word in re.findall(r"(?<![.\w])\w+", skeleton(document.text))
    }
    candidates = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in candidates if name not in words)


def can_move_up(trace: Trace, event: Event, target: Event, harmless: tuple[str, ...] = ()) -> bool:
    """Whether all that the event's statement reads is the same at the target, and it calls only `harmless` names."""
    statement = event.site.statement
    then, now = visible_names(target), visible_names(event)
    names = {name.value for name in statement.find(cst.Name)}
    stored = {store.key for store in trace.stores if target.time <= store.time < event.time}
    return (
        all(statement.at(call.func).text in harmless for call in statement.find(cst.Call))
        and all(then.get(name) is now.get(name) for name in names)
        and not names & stored
    )
