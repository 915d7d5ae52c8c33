"""The proof that every program and caller that can reach an edited line is known."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tfmemlint.base.errors import SourceError
from tfmemlint.base.findings import Edit
from tfmemlint.runner.jobs import Program
from tfmemlint.runner.launcher_texts import LauncherTexts
from tfmemlint.source.files import Files
from tfmemlint.source.index import ImportIndex
from tfmemlint.source.kinds import kind_of
from tfmemlint.source.lexing import DEFINITION, MAIN_GUARD, PROSE, enclosing_lines, skeleton

_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +\S+ +)?import\b(?: *\([^)]*\)|.*)")
_RUNS_SCRIPT = re.compile(r"(?m)^[ \t]*%run\b|\brun_(?:path|module)\(")
_LOADS_FILE = re.compile(r"\b(?:exec|execfile|load_source|spec_from_file_location|SourceFileLoader)\b")
_PACKAGING = ("pyproject.toml", "setup.cfg", "setup.py")


class _Region(NamedTuple):
    """A top-level function, a method, a class's own lines, or else the top level of a file."""

    path: str
    cell: int | None
    line: int  # of its `def` or `class`
    name: str = ""  # by which other code reaches it
    is_function: bool = False
    is_main: bool = False  # it lies under `if __name__ == "__main__"`


class Callers:
    """Follows the names of functions back from an edit, through all the files that import them."""

    def __init__(self, programs: Sequence[Program], index: ImportIndex, files: Files) -> None:
        self._programs, self._index, self._files = programs, index, files
        self._code: dict[tuple[str, int | None], list[str]] = {}
        self._file_risks: dict[str, str] = {}

    def unknown(self, edit: Edit, finders: Sequence[Program]) -> str:
        """Return a risk that names a way to the edited line that no trace took, or nothing if there is none."""
        if not all(finder.closed for finder in finders):
            return "not all the code that leads here could be followed"
        span = edit.span
        if span.path not in self._file_risks:
            self._file_risks[span.path] = self._file_risk(span.path)
        if self._file_risks[span.path] or kind_of(span.path) in ("launcher", "config"):
            return self._file_risks[span.path]
        start = self._place(span.path, span.cell, span.start.line, edit.text if span.start.column == 1 else "")
        known = [*finders, *(program for program in self._programs if program.whole and program.closed)]
        seen, pending = {start}, [start]
        while pending:
            place = pending.pop()
            if risk := self._risk(place, finders if place == start and not place.name else known):
                return risk
            new = set(self._mentions(place)) - seen if place.name else set()
            seen |= new
            pending += sorted(new, key=str)
        return ""

    def user_of(self, names: Sequence[str]) -> str:
        """Return a risk that names a file whose code spells one of these names, or nothing if there is none."""
        users = (path for path, summary in sorted(self._index.summaries.items()) if summary.uses_framework)
        for path in users if names else ():
            texts = (self._files.read(path).document(cell).text for cell in self._documents(path))
            code = "\n".join(skeleton(text) for text in texts if any(name in text for name in names))
            if name := next((name for name in names if name in code), None):
                return f"{os.path.basename(path)} uses `{name}`, and may notice the change"
        return ""

    def _file_risk(self, path: str) -> str:
        """Return a risk that holds for an edit anywhere in the file, or nothing if there is none."""
        if kind_of(path) == "config":
            return ""
        if kind_of(path) == "launcher":
            return self._launchers.reader_of_commands()
        if risk := self._launchers.user_of(path, self._importers(path)):
            return risk
        runner = next(self._runs_in_its_process(path), None)
        return f"{os.path.basename(runner)} runs a script in its own process, which was not followed" if runner else ""

    def _risk(self, place: _Region, known: Sequence[Program]) -> str:
        if not place.name:
            scripts = {place.path} if place.is_main else set(filter(self._is_script, self._importers(place.path)))
            others = scripts - {program.path for program in known}
            return f"{os.path.basename(min(others))} runs this code too, and may rely on it" if others else ""
        if not place.is_function:
            return ""
        entered = any(reach.holds(place.path, place.cell, place.line) for program in known for reach in program.reached)
        handed_on = any(
            reach.holds(place.path, place.cell, place.line)
            for program in known
            if program.whole
            for reach in program.escaped
        )
        if entered and not handed_on and not self._is_entry_point(place):
            return ""
        return f"`{place.name}` in {os.path.basename(place.path)} may have callers that were not followed"

    def _runs_in_its_process(self, path: str) -> Iterator[str]:
        """Yield the files that may run this one through `%run`, `runpy` or `exec`, and itself if it has a `%run`."""
        name = re.escape(os.path.basename(path).removesuffix(".py"))
        # A file that is loaded by its path is most often settings, beside its loader or below it.
        near = (each for each in self._index.summaries if path.startswith(os.path.dirname(each) + os.sep))
        loaders = sorted(each for each in near if each != path and kind_of(each) == "python")
        texts = ((each, self._files.read(each).text) for each in loaders if self._documents(each))
        yield from (
            each for each, text in texts if os.path.basename(path) in text and _LOADS_FILE.search(skeleton(text))
        )
        yield from (other for other, text in self._runners.items() if other == path or re.search(rf"\b{name}\b", text))

    @cached_property
    def _runners(self) -> dict[str, str]:
        """The text of each file that runs scripts in its own process."""
        texts = {
            path: "\n".join(self._files.read(path).document(cell).text for cell in self._documents(path))
            for path, summary in sorted(self._index.summaries.items())
            if kind_of(path) == "notebook" or any(each.module == "runpy" for each in summary.imports)
        }
        return {path: text for path, text in texts.items() if _RUNS_SCRIPT.search(text)}

    @cached_property
    def _launchers(self) -> LauncherTexts:
        paths = (path for path in sorted(self._index.summaries) if kind_of(path) == "launcher")
        return LauncherTexts({path: self._files.read(path).text for path in paths if self._documents(path)})

    def _is_script(self, path: str) -> bool:
        return self._index.summaries[path].has_main_guard or path not in self._index.importers

    def _importers(self, path: str) -> list[str]:
        """Return the file, and each that imports it, directly or not."""
        index = self._index
        return sorted(other for other in index.dependents([path]) if path in index.imported_by(other))

    def _is_entry_point(self, place: _Region) -> bool:
        """Return whether the package installs the function as a command, which calls it with its defaults."""
        module = os.path.basename(place.path).removesuffix(".py")
        has_parameters = f"{place.name}()" not in self._lines(place.path, place.cell)[place.line - 1]
        return has_parameters and bool(re.search(rf"\b{re.escape(module)}:{place.name}\b", self._packaging))

    @cached_property
    def _packaging(self) -> str:
        paths = (os.path.join(self._index.root, name) for name in _PACKAGING)
        return "\n".join(self._files.read(path).text for path in paths if self._documents(path))

    def _mentions(self, place: _Region) -> Iterator[_Region]:
        """Yield the places whose code spells the name, or an alias that an import gives it."""
        for path in self._importers(place.path):
            aliases = (each.alias for each in self._index.summaries[path].imports if each.member == place.name)
            names = re.compile(rf"(?<!def )(?<!class )\b(?:{'|'.join((place.name, *filter(None, aliases)))})\b")
            for cell in self._documents(path):
                lines = self._lines(path, cell)
                yield from (self._place(path, cell, at) for at, line in enumerate(lines, 1) if names.search(line))

    def _documents(self, path: str) -> list[int | None]:
        try:
            return list(self._files.read(path).documents)
        except SourceError:
            return []

    def _lines(self, path: str, cell: int | None) -> list[str]:
        """Return the lines of code without strings, comments and imports."""
        if (path, cell) not in self._code:
            text = self._files.read(path).document(cell).with_newlines
            text = PROSE.sub(lambda found: re.sub(".", "#", found[0]), text)
            self._code[path, cell] = _IMPORT.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")
        return self._code[path, cell]

    def _place(self, path: str, cell: int | None, line: int, new_text: str = "") -> _Region:
        """Return what holds a line. New text that starts the line belongs where its own indentation puts it."""
        lines = self._lines(path, cell)
        headers = enclosing_lines([*lines[: line - 1], new_text] if new_text.strip() else lines[:line])
        definitions = [(at, found) for at, text in headers if (found := DEFINITION.match(text))]
        if not definitions or definitions[0][0] != headers[0][0]:
            source = self._files.read(path).document(cell).lines
            return _Region(path, cell, 0, is_main=bool(headers and MAIN_GUARD.match(source[headers[0][0] - 1])))
        at, outer = definitions[0]
        if outer[1] == "def" or len(definitions) == 1:
            return _Region(path, cell, at, outer[2], outer[1] == "def")
        at, method = definitions[1]
        is_implicit = method[2].startswith("__") or method[2] in ("call", "build")  # using the class is enough
        return _Region(path, cell, at, outer[2] if is_implicit else method[2], True)
