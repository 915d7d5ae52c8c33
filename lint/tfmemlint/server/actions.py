"""A worker's jobs: code actions. They always see the file's importers, which may rule a fix out."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate

from tfmemlint.findings import Edit, Finding, Fix
from tfmemlint.fix.guarantees import Refused, require_sound, safely_edited
from tfmemlint.fix.passes import fix
from tfmemlint.report.lsp import Converter, Json
from tfmemlint.server.diagnostics import editor_findings
from tfmemlint.server.snapshot import Snapshot
from tfmemlint.server.worker import interruptible_check
from tfmemlint.source.document import Document
from tfmemlint.source.files import Files
from tfmemlint.suppressions import ignore_edit

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.tfmemlint"


def quick_fixes(snapshot: Snapshot, path: str, uri: str, lines: range) -> list[Json]:
    report = interruptible_check(snapshot.request([path]))
    converter = snapshot.converter(report.files)
    return [
        action
        for finding in editor_findings(report)
        if converter.uri(finding.span) == uri and touches(converter.range(finding.span), lines)
        for action in _actions(finding, converter)
    ]


def fix_all(snapshot: Snapshot, path: str) -> list[Json]:
    """What `--fix` does to this file alone."""
    request = snapshot.request([path])
    edits = [
        edit
        for change in fix(request, unsafe=False, check=interruptible_check).changes
        for cell in snapshot.buffers[path]
        for edit in _differences(change.before.document(cell), change.after.document(cell))
    ]
    if not edits:
        return []
    edit = snapshot.converter(Files(request.buffers)).workspace_edit(edits)
    return [{"title": "Apply all of tfmemlint's safe fixes", "kind": FIX_ALL, "edit": edit}]


def touches(place: Json, lines: range) -> bool:
    return bool(place["start"]["line"] < lines.stop and lines.start <= place["end"]["line"])


def _actions(finding: Finding, converter: Converter) -> Iterator[Json]:
    common = {"kind": QUICK_FIX, "diagnostics": [converter.diagnostic(finding)]}
    if finding.fix and _is_applicable(finding.fix, converter.files):
        title, is_safe = finding.fix.title, finding.fix.safety == "safe"
        if not is_safe:
            title += f" (unsafe: {finding.fix.risk})" if finding.fix.risk else " (unsafe)"
        yield common | {"title": title, "isPreferred": is_safe, "edit": converter.workspace_edit(finding.fix.edits)}
    if edit := ignore_edit(finding, converter.files):
        yield common | {"title": f"Ignore {finding.rule} on this line", "edit": converter.workspace_edit([edit])}


def _is_applicable(offered: Fix, files: Files) -> bool:
    edits = dict.fromkeys(offered.edits)
    try:
        require_sound(edits, files)
        for path in {edit.span.path for edit in edits}:
            safely_edited(files.read(path), [edit for edit in edits if edit.span.path == path])
    except Refused:
        return False
    return bool(edits)


def _differences(before: Document, after: Document) -> Iterator[Edit]:
    """Only the lines that change, so that the cursor, marks and folds stay where they are."""
    old, new = before.text.splitlines(keepends=True), after.text.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, old))]
    for tag, first, last, new_first, new_last in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield Edit(before.span(starts[first], starts[last]), "".join(new[new_first:new_last]))
