"""GPU options that are given to an object that doesn't take them. Each comes with the value that it concerns."""

from collections.abc import Iterator
from difflib import get_close_matches

import libcst as cst

from tfmemlint.analysis.configs import GPU_OPTIONS, Option, config_argument, options_of
from tfmemlint.analysis.events import Call, Store
from tfmemlint.analysis.flow import is_kind
from tfmemlint.analysis.problem import Problem
from tfmemlint.analysis.trace import Trace
from tfmemlint.analysis.values import NONE, Obj, Unknown, Value, options
from tfmemlint.analysis.wording import option_fix
from tfmemlint.findings import Edit, Fix
from tfmemlint.fix import edits

Misplaced = tuple[Problem, Value]
_UNAPPLIED = "so the GPU options never apply"


def misplaced_options(trace: Trace) -> Iterator[Misplaced]:
    for store in trace.stores:
        if isinstance(store.key, str) and (problem := _in_store(store, store.key)):
            yield problem, store.value
    for call in trace.all_calls:
        if call.api.config or call.api.returns in ("config", "estimator"):
            yield from _in_call(trace, call)


def _mend(title: str, *changes: Edit | None) -> Fix | None:
    """Mending a line that raises can't break a program that worked."""
    return Fix(title, "safe", tuple(filter(None, changes))) if all(changes) else None


def _in_store(store: Store, name: str) -> Problem | None:
    target, site, node = store.target, store.site, store.site.node
    owner = (
        site.at(node.value).text if isinstance(node, cst.Attribute) and isinstance(target, Obj) and target.kind else ""
    )
    if is_kind(target, "config") and name in GPU_OPTIONS:
        right = f"{owner or 'config'}.gpu_options.{name}"
        fix = _mend("Set it on `gpu_options`", edits.replace(site, right)) if owner else None
        return Problem(f"a ConfigProto has no `{name}`: this raises, {_UNAPPLIED}", f"set `{right}`", site, fix=fix)
    if is_kind(target, "config") and name == "gpu_options":
        assignment = site.enclosing(cst.Assign)
        fix = None
        if assignment and isinstance(assignment.node, cst.Assign) and len(assignment.node.targets) == 1 and owner:
            value = site.at(assignment.node.value).text
            fix = _mend("Copy the options in", edits.replace(assignment, f"{site.text}.CopyFrom({value})"))
        message = f"`gpu_options` can't be assigned: this raises, {_UNAPPLIED}"
        return Problem(message, "call `gpu_options.CopyFrom(...)`", site, fix=fix)
    if (
        is_kind(target, "gpu_options")
        and name not in GPU_OPTIONS
        and (near := get_close_matches(name, GPU_OPTIONS, 1, 0.75))
    ):
        fix = _mend(f"Write `{near[0]}`", edits.replace(site, f"{owner}.{near[0]}")) if owner else None
        return Problem(f"there is no option `{name}`: this raises, {_UNAPPLIED}", f"write `{near[0]}`", site, fix=fix)
    holder = target.parent if isinstance(target, Unknown) and target.member == "gpu_options" else target
    if isinstance(holder, Obj) and holder.kind in ("run_config", "session") and name in ("gpu_options", *GPU_OPTIONS):
        kind, keyword = ("RunConfig", "session_config") if holder.kind == "run_config" else ("session", "config")
        advice = f"set it on a ConfigProto, and make the {kind} with `{keyword}=`"
        return Problem(f"a {kind} never reads `{name}`, {_UNAPPLIED}", advice, site)
    return None


def _in_call(trace: Trace, call: Call) -> Iterator[Misplaced]:
    keyword, site = call.api.config, call.site
    strays = [name for name in call.keywords if name in GPU_OPTIONS or (name == "gpu_options" and keyword)]
    given = config_argument(call) if keyword else None
    if strays and "keeps" not in call.api.tags:
        fix = _wrap_strays(call, strays) if call.name == "tf.ConfigProto" else None
        advice = "pass `gpu_options=tf.GPUOptions(...)` to a ConfigProto"
        message = f"this call has no parameter `{strays[0]}`: it raises, {_UNAPPLIED}"
        yield Problem(message, advice, site, fix=fix), call.keywords[strays[0]]
    elif given and is_kind(given, "gpu_options"):
        message = f"`{keyword}` takes a ConfigProto, not GPUOptions: this raises, {_UNAPPLIED}"
        yield Problem(message, "wrap them: `tf.ConfigProto(gpu_options=...)`", site), given
    elif keyword and not given and call.args and isinstance(config := call.args[0], Obj) and config.kind == "config":
        yield _in_first_place(trace, call, config), config
    elif call.api.returns == "estimator" and is_kind(config := call.argument("config") or NONE, "config"):
        message = f"an Estimator's `config` takes a RunConfig, not a ConfigProto: this raises, {_UNAPPLIED}"
        yield Problem(message, "wrap it: `tf.estimator.RunConfig(session_config=...)`", site), config
    elif call.name == "run_config.replace" and given and site.parent and isinstance(site.parent.node, cst.Expr):
        yield _dropped_copy(trace, call, given), given
    elif (share := call.argument("gpu_memory_fraction")) and call.name == "tf.contrib.learn.RunConfig" and not given:
        if trace.closed and not trace.escaped(call.result) and not trace.calls("tf.contrib.learn.Experiment"):
            message = "an Estimator never reads `gpu_memory_fraction`, so it takes nearly all GPU memory"
            yield Problem(message, "pass `session_config=`, with `per_process_gpu_memory_fraction` set", site), share


def _memory_options(trace: Trace, config: Value) -> list[Option]:
    found = (option for each in options(config) if isinstance(each, Obj) for option in options_of(trace, each))
    return [option for option in found if option.affects_memory]


def _in_first_place(trace: Trace, call: Call, config: Obj) -> Problem:
    keyword, argument = call.api.config, call.argument_site("", 0)
    fix = None
    if (
        argument
        and len(call.args) == 1
        and isinstance(whole := argument.parent.node if argument.parent else None, cst.Arg)
    ):
        edit = edits.insert(argument.document, argument.at(whole).span.start, f"{keyword}=")
        fix = _mend(f"Pass it as `{keyword}`", edit)
        if call.api.returns == "run_config":  # this one does not raise
            fix = option_fix(f"Pass it as `{keyword}`", _memory_options(trace, config), [edit], _DISPLACES)
    taken_for = f"`{call.api.params[0]}`" if call.api.params else "another parameter"
    return Problem(f"the config is taken for {taken_for}, {_UNAPPLIED}", f"pass it as `{keyword}=`", call.site, fix=fix)


_DISPLACES = "the config replaces the Estimator's defaults, such as soft placement"


def _dropped_copy(trace: Trace, call: Call, config: Value) -> Problem:
    site, fix = call.site, None
    if isinstance(site.node, cst.Call) and isinstance(method := site.node.func, cst.Attribute):
        if isinstance(method.value, cst.Name | cst.Attribute):
            edit = edits.insert(site.document, site.span.start, f"{site.at(method.value).text} = ")
            fix = option_fix("Keep the copy", _memory_options(trace, config), [edit], _DISPLACES)
    return Problem(f"`replace` returns a copy, which is dropped, {_UNAPPLIED}", "assign its result", site, fix=fix)


def _wrap_strays(call: Call, strays: list[str]) -> Fix | None:
    site = call.site
    prefix, found, _ = site.text.partition("ConfigProto(")
    written = site.node.args if isinstance(site.node, cst.Call) else ()
    places = [number for number, each in enumerate(written) if each.keyword and each.keyword.value in strays]
    if not (found and prefix and places) or "gpu_options" in call.keywords or places[-1] - places[0] != len(strays) - 1:
        return None
    start, end = site.at(written[places[0]]).span.start, edits.outer_end(site.at(written[places[-1]].value))
    opening = edits.insert(site.document, start, f"gpu_options={prefix}GPUOptions(")
    return _mend("Put them in `GPUOptions`", opening, edits.insert(site.document, end, ")"))
