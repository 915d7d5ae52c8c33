"""Asks the rules about a trace, and turns their problems into findings."""

from collections.abc import Iterable, Iterator

from tfmemlint.analysis.events import Call, Store
from tfmemlint.analysis.flow import ingredients
from tfmemlint.analysis.problem import Place, Problem
from tfmemlint.analysis.symbols import assumed
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import Const, Flag
from tfmemlint.findings import Finding, Label, Span
from tfmemlint.rulebook import Rule
from tfmemlint.source.fragment import Site
from tfmemlint.source.launch import Word

MAX_ORIGINS = 4


def judge(trace: Trace, rules: Iterable[Rule]) -> list[Finding]:
    """A finding is dropped where one of a more specific rule already points at its place."""
    found: dict[tuple[str, Span], Finding] = {}
    covered: set[tuple[str, Span]] = set()
    for rule in rules:
        for problem in rule.check(trace):
            if (place := (rule.name, span_of(problem.at))) not in found:
                found[place] = _finding(trace, rule, problem)
                covered |= {(name, span) for name in rule.supersedes for span in found[place].spans}
    return [finding for place, finding in found.items() if place not in covered]


def span_of(place: Place) -> Span:
    return place.heading if isinstance(place, Site) else place


def _finding(trace: Trace, rule: Rule, problem: Problem) -> Finding:
    span = span_of(problem.at)
    labels: dict[Span, Label] = {}
    for place, text in problem.related:
        if span_of(place) != span:
            labels.setdefault(span_of(place), Label(span_of(place), text))
    message, flags = problem.message, []
    lines = {(each.path, each.cell, each.start.line) for each in (span, *labels)}
    for value in ingredients(*problem.values):
        if isinstance(value, Flag) and assumed(value) is not None:
            flags.append(f"`{value.name}`")
        if isinstance(value, Const) and value.origin and len(labels) < len(problem.related) + MAX_ORIGINS:
            origin = value.origin.span
            if (line := (origin.path, origin.cell, origin.start.line)) not in lines and value.value not in (0, 1, None):
                lines.add(line)
                labels[origin] = Label(origin, "set here")
    for label in _outside_causes(trace, problem):
        if all(label.span.path != each.path for each in (span, *labels)):
            labels[label.span] = label
    if flags:
        message += f" (with the default{'s' * (len(set(flags)) > 1)} of {' and '.join(dict.fromkeys(flags))})"
    severity = problem.severity or rule.severity
    return Finding(rule.name, severity, message, problem.help, span, problem.label, (*labels.values(),), problem.fix)


def _outside_causes(trace: Trace, problem: Problem) -> Iterator[Label]:
    """Places in launchers and config files that a finding depends on, so that naming one of those brings it up."""
    if trace.launch:
        yield Label(trace.launch.span, "started here")
    if not trace.reads_settings:
        return
    places = [place for place in (problem.at, *(place for place, _ in problem.related)) if isinstance(place, Site)]
    sites = {site for place in places for site in place.ancestors()}
    values = list(problem.values)
    for event in (event for event in trace.events if event.site in sites):
        values += event.inputs if isinstance(event, Call) else [event.value] if isinstance(event, Store) else []
        values += [arm.condition for arm in event.context.arms]
        values += [each.loop.count for each in event.context.passes if each.loop.count]
    for value in ingredients(*values):
        if isinstance(value, Const) and isinstance(value.origin, Word):
            yield Label(value.origin.span, "set here")
