"""The fix that builds a tower's evaluation copy only in the pass that uses it."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.proofs import (
    HOLDS,
    Proof,
    can_move_down,
    can_run_less,
    fully_walked,
    line_of,
    proved_fix,
    require,
    withhold_unless,
)
from tfmemlint.fix.proofs.runs import Runs
from tfmemlint.fix.tower_names import count_name, index_name
from tfmemlint.model.values import ABSENT
from tfmemlint.queries.bindings import bound_attributes, bound_names, read_names, readings
from tfmemlint.queries.exceptions import can_be_skipped
from tfmemlint.queries.strings import known_strings
from tfmemlint.queries.towers import Towers
from tfmemlint.rule_api import Call, Edit, Event, Fix, Site, ingredients, options
from tfmemlint.source.lexing import PROSE, skeleton
from tfmemlint_rules.duplicate_tower.copies import Copy, made_in, only_evaluates


class _Chain(NamedTuple):
    """The assignment of the copy, and the later ones in its block that go on from it."""

    links: list[Site]
    block: list[Site]
    names: set[str]  # that they bind


def build_once(towers: Towers, copy: Copy) -> Fix | None:
    """Return the fix that moves the copy under the `if` that uses it, or else puts it under a new one."""
    steps = [step for step in copy.later.path() if isinstance(step, Call) and towers.pass_of(step)]
    movable = takewhile(lambda step: step is copy.later or only_evaluates(towers, step), reversed(steps))
    return next(filter(None, (_build_once(towers, copy, step) for step in movable)), None)


def remove_spare(towers: Towers, copy: Copy) -> Fix | None:
    """Return the fix for towers that are written out, which removes the assignments of the spare copies."""
    twins = [
        call
        for each in towers.loop.passes
        for call in towers.calls(each)
        if towers.place_of(call) == towers.place_of(copy.later)
    ]
    spare = twins[1:] if copy.first_is_used else twins[:-1]
    chains = [_chain(call.site.statement) if towers.own_step(call) is call else None for call in spare]
    links = [link for chain in chains if chain for link in chain.links]
    if not links or not all(chains):
        return None
    runs = Runs(towers.trace, links)
    whole = _Chain(links, [], set().union(*map(bound_names, links)))
    others = (each for each in copy.spare.context.scope.history if each.site not in runs.sites)
    lost = whole.names - {each.name for each in others if each.value is not ABSENT}
    if copy.collector or _result_is_read(runs, whole.names) or _name_is_needed(runs, lost):
        return None
    return _proved(towers, copy, whole, [edits.replace_lines(link, link, *_comments_of(link)) for link in links])


def _result_is_read(runs: Runs, names: set[str]) -> bool:
    """Return whether other code reads an op of the statements, or any value of theirs under one of their names."""
    ops = {call.result for call in runs.calls if "op" in call.api.tags}
    values = set(ingredients(*(each.value for each in runs.evaluations if each.site in runs.sites)))
    return any(
        not ops.isdisjoint(ingredients(each.value))
        or (not values.isdisjoint(options(each.value)) and each.site.text.rpartition(".")[2] in names)
        for each in runs.trace.evaluations
        if not runs.includes(each)
    )


def _name_is_needed(runs: Runs, names: set[str]) -> bool:
    """Return whether other code reads or imports one of the names, or has it in a string, as `getattr` takes it."""
    trace, first = runs.trace, runs.code[0]
    importers = () if first.enclosing(cst.FunctionDef) else trace.project.index.importers.get(first.path, ())
    return (
        any(site not in runs.sites for site in readings(trace, first, names))
        or any(each.member in names for path in importers for each in trace.project.summary(path).imports)
        or not names.isdisjoint(known_strings(trace))
    )


def _comments_of(statement: Site) -> list[str]:
    found = PROSE.finditer("\n".join(edits.lines_of(statement) or ()))
    return [each[0] for each in found if each[0].startswith("#")]


def _build_once(towers: Towers, copy: Copy, step: Call) -> Fix | None:
    """Return the fix for `step`, which is the call that builds the copy, or that of a helper around it."""
    is_in_loop = towers.own_step(step) is step
    region = towers.loop.site if is_in_loop else step.site.enclosing(cst.FunctionDef)
    chain = _chain(step.site.statement)
    lines = [edits.lines_of(link) for link in chain.links] if chain else []
    if not region or not chain or not all(lines):
        return None
    code = [line for link in lines for line in link or ()]
    places = readings(towers.trace, chain.links[0], chain.names)
    readers = [site for site in places if not any(map(site.within, chain.links))]
    if body := _guarded_body(towers, step, region, readers):
        if _is_read_elsewhere(towers, region, chain):
            return None
        if body.parent and body.parent in chain.block:
            moved = _move_into(body, chain, code)
            return _proved(towers, copy, chain, moved, can_move_down(towers.trace, chain.links, body.parent))
        is_for_first, _ = _entered(towers, step, body)
        can_guard = is_for_first == copy.first_is_used
    else:
        can_guard = not copy.first_is_used and not any(site.within(towers.loop.site) for site in readers)
    return _proved(towers, copy, chain, _guard(towers, copy, step, chain, code)) if is_in_loop and can_guard else None


def _proved(towers: Towers, copy: Copy, chain: _Chain, changes: Sequence[Edit] | None, *more: Proof) -> Fix | None:
    trace, runs = towers.trace, Runs(towers.trace, chain.links)
    spare = [each for each in trace.evaluations if made_in(copy.spare, each.value)]
    reader = next((each for each in spare if not runs.includes(each) and each.accompanies(copy.spare)), None)
    shared = {call.site for call in towers.calls(towers.later) if not runs.includes(call)}
    making = {call.site for call in runs.calls if "scoped-weights" in call.api.tags}
    scopes = copy.spare.inside("variable_scope")
    switches = (call for call in runs.calls if call.method == "reuse_variables")
    return proved_fix(
        "Build it only where it is used",
        changes,
        withhold_unless(
            all(call.inside("variable_scope") != scopes for call in switches), "the copy turns reuse on for the others"
        ),
        require(not copy.collector, "the spare copies then add nothing to the collection"),
        require(making <= shared, "the spare copies may make variables of their own"),
        can_run_less(trace, chain.links),
        fully_walked(trace, *chain.names),
        require(not any(trace.escaped(each.value) for each in spare), "code that can't be seen may read a spare copy"),
        Proof(f"{line_of(reader.site)} reads a spare copy") if reader else HOLDS,
        *more,
    )


def _is_assignment(statement: Site) -> bool:
    """Return whether the statement is an assignment that stands alone on its lines, and fills no container."""
    node = statement.node
    if not (isinstance(node, cst.SimpleStatementLine) and len(node.body) == 1 and isinstance(node.body[0], cst.Assign)):
        return False
    return not any(statement.at(target).find(cst.Subscript) for target in node.body[0].targets)


def _chain(statement: Site) -> _Chain | None:
    parent = statement.parent
    if not parent or not isinstance(parent.node, cst.IndentedBlock) or not _is_assignment(statement):
        return None
    block = [statement.at(each) for each in parent.node.body]
    links, names = [statement], bound_names(statement)
    for each in block[block.index(statement) + 1 :]:
        if _is_assignment(each) and read_names(each) & names:
            links.append(each)
            names |= bound_names(each)
    # A link that reads a name before the chain binds it takes that from the pass before.
    ready: set[str] = set()
    for link in links:
        if read_names(link) & (names - ready):
            return None
        ready |= bound_names(link)
    return _Chain(links, block, names)


def _is_read_elsewhere(towers: Towers, region: Site, chain: _Chain) -> bool:
    """Return whether the chain sets an attribute or a global that code outside the region may read, expecting the last
    copy.
    """
    if region is not towers.loop.site and any(region.find(cst.Global)) | any(region.find(cst.Nonlocal)):
        return True
    names = [name for link in chain.links for name in bound_attributes(link)]
    inside, whole = skeleton(region.text), skeleton(region.document.text)
    return any(
        len(re.findall(rf"\.{name}\b", inside)) < len(re.findall(rf"\.{name}\b", whole))
        or towers.trace.may_use(name)
        or region.path != towers.trace.path
        for name in names
    )


def _guarded_body(towers: Towers, step: Call, region: Site, readers: list[Site]) -> Site | None:
    """Return the body of the outermost `if` in the region that holds all the readers, and that some passes skip."""
    inner = (site for site in readers[0].ancestors() if site.within(region)) if readers else ()
    for guard in reversed(list(inner)):
        if isinstance(guard.node, cst.If) and isinstance(guard.node.body, cst.IndentedBlock):
            body = guard.at(guard.node.body)
            if sum(_entered(towers, step, body)) == 1 and all(site.within(body) for site in readers):
                return body
    return None


def _entered(towers: Towers, step: Call, body: Site) -> tuple[bool, bool]:
    """Return whether the first pass, and a later one, run the body of an `if`. One that only assigns has no event."""
    guard, index = body.parent, index_name(towers, step)
    if guard and isinstance(guard.node, cst.If) and index and guard.at(guard.node.test).text == f"{index} == 0":
        return True, False
    first, later = (any(call.site.within(body) for call in towers.calls(each)) for each in (towers.first, towers.later))
    return first, later


def _move_into(body: Site, chain: _Chain, code: list[str]) -> tuple[Edit, ...] | None:
    assert isinstance(body.node, cst.IndentedBlock) and body.parent
    start, stop = chain.block.index(chain.links[0]), chain.block.index(body.parent)
    passed = [each for each in chain.block[start:stop] if each not in chain.links]
    needed = chain.names.union(*map(read_names, chain.links))
    if stop < chain.block.index(chain.links[-1]) or any(bound_names(each) & needed for each in passed):
        return None
    removals = (edits.replace_lines(link, link) for link in chain.links)
    return edits.insert_before(body.at(body.node.body[0]), *code), *removals


def _guard(towers: Towers, copy: Copy, step: Call, chain: _Chain, code: list[str]) -> tuple[Edit, ...] | None:
    index, count = index_name(towers, step), count_name(towers, step)
    first, last = chain.links[0], chain.links[-1]
    are_adjacent = chain.block.index(last) - chain.block.index(first) == len(chain.links) - 1
    if not (index and count and are_adjacent) or towers.loop.may_break:
        return None
    if can_be_skipped(step, Event(towers.loop.site, step.context, step.time)):  # the last copy may be an earlier pass's
        return None
    number = "0" if copy.first_is_used else str(int(count) - 1) if count.isdigit() else f"{count} - 1"
    return (edits.replace_lines(first, last, f"if {index} == {number}:", *edits.indented(first.document, code)),)
