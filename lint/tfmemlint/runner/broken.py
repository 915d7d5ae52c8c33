"""The files that keep the named ones from being checked, since they can't be read or parsed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmemlint.errors import SourceError
from tfmemlint.findings import Finding, Label, Position, Span
from tfmemlint.runner.jobs import Result, syntax_error
from tfmemlint.source.discovery import Selection
from tfmemlint.source.files import Files
from tfmemlint.source.kinds import kind_of


def broken_files(selection: Selection, results: Sequence[Result], files: Files) -> list[Finding]:
    """One finding for each. If the file was not named, the finding points at a named program that needs it."""
    named, found = set(selection.files), {}
    for result in sorted(results, key=lambda result: result.path in named):
        start = Span(result.path, None, Position(1, 1), Position(1, 1))
        for error in result.errors:
            is_elsewhere = error.span.path not in named
            found[error.span.path] = replace(error, related=(Label(start, "needed here"),)) if is_elsewhere else error
    traced = {path for result in results for path in (result.path, *result.launched)}
    return [*found.values(), *_misparsed(sorted(traced.intersection(selection.named) - found.keys()), files)]


def _misparsed(paths: Sequence[str], files: Files) -> Iterator[Finding]:
    """A trace parses only what it enters, but a file that is named by itself is checked whole."""
    for path in paths:
        if kind_of(path) == "python":
            from tfmemlint.source.syntax import require_parsable

            try:
                require_parsable(files.read(path).document(None))
            except SourceError as error:
                yield syntax_error(error)
