"""Edits that hide all GPUs but one from a program: through `tf.config`, a session's config, or the mask."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import libcst as cst

from tfmemlint.fix import edits
from tfmemlint.fix.changes import Change, change
from tfmemlint.fix.config_edits import config_with
from tfmemlint.fix.device_edits import tf_config
from tfmemlint.fix.proofs import HOLDS, Proof, all_of, in_release, require
from tfmemlint.fix.proofs.devices import gpus_are_closed, has_no_fallback, imports_open_no_gpu, may_start_driver
from tfmemlint.fix.proofs.session_configs import keeps_defaults, only_sessions_read
from tfmemlint.model.flow import launcher_words
from tfmemlint.model.symbols import is_textual
from tfmemlint.queries.configs import VISIBLE, Opening, has_soft_session, may_be_soft
from tfmemlint.queries.devices import Placement
from tfmemlint.queries.exceptions import can_be_skipped
from tfmemlint.queries.gpus import runs_with_gpus
from tfmemlint.queries.naming import are_builtins, fresh_name, module_alias, name_for, tensorflow_alias, v1_name
from tfmemlint.queries.releases import has_tf_config, release
from tfmemlint.rule_api import Call, Const, Edit, Event, Flag, Trace, Value, assumed, literal, made_by, options
from tfmemlint.source.document import Document
from tfmemlint.source.launch import MASK
from tfmemlint.source.lexing import skeleton


class _Number(NamedTuple):
    """Code for the GPU's index."""

    as_int: str
    as_text: str
    is_gpu: str = ""  # a test, where the device may be of another type

    @property
    def is_literal(self) -> bool:
        return self.as_int.isdigit()

    def is_below(self, count: str) -> str:
        floor = "" if self.is_gpu.endswith(".isdigit()") else "0 <= "
        test = f"{count} > {self.as_int}" if self.is_literal else f"{floor}{self.as_int} < {count}"
        return f"{self.is_gpu} and {test}" if self.is_gpu else test


def names_gpu(name: str, placement: Placement, document: Document) -> str:
    """Return code that tests whether a device string is spelt as the placement's, but for the GPU's number.

    A string of another form, such as `/device:XLA_GPU:0`, is then left as it is.
    """
    prefix = str(assumed(placement.name)).lower().rpartition(":")[0] + ":"
    may_be_none = any(isinstance(each, Flag) for each in options(placement.name))
    return f"{f'str({name})' if may_be_none else name}.lower().startswith({edits.quoted(prefix, document)})"


def _only_if(test: str, line: str, document: Document) -> list[str]:
    return [f"if {test}:", *edits.indented(document, [line])] if test else [line]


@dataclass(frozen=True)
class Restriction:
    """The GPU that a program is to keep, with each way of hiding the others."""

    trace: Trace
    placement: Placement
    choice: Value  # the index of the GPU to keep, or the whole device string
    is_whole_string: bool = False
    may_spell: bool = False  # no constant or flag holds the index, so the fix may write it out

    def by_tf_config(self, first: Event) -> Change | None:
        """Chooses the GPU above a statement on the way to `first`."""
        trace = self.trace
        for event, number in self._places_before(first):
            if (tf := tensorflow_alias(event)) and event.accompanies(self.placement.call):
                document, listed = event.site.document, self._listed_gpus(event)
                gpus, config = listed or fresh_name(trace, event, "gpus"), tf_config(trace, tf)
                kind = edits.quoted("GPU", document)
                choice = f"{config}.set_visible_devices({gpus}[{number.as_int}], {kind})"
                test = gpus if number.as_int == "0" else number.is_below(f"len({gpus})")
                is_tested = number.is_literal and not any(
                    runs_with_gpus(trace, event, count) for count in range(int(number.as_int) + 1)
                )
                listing = [] if listed else [f"{gpus} = {config}.list_physical_devices({kind})"]
                return change(
                    edits.insert_before(event.site, *listing, *_only_if("" if is_tested else test, choice, document)),
                    in_release(trace, "set_visible_devices", since=(1, 14)),
                    gpus_are_closed(trace, event),
                    imports_open_no_gpu(trace),
                    self._always_places(event),
                    HOLDS if _places_softly_in_eager_mode(trace) else has_no_fallback(trace, self.placement),
                    may_start_driver(trace, trace.events[event.time :]),
                )
        return None

    def _always_places(self, choice: Event) -> Proof:
        risk = "after an error the program goes on without this device, and then runs on another GPU than before"
        return require(not can_be_skipped(self.placement.call, choice), risk)

    def _listed_gpus(self, event: Event) -> str | None:
        """Returns the name under which the program already has the list of physical GPUs."""
        listings = (call for call in self.trace.calls("tf.config.list_physical_devices") if call.dominates(event))
        lists = (call.result for call in listings if literal(call.argument("device_type")) == "GPU")
        used = {value for call in self.trace.during(0, event.time) for value in call.inputs}  # and perhaps reordered
        used |= {store.target for store in self.trace.stores}
        return next(filter(None, (name_for(self.trace, each, event) for each in lists if each not in used)), None)

    def by_session(self, opening: Opening) -> Change | None:
        """Chooses the GPU in the config of one session."""
        call = opening.taker
        number = self._number(call) if call else None
        if not call or not number or "probe" in call.api.tags or not self.placement.call.accompanies(opening.call):
            return None
        test, enough = self._test_for_enough_gpus(opening, call, number)
        test = test or number.is_gpu
        edit = self._assign(opening, call, number, test) or self._add_argument(opening, call, number, test)
        is_unread = only_sessions_read(self.trace, VISIBLE)
        return change(
            edit,
            enough,
            is_unread,
            self._always_places(opening.call),
            HOLDS if opening.given else keeps_defaults(self.trace, call, is_soft=False),
        )

    def by_mask(self, first: Event) -> tuple[Edit, ...]:
        """Before `first`, with `import os` where that is missing."""
        for event, number in self._places_before(first):
            alias, outline = module_alias(event, "os"), self.trace.project.outline(event.site.path)
            line = (
                f"{alias[0] if alias else 'os'}.environ[{edits.quoted(MASK, event.site.document)}] = {number.as_text}"
            )
            if not alias and fresh_name(self.trace, event, "os") != "os":
                continue
            if is_uncalled_function(event):  # the mask goes above its definition
                top = edits.insert_at_top(outline, *([] if alias else ["import os", ""]), line, "")
                if top and number.is_literal:
                    return (top,)
                continue
            mask = edits.insert_before(event.site, *_only_if(number.is_gpu, line, event.site.document))
            if alias:
                return (mask,)
            if top := edits.insert_at_top(outline, "import os"):
                return (Edit(top.span, top.text + mask.text),) if top.span == mask.span else (top, mask)
        return ()

    def _number(self, event: Event) -> _Number | None:
        choice, document = self.choice, event.site.document
        if not are_builtins(event, "int", "str", "len") or isinstance(assumed(choice), bool):
            return None
        has_source = self.is_whole_string or not isinstance(choice, Const) or choice.origin
        name = name_for(self.trace, choice, event) if has_source else None
        is_free_text = isinstance(choice, Flag) and isinstance(assumed(choice), str)  # which may be `*`, for any GPU
        if self.is_whole_string:
            digits = f"{name}.split({edits.quoted(':', document)})[-1]"
            is_gpu = "" if not name or self._is_known_gpu(event) else names_gpu(name, self.placement, document)
            tests = filter(None, (is_gpu, f"{digits}.isdigit()" if is_free_text else ""))
            return _Number(f"int({digits})", digits, " and ".join(tests)) if name else None
        if name:
            may_be_number = isinstance(choice, Flag) and not choice.site  # another config file may leave out the quotes
            text = name if is_textual(choice) and not may_be_number else f"str({name})"
            number = name if _is_int(choice) else f"int({name})"
            return _Number(number, text, f"{text}.isdigit()" if is_free_text else "")
        if isinstance(choice, Const) and self.may_spell:
            return _Number(digits := str(int(choice.value)), edits.quoted(digits, document))
        return None

    def _is_known_gpu(self, event: Event) -> bool:
        """Whether the branches around the event already keep out each device string that has no GPU's number."""
        arms = event.context.arms
        return all(
            any(assumed(arm.condition, {self.choice: other}) is (not arm.taken) for arm in arms)
            for other in ("/cpu:0", "/gpu", "/device:XLA_GPU:0")
        )

    def _places_before(self, first: Event) -> list[tuple[Event, _Number]]:
        """The statements on the way to `first` that run once, only with the placement, and know the index.

        Those that have a name for it come first, so that the name goes on choosing the GPU.
        """
        found = [
            (event, number)
            for event in first.path()
            if not event.context.passes and self.placement.call.accompanies(event) and edits.has_own_lines(event.site)
            if event.process is self.placement.call.process and not event.context.scope.cls
            if not (event.process and event.site == event.process.site)  # that line runs in the parent
            if (number := self._number(event))
            if all(self._number(run) == number for run in self.trace.all_calls if run.site == event.site)
        ]
        return sorted(found, key=lambda place: (can_be_skipped(self.placement.call, place[0]), place[1].is_literal))

    def _test_for_enough_gpus(self, opening: Opening, call: Call, number: _Number) -> tuple[str, Proof]:
        """Returns code that tests for the GPU, where soft placement lets the program start without it."""
        trace, index = self.trace, None if self.is_whole_string or launcher_words(self.choice) else literal(self.choice)
        if index is not None and int(index) < (trace.settings.gpus or 1):
            return "", HOLDS
        has_no_other_way = HOLDS if may_be_soft(trace, opening) else has_no_fallback(trace, self.placement)
        # All sessions of a process must list the same GPUs, so one that is soft gives the test to all.
        # An interactive one places only what it runs, and so may start without the GPU too.
        if not has_soft_session(trace) and not trace.calls("tf.InteractiveSession"):
            return "", has_no_other_way
        tf = tensorflow_alias(call)
        if not tf or not has_tf_config(trace):
            return "", Proof("with too few GPUs the session then fails; declare `gpus` or `tensorflow` for a safe fix")
        kind = edits.quoted("GPU", call.site.document)
        test = number.is_below(f"len({tf}.config.experimental.list_physical_devices({kind}))")
        return test, all_of(has_no_other_way, may_start_driver(trace, trace.events[call.time :]))

    def _assign(self, opening: Opening, call: Call, number: _Number, test: str) -> Edit | None:
        """For a config that has a name, or that is made inside the call from GPUOptions that have one."""
        config = opening.given if opening.configs == [opening.given] else None
        if not config or not edits.has_own_lines(call.site):
            return None
        inline = _made_inside(call, config)
        holder = inline.keywords.get("gpu_options") if inline else config
        if not holder or not (name := name_for(self.trace, holder, call)):
            return None
        line = f"{name}{'' if inline else '.gpu_options'}.{VISIBLE} = {number.as_text}"
        return edits.insert_before(call.site, *_only_if(test, line, call.site.document))

    def _add_argument(self, opening: Opening, call: Call, number: _Number, test: str) -> Edit | None:
        """For a session with no config, or with one that is made inside its call."""
        gpu_options = v1_name(self.trace, call, "GPUOptions")
        otherwise = f" if {test} else {edits.quoted('', call.site.document)}" if test else ""
        listed = f"{VISIBLE}={number.as_text}{otherwise}"
        if config := _made_inside(call, opening.given):
            if "gpu_options" not in config.keywords:
                return edits.add_argument(config.site, f"gpu_options={gpu_options}({listed})") if gpu_options else None
            inner = _made_inside(config, config.keywords["gpu_options"])
            return edits.add_argument(inner.site, listed) if inner else None
        has_defaults = call.api.returns == "run_config" or self.trace.calls("tf.config.set_memory_growth")
        if opening.given or call.argument(call.api.config) or has_defaults:
            return None
        growth = ", allow_growth=True" if call.name == "tf.InteractiveSession" else ""  # its default without a config
        made = config_with(self.trace, call, listed + growth)
        return edits.add_argument(call.site, f"{call.api.config}={made}") if made else None


def _places_softly_in_eager_mode(trace: Trace) -> bool:
    choices = trace.calls("tf.config.set_soft_device_placement")
    return all(literal(call.argument("enabled", 0)) for call in choices) and release(trace) >= (2,)


def _is_int(index: Value) -> bool:
    """A flag that declares no type is a string once it is given, whatever its default."""
    is_untyped = isinstance(index, Flag) and not (
        index.site and re.search(r"\bint\b|integer", skeleton(index.site.statement.text))
    )
    return isinstance(assumed(index), int) and not is_untyped


def _made_inside(call: Call, value: Value | None) -> Call | None:
    made = made_by(value)
    return made if made and made.name in ("tf.ConfigProto", "tf.GPUOptions") and made.site.within(call.site) else None


def is_uncalled_function(event: Event) -> bool:
    return isinstance(event.site.node, cst.FunctionDef)
