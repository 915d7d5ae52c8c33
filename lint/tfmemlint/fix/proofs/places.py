"""The proofs that every fix needs, and that follow from where its edits lie."""

import re
from dataclasses import replace

import libcst as cst

from tfmemlint.base.findings import Edit, Fix
from tfmemlint.fix.proofs.listings import variables_are_unlisted
from tfmemlint.fix.proofs.proof import HOLDS, Proof, all_of, line_of, require, withhold_unless
from tfmemlint.fix.proofs.runs import direct_calls
from tfmemlint.libraries.table import is_known_library
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import External
from tfmemlint.source.fragment import Site
from tfmemlint.source.lexing import PROSE, names_in

_NEW_KEYWORD = re.compile(r",?\s*\w+=")
_MAPS = re.compile(r"(?:itertools\.)?(?:map|filter|imap|starmap)\(")
_MAGIC = re.compile(r"(?m)^[ \t]*%%?([a-z].*)")
_SHELL_LINE = re.compile(r"(?m)^[ \t]*(?:[\w, ]+= *)?[!%].*")
_FIELD = re.compile(r"\$\w+|\{[^{}]*\}")  # which IPython fills in from the notebook's variables
_HARMLESS_MAGIC = re.compile(
    r"(?:time|timeit|env|set_env|matplotlib|config|pip|conda|cd|pwd|ls|cat|cp|mv|rm|mkdir|bash|sh|shell|writefile"
    r"|autoreload|tensorboard|tensorflow_version|html|javascript|markdown|latex)\b.*"
    r"|(?:re)?load_ext +(?:autoreload|tensorboard)\b.*|capture(?: +--\S+)*"
)


def checked_in_place(trace: Trace, fix: Fix | None) -> Fix | None:
    """Return the fix as it is, or as an unsafe one, or nothing where the edited lines would fail."""
    if not fix:
        return None
    in_code = [edit for edit in fix.edits if trace.project.read(edit.span.path).kind in ("python", "notebook")]
    proof = all_of(*(prove(trace, edit) for edit in in_code for prove in (_spares_strings, _has_one_callee)))
    if not fix.for_any_caller:
        unlisted = variables_are_unlisted(trace) if any("\n" in edit.text for edit in in_code) else HOLDS
        proof = all_of(
            proof,
            unlisted,
            _knows_its_magics(trace),
            _knows_its_imports(trace),
            *(_runs_when_walked(trace, edit) for edit in in_code),
        )
    if proof.is_refuted:
        return None
    return fix if proof.holds or fix.safety == "unsafe" else replace(fix, safety="unsafe", risk=proof.risk)


def _knows_its_magics(trace: Trace) -> Proof:
    """Prove that a notebook has no magic that may read or change variables, or run code unseen."""
    cells = [each for each in trace.project.read(trace.path).documents.values() if each.cell]
    lines = (found[0] for cell in cells for found in _SHELL_LINE.finditer(cell.with_newlines))
    names = {name for line in lines for field in _FIELD.findall(line) for name in names_in(field)}
    if read := names and names & _bound_names(trace):
        return Proof(f"a magic or shell line reads `{min(read)}`")
    magics = (found[1] for cell in cells for found in _MAGIC.finditer(cell.with_newlines))
    unknown = next((magic for magic in magics if not _HARMLESS_MAGIC.fullmatch(magic.strip())), None)
    return Proof(f"`%{unknown.split()[0]}` may change what the code relies on") if unknown else HOLDS


def _bound_names(trace: Trace) -> set[str]:
    scopes = {each.context.scope for each in trace.evaluations}
    return {binding.name for scope in scopes for binding in scope.history}


def _knows_its_imports(trace: Trace) -> Proof:
    """Prove that no `import *` of an unseen module may replace the program's variables."""
    project = trace.project
    for path in (trace.path, *trace.loaded):
        for module in (each.module for each in project.summary(path).imports if each.member == "*"):
            if not is_known_library(module) and not project.resolve(module, path, trace.path, ()):
                return Proof(f"`from {module} import *` may change what the code relies on")
    return HOLDS


def _runs_when_walked(trace: Trace, edit: Edit) -> Proof:
    """Prove that no lazy code leads to the edited call. The walk runs such code at once, and Python only later."""
    calls = (call for call in trace.all_calls if call.site.covers(edit.span))
    lazy = next((step.site for call in calls for step in call.path() if is_lazy(step.site)), None)
    return Proof(f"{line_of(lazy)} only runs later, when the values may be others") if lazy else HOLDS


def is_lazy(site: Site) -> bool:
    """Return whether the place is a call of `map`, or lies in a generator or a coroutine."""
    if _MAPS.match(site.text) or site.enclosing(cst.GeneratorExp):
        return True
    if not (function := site.enclosing(cst.FunctionDef)):
        return False
    node = cst.ensure_type(function.node, cst.FunctionDef)
    yields = any(function.at(each).enclosing(cst.FunctionDef) == function for each in function.find(cst.Yield))
    is_manager = any("contextmanager" in function.at(each).text for each in node.decorators)
    return bool(node.asynchronous) or (yields and not is_manager)


def _spares_strings(trace: Trace, edit: Edit) -> Proof:
    """Prove that an edit within an f-string's field neither ends that string nor shows in it, as under `{x=}`."""
    document = trace.project.read(edit.span.path).document(edit.span.cell)
    start, end = document.offset(edit.span.start), document.offset(edit.span.end)
    around = (found[0] for found in PROSE.finditer(document.text) if found.start() < start <= end < found.end())
    text = next((each for each in around if not each.startswith("#")), "")
    return all_of(
        withhold_unless(not text or text[0] not in edit.text, "before Python 3.12, its quotes would end the f-string"),
        require(not re.search(r"= *[}:!]", text), "the f-string prints the code that is edited"),
    )


def _has_one_callee(trace: Trace, edit: Edit) -> Proof:
    """Prove that a call which gains a keyword always reaches the same function, which the program has not replaced."""
    if edit.span.start != edit.span.end or not _NEW_KEYWORD.match(edit.text):
        return HOLDS
    calls = (call for call in direct_calls(trace) if call.site.covers(edit.span))
    around = [call for call in calls if edit.span.end < call.site.span.end]
    end = min((call.site.span.end for call in around), default=None)  # of the innermost
    names = {call.name for call in around if call.site.span.end == end}
    patched = {f"{store.target.name}.{store.key}" for store in trace.stores if isinstance(store.target, External)}
    return withhold_unless(len(names) < 2 and names.isdisjoint(patched), "the line calls other code too")
