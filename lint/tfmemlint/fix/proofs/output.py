"""What prints, and the proof that moved code leaves the program's output as it was."""

import re

import libcst as cst

from tfmemlint.fix.proofs.proof import HOLDS, Proof, require
from tfmemlint.fix.proofs.runs import Code, Runs, calls_ending
from tfmemlint.model.definitions import Class, Function
from tfmemlint.model.events import Call, Evaluation, Event, Store
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import External
from tfmemlint.source.fragment import Site
from tfmemlint.source.lexing import skeleton

LOGS = ("print", "debug", "info", "warning", "error", "exception")
_ROUTE_LOGS = ("basicConfig", "addHandler", "dictConfig", "fileConfig", "use_absl_log_file")
_QUIET = ("tf.", "keras.", "np.", "model.", "layer.", "array.", "environ.", "os.path.", "random.", "parser.")


def same_output_order(trace: Trace, code: Code, target: Site) -> Proof:
    """Prove that the code prints nothing unless it fails, or that nothing on its way prints or redirects output."""
    runs = Runs(trace, code)
    if _uncovers_a_result(trace, runs.code):
        return Proof("its cell then ends in an expression, and shows that value")
    if not any(
        _prints(each) and not each.site.enclosing(cst.ExceptHandler) for each in (*runs.evaluations, *runs.calls)
    ):
        return HOLDS
    order = trace.evaluations
    stretch = order[order.index(Runs(trace, target.statement).evaluations[0]) : order.index(runs.evaluations[-1])]
    events = trace.events[stretch[0].time : stretch[-1].time]
    passed = (each for each in (*stretch, *events) if not runs.includes(each))
    return require(
        not any(map(_bears_on_output, passed)), "its output then comes before other output, or goes elsewhere"
    )


def _prints(event: Event) -> bool:
    if isinstance(event, Call):
        name = event.method or event.name.rpartition(".")[2]
        return event.is_unseen or "runs" in event.api.tags or name in (*LOGS, "summary", "write")
    return isinstance(event, Evaluation) and is_print(event)


def is_print(each: Evaluation) -> bool:
    """Return whether the expression is the function `print`, or Python 2's statement."""
    return (isinstance(each.value, External) and each.value.name == "builtins.print") or is_print_statement(each.site)


def is_print_statement(site: Site) -> bool:
    """Return whether the place is a `print` of Python 2, which is parsed as a tuple of what it prints."""
    return isinstance(site.node, cst.Tuple) and bool(re.match(r"print\b", site.text))


def _bears_on_output(event: Event) -> bool:
    """Return whether the event may print, or change where output goes, as `logging.basicConfig` does."""
    if isinstance(event, Store):
        return isinstance(event.target, External)
    if isinstance(event, Call) and not isinstance(event.callee, Function | Class):
        return _prints(event) or not (event.api.returns or event.name.startswith(_QUIET))
    return _prints(event)


def routes_the_log(trace: Trace) -> bool:
    """Return whether the program sets where logs go, so that TensorFlow's own lines become part of its output."""
    return any(calls_ending(trace, _ROUTE_LOGS))


def is_logged(value: Site) -> bool:
    """Return whether the expression is part of what a call prints or logs."""
    return any(_is_log_call(site.node) or is_print_statement(site) for site in value.ancestors())


def _is_log_call(node: cst.CSTNode) -> bool:
    match node:
        case cst.Call(func=cst.Name(value=name) | cst.Attribute(attr=cst.Name(value=name))):
            return name in LOGS
    return False


def becomes_text(value: Site) -> bool:
    """Return whether the expression itself is printed or formatted. A graph's tensor then shows its name and device."""
    parent = value.parent
    while parent and isinstance(parent.node, cst.Arg | cst.Element | cst.Tuple | cst.List):
        if is_print_statement(parent):
            return True
        parent = parent.parent
    match parent and parent.node:
        case cst.Call(func=cst.Name(value="str" | "repr") | cst.Attribute(attr=cst.Name(value="format"))):
            return True
        case cst.FormattedStringExpression() | cst.BinaryOperation(left=cst.SimpleString()):
            return True
    return bool(parent and (_is_log_call(parent.node) or ends_its_cell(parent)))


def ends_its_cell(site: Site) -> bool:
    """Return whether the place is the bare expression that ends a notebook's cell, whose value is then shown."""
    document = site.document
    if not document.cell or not isinstance(site.node, cst.Expr) or site.statement.parent:
        return False
    return not skeleton(document.text[document.offset(site.span.end) :]).replace("#", "").strip()


def _uncovers_a_result(trace: Trace, code: list[Site]) -> bool:
    """Return whether the code ends a notebook's cell, right below a bare expression."""
    document = code[-1].document
    pieces = trace.project.outline(document.path).pieces if document.cell else ()
    lines = [node for each in pieces if each.fragment.document is document for node in each.fragment.statements]
    staying = [node for node in lines if all(node is not site.node for site in code)]
    last = staying[-1] if staying and staying[-1] is not lines[-1] else None
    return isinstance(last, cst.SimpleStatementLine) and isinstance(last.body[-1], cst.Expr)
