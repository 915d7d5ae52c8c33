"""Walks modules, and follows imports between them. A definition is only parsed once something needs it."""

import builtins
import os
from collections.abc import Iterable
from functools import partial

import libcst as cst

from tfmemlint.base.errors import SourceError
from tfmemlint.interpreter.calls import Calls
from tfmemlint.libraries import environment, keras_setup
from tfmemlint.libraries.declared import declared_name
from tfmemlint.libraries.gpu_init_table import measured_levels
from tfmemlint.libraries.handlers import SINGLETONS, load_handlers
from tfmemlint.libraries.table import canonical
from tfmemlint.model.conditions import present
from tfmemlint.model.definitions import Deferred, Function, Module, Scope
from tfmemlint.model.exits import ProgramEndsError
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import ABSENT, Const, External, Unknown, Value
from tfmemlint.source.imports import Import, statement_imports
from tfmemlint.source.outline import Piece

# What `from x import *` gives is only guessed for names that the table knows.
_STARRED_BY_PATTERN = ("keras.layers", "keras.optimizers", "keras.applications")


class Interpreter(Calls):
    def __init__(self, trace: Trace) -> None:
        self.main = Module(trace.path, is_main=trace.kind != "open")
        super().__init__(trace, self.main)
        load_handlers()
        self.modules = {trace.path: self.main}
        self.search_path: list[str] = []  # what the program adds to sys.path
        self._externals: dict[str, Value] = {}

    def external(self, spelled: str) -> Value:
        if spelled not in self._externals:
            name = canonical(spelled)
            if spelled.startswith("tensorflow.keras"):
                keras_setup.choose_tf_keras(self)
            if name in SINGLETONS and spelled != name:
                return self.external(name)
            self._externals[spelled] = SINGLETONS[name](self) if name in SINGLETONS else External(name, spelled)
        return self._externals[spelled]

    def load(self, module: Module) -> None:
        if module.started or not module.path.endswith(".py"):
            return
        with self.aside(module):
            try:
                self.run(module)
            except SourceError as error:
                self.project.errors.append(error)
                self.trace.finished = False
                module.stars.append(Unknown("its module can't be read"))
            except ProgramEndsError:
                module.stars.append(Unknown("its module raises"))

    def run(self, module: Module, whole: bool = True) -> None:
        module.started = True
        outline = module.outline = self.project.outline(module.path)
        self.trace.loaded.append(module.path)
        module.divides_like_python2 = outline.python2
        if outline.broken_cells:
            self.trace.finished = False
            self.project.notes += outline.broken_cells
        name = "__main__" if module.is_main else os.path.basename(module.path).removesuffix(".py")
        module.scope.cells.update(__name__=Const(name), __file__=Const(module.path))
        self._run_pieces(outline.pieces if whole else outline.self_contained, module)

    def _run_pieces(self, pieces: Iterable[Piece], module: Module) -> None:
        scope = self.context.scope
        for piece in pieces:
            self.fragment = piece.fragment
            match piece.kind:
                case "import":
                    self.import_names(piece.fragment.text)
                case "function" | "class" | "literal":
                    self.bind(piece.name, Deferred(partial(self.define_piece, piece, scope), piece))
                    if piece.definition_calls and self._acts_when_defined(piece, module):
                        self.lookup(piece.name, scope)
                case "environment" | "command":
                    environment.run_magic(self, piece)
                case _ if piece.kind == "code" or module.is_main:
                    self.block(piece.fragment.statements)

    def _acts_when_defined(self, piece: Piece, module: Module) -> bool:
        """Whether defining it may do more than bind its name, such as register it or wake the GPUs."""
        if self.trace.kind == "open":
            return False
        if piece.decorated and module.is_main and not self.context.scope.cls:
            return True
        for called in piece.definition_calls:
            first, dot, rest = called.partition(".")
            bound = module.scope.cells.get(first)
            if isinstance(bound, Deferred) and bound.imported:
                row = self.table.lookup(name := canonical(bound.imported + dot + rest))
                if row.wakes or row.tags:
                    return True
                if name.startswith(("tf.", "keras.")) and set(measured_levels(name).values()) != {"nothing"}:
                    return True
            elif bound is not None or (module.stars and not hasattr(builtins, first)):
                return True
        return False

    def _declared(self, names: tuple[str, ...], module: Module, name: str) -> Value | None:
        """One of the project's definitions that the settings name, as if it were a library's."""
        declared = declared_name(names, self.project.root, module.path, name)
        return self.external(declared) if declared else None

    def define_piece(self, piece: Piece, scope: Scope) -> Value:
        if not scope.cls and (row := self._declared(self.project.settings.api_calls, scope.module, piece.name)):
            return row
        with self.aside(scope.module):
            self.context, self.fragment = self.context.in_scope(scope), piece.fragment
            node = piece.fragment.statements[0]
            if isinstance(node, cst.ClassDef):
                return self.make_class(node, lambda: self._run_class_body(piece, scope.module))
            if isinstance(node, cst.FunctionDef):
                return self.define(Function(piece.name, piece.fragment, scope, node))
            assert isinstance(node, cst.SimpleStatementLine)
            line = node.body[0]
            return self.evaluate(line.value) if isinstance(line, (cst.Assign, cst.Expr)) else Unknown()

    def _run_class_body(self, piece: Piece, module: Module) -> None:
        # A setter is defined under its getter's name.
        self._run_pieces(
            (m for m in piece.members if not m.definition_calls & {f"{m.name}.setter", f"{m.name}.deleter"}), module
        )
        self.fragment = piece.fragment

    def import_names(self, text: str) -> None:
        importer = self.context.scope.module
        for each in statement_imports(text):
            if each.module == "__future__":
                importer.divides_like_python2 &= each.member != "division"
                continue
            chain = self.project.resolve(each.module, importer.path, self.trace.path, tuple(self.search_path))
            if not chain:
                self._import_outside(each, importer)
                continue
            modules = [self._module(path) for path in chain]
            submodule = each.member and self.project.submodule(chain[-1], each.member)
            if self.trace.kind != "open":
                for module in (*modules, *([self._module(submodule)] if submodule else ())):
                    self.load(module)
            if each.member == "*":
                importer.stars.append(modules[-1])
            elif each.member:
                self.bind(each.bound_name, Deferred(partial(self.module_attribute, modules[-1], each.member)))
            else:
                self.bind(each.bound_name, modules[-1 if each.alias else 0])

    def _note_import(self, name: str) -> None:
        if keras_setup.imports_keras(name):
            keras_setup.choose_backend(self)
        self.trace.imported.add(name)

    def _import_outside(self, each: Import, importer: Module) -> None:
        self._note_import(f"{each.module}.{each.member}".rstrip("."))
        if each.module.startswith("."):
            self.bind(each.bound_name, Unknown("its module is missing"))
        elif each.member == "*":
            importer.stars.append(self.external(each.module))
        else:
            self.bind(each.bound_name, Deferred(partial(self.external, each.bound_path), imported=each.bound_path))

    def _module(self, path: str) -> Module:
        if path not in self.modules:
            self.modules[path] = Module(path)
        return self.modules[path]

    def module_at(self, path: str) -> Module:
        """Import one of the project's files by its path."""
        if self.trace.kind != "open":
            self.load(self._module(path))
        return self._module(path)

    def project_module(self, name: str) -> Module | None:
        """Import a module by its dotted name, if it is one of the project's."""
        chain = self.project.resolve(name, self.context.scope.module.path, self.trace.path, tuple(self.search_path))
        return [self.module_at(path) for path in chain][-1] if chain else None

    def outside_module(self, name: str) -> Value:
        """Import a library, or something in one, by its dotted name."""
        self._note_import(name)
        return self.external(name)

    def module_attribute(self, module: Module, name: str) -> Value:
        submodule = self.project.submodule(module.path, name)
        if submodule and not self.project.may_rebind(module.path, name):
            return self._module(submodule)
        if self.trace.kind == "open" and module is not self.main and not self.project.only_forwards(module.path, name):
            declared = self._declared(self.project.settings.declared_calls, module, name)
            return declared or module.unseen.setdefault(name, Unknown("it is in another module"))
        self.load(module)
        value = present(self.narrowed(module.scope.cells.get(name, ABSENT)))
        if isinstance(value, Deferred) and submodule and not value.compute and isinstance(value.value, Unknown):
            return self._module(submodule)  # the package imports its own submodule
        if value is not ABSENT:
            return self.lookup(name, module.scope)
        found = self._module(submodule) if submodule else self.starred_import(module.scope, name)
        return found or module.unseen.setdefault(name, Unknown(f"`{name}` is not defined in its module"))

    def starred_import(self, scope: Scope, name: str) -> Value | None:
        """Return what `from x import *` gives a name. A module that surely has it wins over one that only may."""
        return self._from_stars(scope.module, name, guess=False) or self._from_stars(scope.module, name, guess=True)

    def _from_stars(self, module: Module, name: str, guess: bool) -> Value | None:
        stars, module.stars = module.stars, []  # modules may star-import each other
        try:
            return next(filter(None, (self._starred(source, name, guess) for source in reversed(stars))), None)
        finally:
            module.stars = stars

    def _starred(self, source: Value, name: str, guess: bool) -> Value | None:
        if isinstance(source, External):
            value = self.external(f"{source.spelled}.{name}")
            by_pattern = guess and source.name in _STARRED_BY_PATTERN and name[0].isupper()
            return value if isinstance(value, External) and (by_pattern or self.table.lists(value.name)) else None
        if not isinstance(source, Module):
            return None
        self.load(source)
        if name in source.scope.cells:
            return self.module_attribute(source, name)
        return self._from_stars(source, name, guess)
