"""Changes that rename a device to GPU 0, and how a fix spells `tf.config`."""

import re
from collections.abc import Sequence

import libcst as cst

from tfmemlint.base.findings import Edit
from tfmemlint.fix.changes import Change, change
from tfmemlint.fix.edits import quoted, replace
from tfmemlint.fix.proofs import Proof, all_of, fully_walked, no_side_effects, only_used_in, other_uses, require
from tfmemlint.fix.proofs.flags import parser_accepts_any
from tfmemlint.fix.proofs.output import is_logged
from tfmemlint.fix.proofs.proof import line_of
from tfmemlint.fix.proofs.runs import reads_attribute
from tfmemlint.model.symbols import template
from tfmemlint.model.trace import Trace
from tfmemlint.model.values import Const, External, Value
from tfmemlint.queries.devices import GPU_NAME, Placement, placements, serves_other_scripts
from tfmemlint.queries.releases import release
from tfmemlint.source.fragment import Site
from tfmemlint.source.launch import Word


def renumbered(trace: Trace, placement: Placement) -> Change | None:
    """Makes the device GPU 0: in its string, if nothing else can tell, and otherwise in the call that gets it."""
    name, site = placement.name, placement.site
    origin = written_at(name)
    if origin and isinstance(origin.node, cst.SimpleString):
        edit = replace(origin, as_first_gpu(origin.text))
        if origin.within(site):
            return change(edit)
        uses = [each.call.site for each in placements(trace)]
        proof = only_used_in(trace, name, uses, becomes=as_first_gpu(template(name).text))
        if proof.holds and not serves_other_scripts(trace, origin.path):
            return change(edit, proof)
    text = as_first_gpu(template(name).text)
    if "\0" in text or site == placement.call.site or placement.given is not name:
        return None
    # The same line may get other devices from other callers.
    sharing = (call for call in trace.making("device", "strategy") if call.site == placement.call.site)
    if any((given := call.argument(call.api.params[0])) is None or given.key != name.key for call in sharing):
        return None
    only_names = not site.find(cst.NamedExpr) and no_side_effects(trace, site).holds
    return change(replace(site, quoted(text, site.document))) if only_names else None


def written_at(value: Value) -> Site | None:
    """Returns the place in Python code that spells a constant."""
    return value.origin if isinstance(value, Const) and isinstance(value.origin, Site) else None


def renumbered_argument(trace: Trace, name: Value, mask: Value | None) -> Change | None:
    """Makes the device GPU 0 in a command that spells out both it and the mask, and so gives both in every run."""
    word = _word_of_command(trace, name)
    if not word or not _word_of_command(trace, mask):
        return None
    written = trace.project.read(word.span.path).document(word.span.cell).text_of(word.span)
    edit = Edit(word.span, as_first_gpu(written)) if GPU_NAME.search(written) else None
    return change(edit, only_chooses_gpu(trace, word, placements(trace)))


def only_chooses_gpu(trace: Trace, word: Word, placed: Sequence[Placement]) -> Proof:
    """Prove that a launcher's word can name GPU 0. A use that is more than a line of the log refutes it."""
    text = (word.text or "").rpartition("=")[2]
    first = as_first_gpu(text) if GPU_NAME.search(text) else re.sub(r"\d+$", "0", text)
    if first == text:
        return fully_walked(trace)
    uses = other_uses(trace, word, [each.call.site for each in placed], becomes=first)
    failures = (Proof(f"{line_of(use)} uses the same value", is_refuted=not is_logged(use)) for use in uses)
    is_unread = require(not _reads_command_line(trace), "the program reads its whole command line")
    return all_of(parser_accepts_any(trace, word), is_unread, *failures, fully_walked(trace))


def _reads_command_line(trace: Trace) -> bool:
    """Return whether the program gets its arguments in a way that the walk doesn't follow."""
    values = (each.value for each in trace.evaluations)
    texts = (each.name if isinstance(each, External) else template(each).text for each in values)
    return reads_attribute(trace, "cmdline") or any(text.endswith(("sys.orig_argv", "/cmdline")) for text in texts)


def _word_of_command(trace: Trace, value: Value | None) -> Word | None:
    word = value.origin if isinstance(value, Const) else None
    if not isinstance(word, Word) or not word.literal or not trace.launch:
        return None
    return word if trace.launch.span.contains(word.span) else None


def as_first_gpu(text: str) -> str:
    """Returns the text with the number of each GPU that it names changed to 0."""
    return GPU_NAME.sub(lambda found: found[0].removesuffix(found[1]) + "0", text)


def tf_config(trace: Trace, tf: str) -> str:
    """Returns the module that lists and hides physical devices in the program's release, under its name for `tf`."""
    return f"{tf}.config" if release(trace) >= (2, 1) else f"{tf}.config.experimental"
