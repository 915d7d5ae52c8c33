"""Edits that give the commands of a shell script a GPU each."""

import re
from collections.abc import Sequence
from itertools import count

from tree_sitter import Node

from tfmemlint.base.findings import Position, Span
from tfmemlint.fix import edits
from tfmemlint.rule_api import Edit
from tfmemlint.source.document import Document
from tfmemlint.source.kinds import launcher_syntax
from tfmemlint.source.launch import MASK, Word
from tfmemlint.source.shell.script import Script, descendants

_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")
_HANDS_ON = r"(?:(?:\w+=\S*|nohup|env(?! +-)|nice(?: +-n)?(?: +-?\d+)?|timeout +\d\S*|stdbuf(?: +-\w+)*) +)*"
_STARTS_PYTHON = re.compile(_HANDS_ON + r"[\w./-]*(?:\bpython[\d.]*|\.py)(?:\s|$)")
_OTHER_SHELL = re.compile(r"#!.*\b(?:t?csh|fish)\b")  # which spell variables in another way
_NUMBER = r"\d+|\$\w+|\$\{\w+\}"
_DEVICE = re.compile(rf"(?i)(.*gpu:)({_NUMBER})([\"']?)")
_VARIABLE = re.compile(r'"?\$(?:(\w+)|\{(\w+)\})"?')
_INDEX = re.compile(rf"((?:--?[\w-]+=)?[\"']?)({_NUMBER})([\"']?)")


def starts_python(document: Document, command: Span) -> bool:
    """Whether the command runs Python itself, or through programs that are known to hand their environment on."""
    return bool(_STARTS_PYTHON.match(document.text_of(command)))


def with_mask(document: Document, command: Span, gpu: str) -> Edit | None:
    """Returns None for a command that starts others, clears its environment, or can't follow an assignment."""
    if launcher_syntax(document.path) != "shell" or _OTHER_SHELL.match(document.text):
        return None
    text = document.text_of(command)
    if re.match(_HANDS_ON + r"(?:time|eval|\S*\b(?:ba|z|da|k)?sh|env +-\S*|sudo|ssh|docker|podman)\s", text):
        return None
    return edits.insert(document, command.start, f"{MASK}={gpu} ")


def among_visible(index: str) -> str:
    """Return shell code for the mask of the GPU that `/gpu:INDEX` means, under any mask that the script is given."""
    field = int(index) + 1 if index.isdigit() else f"$(({index} + 1))"
    # A mask that is too short gives its first GPU, as soft placement does. `printenv` skips an unexported variable.
    pick = "cut -d, -f1" if index == "0" else f"cut -d, -f1,{field} | cut -d, -f2"
    return f'$({{ printenv {MASK} || echo "{index}"; }} | {pick})'  # `cut` leaves a line without commas whole


def mask_for_argument(document: Document, command: Span, argument: Word, is_number: bool) -> list[Edit] | None:
    """Moves the GPU's number, as the argument spells it, into a mask, and leaves 0 in its place."""
    if not command.contains(argument.span) or argument.span == command:
        return None
    written = document.text_of(argument.span)
    if found := (_INDEX if is_number else _DEVICE).fullmatch(written):
        gpu, first = found[2], f"{found[1]}0{found[3]}"
    elif (found := _VARIABLE.fullmatch(written)) and (device := re.fullmatch(r"([\w/:]+:)\d+", argument.text or "")):
        gpu, first = f"${{{found[1] or found[2]}##*:}}", f"{device[1]}0"
    else:
        return None
    prefix = with_mask(document, command, among_visible(gpu))
    return ([prefix] if first == written else [prefix, Edit(argument.span, first)]) if prefix else None


def counted_masks(document: Document, commands: Sequence[Span]) -> list[Edit] | None:
    """Return the edits by which a counter above a loop gives a GPU to each command that it puts in the background."""
    script = Script(document)
    nodes = [
        node
        for node in descendants(script.root)
        if node.type == "command" and script.span(node).start in {each.start for each in commands}
    ]
    loops = {_outermost_loop(script, node) for node in nodes}
    loop = loops.pop() if len(loops) == 1 and len(nodes) == len(commands) else None
    if not loop or not _starts_line(document, start := script.span(loop).start):
        return None
    names = (f"gpu_{number}" if number > 1 else "gpu" for number in count(1))
    name = next(
        name
        for name in names
        if not re.search(rf"\$\{{?{name}\b|(?<![-\w]){name}(?:=| +in\b)|\(\(.*\b{name}\b", document.text)
    )
    changes = [
        edits.insert(
            document, Position(start.line, 1), f"{edits.indentation(document, start.line)}{name}=0{document.newline}"
        )
    ]
    for node, command in zip(nodes, sorted(commands, key=lambda span: span.start), strict=True):
        statement = node.parent if node.parent and node.parent.type == "redirected_statement" else node
        end, prefix = script.span(statement).end, with_mask(document, command, f"${name}")
        rest = document.lines[end.line - 1][end.column - 1 :]
        in_loop_body = statement.parent and statement.parent.type == "do_group"
        if not prefix or not in_loop_body or not re.fullmatch(r"\s*&\s*(#.*)?", rest):
            return None
        step = f"{edits.indentation(document, command.start.line)}{name}=$(({name} + 1)){document.newline}"
        changes += [prefix, edits.insert_below(document, end.line, step)]
    return changes


def _outermost_loop(script: Script, node: Node) -> Node | None:
    """Return the outermost loop around the command, of those whose passes don't wait for each other."""
    found = None
    while node.parent and (node := node.parent).type not in ("function_definition", "subshell", "pipeline"):
        if node.type in _LOOPS:
            if any(each.type == "command_name" and script.text(each) == "wait" for each in descendants(node)):
                break
            found = node
    return found


def _starts_line(document: Document, position: Position) -> bool:
    return not document.lines[position.line - 1][: position.column - 1].strip()
