"""The fix that gives each of a shell script's concurrent processes its own GPU."""

import re

from tfmemlint.fix.changes import Change, change, combined
from tfmemlint.fix.device_edits import only_chooses_gpu
from tfmemlint.fix.proofs import HOLDS, Proof, all_of, proved_fix, require, unsafe_fix, withhold_unless
from tfmemlint.fix.proofs.devices import devices_are_private, has_no_fallback
from tfmemlint.model.flow import launcher_words
from tfmemlint.queries.configs import has_soft_session, openings
from tfmemlint.queries.releases import runs_eagerly
from tfmemlint.rule_api import Edit, Fix, Trace
from tfmemlint.source.launch import MASK, Launch
from tfmemlint_rules.shared_gpu_launch.launch_lines import (
    among_visible,
    counted_masks,
    mask_for_argument,
    starts_python,
    with_mask,
)
from tfmemlint_rules.shared_gpu_launch.overlaps import DEALING_RISK, FIX_TITLE, Worker, can_be_dealt_out

_REPLACES_TOOLS = re.compile(r"\b(?:(?:function|alias) +(?:cut|printenv)\b|(?:cut|printenv) *\(\))")


def own_gpus(trace: Trace, group: list[Worker]) -> Fix | None:
    launches = [worker.launch for worker in group if worker.launch and worker.claim.sees_all]
    if len(launches) < len(group) or not _can_edit(trace, launches):
        return None
    used = [gpu for worker in group for gpu in worker.claim.used]
    if len(set(used)) == len(used) == len(group):
        masked = combined(_with_own_mask(trace, worker) for worker in group)
        return proved_fix(FIX_TITLE, masked.edits, masked.proof) if masked else None
    dealt = _dealt_out(trace, launches) if can_be_dealt_out(trace, group) else None
    return unsafe_fix(FIX_TITLE, dealt, DEALING_RISK)


def _can_edit(trace: Trace, launches: list[Launch]) -> bool:
    launcher, spans = trace.project.launcher, {launch.span for launch in launches}
    if not launcher or len({span.path for span in spans}) > 1 or any(e.allocation or e.repeats for e in launches):
        return False
    # An edit holds for every pass of its line, so all must have been judged.
    if not all(trace.follow(each) for each in launcher.launches if each.span in spans):
        return False
    # Other commands may have been given one of the GPUs already.
    later = (each for each in launcher.launches if not set(launches).isdisjoint(each.alongside))
    earlier = (other for each in launches for other in each.alongside)
    return not any(MASK in each.environment for each in (*later, *earlier))


def _dealt_out(trace: Trace, launches: list[Launch]) -> list[Edit] | None:
    """Return the edits that give GPUs from 0 up to commands that name none."""
    spans = list(dict.fromkeys(launch.span for launch in launches))
    document = trace.project.read(spans[0].path).document(None)
    if len(spans) < len(launches):
        return counted_masks(document, spans)
    changes = [edit for gpu, span in enumerate(spans) if (edit := with_mask(document, span, str(gpu)))]
    return changes if len(changes) == len(spans) else None


def _with_own_mask(trace: Trace, worker: Worker) -> Change | None:
    """Returns the change that turns the one argument which picks the worker's GPU into its mask."""
    assert worker.launch
    span, document = worker.launch.span, trace.project.read(worker.launch.span.path).document(None)
    placed = worker.claim.placements
    keeps_card = all_of(
        withhold_unless(not _REPLACES_TOOLS.search(document.text), "the script has its own `cut` or `printenv`"),
        devices_are_private(worker.trace, placed, by_mask=True),
        require(starts_python(document, span), "the command that starts Python may not hand the mask on"),
    )
    sources = [launcher_words(each.name) for each in placed]
    words = set().union(*sources)
    if not words and worker.claim.used == {"0"} and not worker.uses_several_gpus:
        return change(with_mask(document, span, among_visible("0")), keeps_card)
    if len(words) != 1 or not all(sources):
        return None
    word = words.pop()
    number = (word.text or "").rpartition("=")[2]
    if number.isdigit() and {number} != worker.claim.used:
        return None
    changes = mask_for_argument(document, span, word, number.isdigit())
    proof = all_of(only_chooses_gpu(worker.trace, word, placed), keeps_card, _needs_its_gpu(worker))
    return Change(tuple(changes), proof) if changes else None


def _needs_its_gpu(worker: Worker) -> Proof:
    """Prove that the machine has the worker's GPU, or that the worker fails without it."""
    trace = worker.trace
    if all(gpu.isdigit() and int(gpu) < (trace.settings.gpus or 1) for gpu in worker.claim.used):
        return HOLDS
    plain = [each for each in openings(trace) if each.call.name == "tf.Session"]
    is_strict = plain and plain == list(openings(trace)) and not has_soft_session(trace) and not runs_eagerly(trace)
    risk = "on a machine without that GPU, soft placement gave the worker GPU 0; declare `gpus` for a safe fix"
    return all_of(require(is_strict, risk), has_no_fallback(trace, *worker.claim.placements))
