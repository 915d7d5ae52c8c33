"""Walks statements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import libcst as cst

from tfmemlint.interpreter.loops import Loops
from tfmemlint.interpreter.machine import CellWrite
from tfmemlint.libraries.assumed_values import as_assumed
from tfmemlint.model.conditions import choose, widen
from tfmemlint.model.definitions import Binding, Function, Manager, is_plain
from tfmemlint.model.exits import BREAKS, CONTINUES, RETURNS, STAYS, Exit, ProgramEndsError, merge_exits
from tfmemlint.model.values import (
    ABSENT,
    FALSE,
    NONE,
    TRUE,
    Choice,
    Const,
    Dict,
    Seq,
    Slice,
    Unknown,
    Value,
    options,
)
from tfmemlint.source.fragment import Site

RETURNED = "<returned>"
_Handler = cst.ExceptHandler | cst.ExceptStarHandler


class Statements(Loops, ABC):
    _raises: list[list[CellWrite]] | None = None  # inside `try`: what was written on each path that raised

    @abstractmethod
    def import_names(self, text: str) -> None: ...

    @abstractmethod
    def make_class(self, node: cst.ClassDef, body: Callable[[], object]) -> Value: ...

    def block(self, statements: Sequence[cst.CSTNode], start: int = 0) -> Exit:
        for position in range(start, len(statements)):
            node = statement = statements[position]
            if type(node) is cst.SimpleStatementLine and len(node.body) == 1:
                self.step()
                node = node.body[0]
            walk = _WALKERS.get(type(node))
            try:
                outcome = walk(self, node) if walk else None
            except ProgramEndsError as end:
                if end.raised and self._raises is not None:
                    self._raises.append(list(self._log.values()))
                raise
            if outcome is None or outcome.leaves is FALSE:
                continue
            if outcome.leaves is TRUE or position + 1 == len(statements):
                return outcome
            return self._unless_left(statement, outcome, partial(self.block, statements, position + 1))
        return STAYS

    def _unless_left(self, node: cst.CSTNode, outcome: Exit, rest: Callable[[], Exit]) -> Exit:
        """Walks what follows a statement, on the paths on which that did not leave."""
        return merge_exits(outcome.leaves, *self.fork(outcome.leaves, self.site(node), lambda: outcome, rest))

    def bind(self, name: str, value: Value, site: Site | None = None) -> None:
        scope = self.context.scope
        if scope.outer:
            scope = scope.outer.get(name, scope)
        self.write(scope.cells, name, value)
        scope.history.append(tuple.__new__(Binding, (len(self.events), name, value, site)))  # its constructor is slow

    def assign(self, target: cst.BaseExpression, value: Value) -> None:
        """Assigning ABSENT deletes."""
        site = self.site(target)
        if type(target) is cst.Name:
            self.bind(target.value, self._assumed(site, target.value, value), site)
        elif type(target) is cst.Attribute:
            name = target.attr.value
            self.set_attribute(self.evaluate(target.value), name, self._assumed(site, name, value), site)
        elif type(target) is cst.Subscript:
            self.set_item(self.evaluate(target.value), self.subscript_key(target), value, site)
        elif isinstance(target, (cst.Tuple, cst.List)):
            self._assign_each(target.elements, value, site)

    def _assumed(self, site: Site, word: str, value: Value) -> Value:
        """What is given to a variable or attribute whose name ends in this word, unless the user assumes another."""
        return as_assumed(self.trace, site, value) if word in self.project.assumed_words else value

    def _assign_each(self, targets: Sequence[cst.BaseElement], value: Value, site: Site) -> None:
        if value is ABSENT:
            values = [ABSENT] * len(targets)
        elif isinstance(value, Choice):
            return self.for_each_option(value, lambda option: self._assign_each(targets, option, site))
        elif stars := [place for place, target in enumerate(targets) if type(target) is cst.StarredElement]:
            whole = Seq(self.elements(value, site)) if isinstance(value, (Dict, Const)) else value
            before, after = stars[0], len(targets) - stars[0] - 1
            rest = self.item(whole, Slice(Const(before), Const(-after or None)), site)
            values = [self.item(whole, Const(place), site) for place in (*range(before), *range(-after, 0))]
            values.insert(before, Seq(rest.items) if isinstance(rest, Seq) else Unknown(sources=(value,)))
        else:
            values = self.unpack(value, len(targets), site)
        for target, part in zip(targets, values, strict=True):
            self.assign(target.value, part)
        return None

    def _line(self, node: cst.SimpleStatementLine) -> Exit:
        self.step()
        return self.block(node.body)

    def _expression(self, node: cst.Expr) -> None:
        if type(node.value) is not cst.SimpleString:
            self.evaluate(node.value)
        if type(node.value) is cst.Tuple and re.match(r"exec\b", self.site(node.value).text):
            self.trace.finished = False  # Python 2's statement, which is parsed as a tuple

    def _assignment(self, node: cst.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target.target, value)

    def _annotated(self, node: cst.AnnAssign) -> None:
        if isinstance(node.target, cst.Name):
            self.context.scope.annotated[node.target.value] = self.site(node.annotation.annotation)
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def _augmented(self, node: cst.AugAssign) -> None:
        left, right, site = self.evaluate(node.target), self.evaluate(node.value), self.site(node)
        name = type(node.operator).__name__.removesuffix("Assign")
        if (result := self.in_place(name, left, right, site)) is not None:
            self.assign(node.target, result)

    def _return(self, node: cst.Return) -> Exit:
        self.write(self.context.scope.cells, RETURNED, self.evaluate(node.value) if node.value else NONE)
        return RETURNS

    def _raise(self, node: cst.Raise) -> None:
        exception = node.exc.func if isinstance(node.exc, cst.Call) else node.exc
        raise ProgramEndsError(raised=not (isinstance(exception, cst.Name) and exception.value == "SystemExit"))

    def _outer_names(self, node: cst.Global | cst.Nonlocal) -> None:
        scope = self.context.scope
        for item in node.names:
            name = item.name.value
            enclosing = (level for level in scope.chain() if level is not scope and name in level.cells)
            home = next(enclosing, scope) if isinstance(node, cst.Nonlocal) else scope.module.scope
            scope.outer[name] = home

    def _if(self, node: cst.If) -> Exit:
        self.step()
        condition = self.evaluate(node.test)
        if type(condition) is Const:
            return self.block(node.body.body) if condition.value else self._optional(node.orelse)
        then, otherwise = partial(self.block, node.body.body), partial(self._optional, node.orelse)
        return merge_exits(condition, *self.fork(condition, self.site(node), then, otherwise))

    def _optional(self, clause: cst.If | cst.Else | cst.Finally | None) -> Exit:
        if type(clause) is cst.If:
            return self._if(clause)
        return self.block(clause.body.body) if clause else STAYS

    def _for(self, node: cst.For) -> Exit:
        def body(item: Value) -> Exit:
            self.assign(node.target, item)
            return self.block(node.body.body)

        return self._loop_else(node, self.for_loop(self.site(node), self.evaluate(node.iter), body))

    def _while(self, node: cst.While) -> Exit:
        return self._loop_else(node, self.while_loop(node, lambda: self.block(node.body.body)))

    def _loop_else(self, node: cst.For | cst.While, outcome: Exit) -> Exit:
        if not node.orelse:
            return outcome
        unbroken = partial(self._maybe, node, lambda: self._optional(node.orelse), lambda: STAYS)
        return self._unless_left(node, outcome, unbroken)

    def _maybe(self, node: cst.CSTNode, then: Callable[[], Exit], otherwise: Callable[[], Exit]) -> Exit:
        condition = Unknown("it depends on whether an exception is raised or a loop is left")
        return merge_exits(condition, *self.fork(condition, self.site(node), then, otherwise))

    def _with(self, node: cst.With) -> Exit:
        self.step()
        outer = self.context
        try:
            for item in node.items:
                value = self._enter(self.evaluate(item.item), self.site(item.item))
                if item.asname:
                    self.assign(item.asname.name, value)
            return self.block(node.body.body)
        finally:
            self.context = outer

    def _enter(self, manager: Value, site: Site) -> Value:
        entered: tuple[Value, ...] = (manager,)
        if isinstance(manager, Manager):
            entered, manager = manager.scopes, manager.value
        elif method := self.own_method(manager, "__enter__"):
            manager = self.call(method, site)
        elif isinstance(manager, Choice) and any(isinstance(option, Manager) for option in options(manager)):
            inner = [scope for option in options(manager) if isinstance(option, Manager) for scope in option.scopes]
            entered, manager = tuple(Choice(Unknown(), scope, Unknown()) for scope in inner), Unknown(sources=entered)
        self.context = self.context.in_with(*entered)
        return manager

    def _try(self, node: cst.Try | cst.TryStar) -> Exit:
        uncertain: list[CellWrite] = []

        def caught(handler: _Handler) -> Exit:
            for cells, key, before in uncertain:
                self.write(cells, key, widen(choose(Unknown(), cells.get(key, ABSENT), before)))
            if handler.name:
                self.assign(handler.name.name, Unknown())
            return self.block(handler.body.body)

        def handle(handlers: Sequence[_Handler], rest: Callable[[], Exit]) -> Exit:
            if not handlers:
                return rest()
            return self._maybe(handlers[0], lambda: caught(handlers[0]), lambda: handle(handlers[1:], rest))

        events, evaluated = len(self.events), len(self.evaluated)
        try:
            outcome = self._guarded(node, uncertain)
        except ProgramEndsError as end:
            if not node.handlers or not end.raised:
                self._optional(node.finalbody)
                raise
            outcome = handle(node.handlers[1:], lambda: caught(node.handlers[0]))
        else:
            is_sure = len(self.events) == events and _only_reads(node.body, self.evaluated[evaluated + 3 :: 4])
            is_import = _starts_with_import(node.body)
            handlers = () if is_sure or is_import else node.handlers
            outcome = handle(handlers, partial(self._unless_left, node, outcome, lambda: self._optional(node.orelse)))
            for handler in node.handlers if is_import else ():
                if lines := self._changed_settings(node, handler):
                    self._maybe(handler, partial(self.block, lines), lambda: STAYS)
        return self._unless_left(node, self._optional(node.finalbody), lambda: outcome)

    def _changed_settings(self, node: cst.Try | cst.TryStar, handler: _Handler) -> list[cst.CSTNode]:
        """The lines of a failed import's handler that change a value. The rest bind the imported things another way."""
        body, cells = self.site(node.body), self.context.scope.cells
        imported = {name.value for each in body.find(cst.ImportAlias) for name in body.at(each).find(cst.Name)}

        def changes(target: cst.BaseExpression) -> bool:
            if isinstance(target, cst.Name):
                return target.value not in imported and isinstance(cells.get(target.value), Const | Seq | Dict | Choice)
            return imported.isdisjoint(name.value for name in body.at(target).find(cst.Name))

        def targets(line: Site) -> Sequence[cst.BaseExpression]:
            plain = [each.target for each in line.find(cst.AssignTarget)]
            return plain + [each.target for each in line.find(cst.AugAssign)]

        return [line for line in handler.body.body if any(map(changes, targets(body.at(line))))]

    def _guarded(self, node: cst.Try | cst.TryStar, uncertain: list[CellWrite]) -> Exit:
        """Walks the body. If a path in it raises, a handler can't count on what the body writes."""
        outer = self._raises
        raises: list[list[CellWrite]] = []
        self._raises = raises
        try:
            with self.watching() as log:
                return self.block(node.body.body)
        finally:
            self._raises = outer
            if raises:
                changes = {(id(each.cells), each.key): each for path in (*raises, log.values()) for each in path}
                uncertain += [change for change in changes.values() if change.cells.born < log.start]
                if outer is not None:
                    outer.append(uncertain)

    def _match(self, node: cst.Match) -> Exit:
        subject = self.evaluate(node.subject)

        def attempt(cases: Sequence[cst.MatchCase]) -> Exit:
            if not cases:
                return STAYS
            site, pattern = self.site(cases[0]), cases[0].pattern
            condition: Value = Unknown("it may not match")
            if isinstance(pattern, cst.MatchValue) and not cases[0].guard:
                condition = self.compare(cst.Equal, subject, self.evaluate(pattern.value), site)
            elif isinstance(pattern, cst.MatchAs) and not pattern.pattern and not cases[0].guard:
                condition = TRUE
            captures = [each.name for each in site.at(pattern).find(cst.MatchAs)]
            captures += [each.name for each in site.at(pattern).find(cst.MatchStar)]
            captures += [each.rest for each in site.at(pattern).find(cst.MatchMapping)]
            for capture in filter(None, captures):
                self.assign(capture, Unknown(sources=(subject,)))
            arms = self.fork(condition, site, lambda: self.block(cases[0].body.body), lambda: attempt(cases[1:]))
            return merge_exits(condition, *arms)

        return attempt(node.cases)

    def _function(self, node: cst.FunctionDef) -> None:
        scope = self.context.scope
        self.bind(node.name.value, self.define(Function(node.name.value, self.fragment, scope, node)), self.site(node))

    def _class(self, node: cst.ClassDef) -> None:
        self.bind(node.name.value, self.make_class(node, lambda: self.block(node.body.body)), self.site(node))

    def _import(self, node: cst.Import | cst.ImportFrom) -> None:
        self.import_names(self.fragment.code_of(node))

    def _delete(self, node: cst.Del) -> None:
        self.assign(node.target, ABSENT)

    def _assert(self, node: cst.Assert) -> None:
        condition = self.evaluate(node.test)
        self.trace.assertions.append(condition)


def _only_reads(body: cst.BaseSuite, values: Sequence[Value]) -> bool:
    """Whether a block is one assignment or `return` whose values are all known. What would raise is unknown."""
    line = body.body[0]
    first = line.body[0] if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1 else line
    is_simple = len(body.body) == 1 and isinstance(first, (cst.Assign, cst.Return))
    return is_simple and all(isinstance(value, (Const, Seq, Dict)) or is_plain(value) for value in values)


def _starts_with_import(body: cst.BaseSuite) -> bool:
    first = body.body[0]
    return isinstance(
        first.body[0] if isinstance(first, cst.SimpleStatementLine) else first, (cst.Import, cst.ImportFrom)
    )


_WALKERS: dict[type[cst.CSTNode], Callable[[Statements, Any], Exit | None]] = {
    cst.SimpleStatementLine: Statements._line,
    cst.Expr: Statements._expression,
    cst.Assign: Statements._assignment,
    cst.AnnAssign: Statements._annotated,
    cst.AugAssign: Statements._augmented,
    cst.Return: Statements._return,
    cst.Break: lambda self, node: BREAKS,
    cst.Continue: lambda self, node: CONTINUES,
    cst.Raise: Statements._raise,
    cst.Global: Statements._outer_names,
    cst.Nonlocal: Statements._outer_names,
    cst.If: Statements._if,
    cst.For: Statements._for,
    cst.While: Statements._while,
    cst.With: Statements._with,
    cst.Try: Statements._try,
    cst.TryStar: Statements._try,
    cst.Match: Statements._match,
    cst.FunctionDef: Statements._function,
    cst.ClassDef: Statements._class,
    cst.Import: Statements._import,
    cst.ImportFrom: Statements._import,
    cst.Del: Statements._delete,
    cst.Assert: Statements._assert,
}
