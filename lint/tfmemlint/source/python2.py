"""Masks what libcst rejects or can't round-trip in older Python, with text of the same length.

Each mask searches the skeleton (see `lexing`) and yields (offset, replacement) pairs. The patterns start with a
literal and look behind only after it, which lets `re` skip through a file that needs no mask.
"""

import keyword
import re
from collections.abc import Callable, Iterator

from tfmemlint.source.lexing import PROSE, blank, outer_marks

Masks = Iterator[tuple[int, str]]

# Stands for a character that is dropped once all masks are in place. It may only start a line's code.
DROPPED = "\f"
_GAP = r"(?:[ \t]|\\\n)*+"
_INFIX = r"(?:if|else|for|in|is|and|or|as|import|from|not\s+in)\b"
_INTEGER = re.compile(r"[0-9](?<![\w.].)(?<![\d.][eE][-+].)(?:[xX][\da-fA-F]++|[oObB]?\d*+)(?:[lL](?!\w)|(?![\w.]))")
_LATER_ESCAPE = r"\\(?:u(?![\da-fA-F]{4})|U(?!00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|N(?!\{))"


def _word(word: str, then: str = "") -> re.Pattern[str]:
    return re.compile(rf"{word}(?<!\w{word})\b{then}")


def _before(code: str, offset: int) -> str:
    """The character before the offset, passing over spaces."""
    while offset and code[offset - 1] in " \t":
        offset -= 1
    return code[offset - 1] if offset else "\n"


def _statements(code: str) -> Masks:
    """`print a, b` becomes the tuple `0,    a, b`, whose items are still evaluated."""
    for word in ("print", "exec"):
        for found in _word(word, rf"(?={_GAP}(?!{_INFIX})(?:[\w\"`~{{[]|[-+](?!=)|\.\d))").finditer(code):
            if _before(code, found.start()) in "\n;:":
                yield found.start(), "0,".ljust(len(word))
    for found in _word("print", rf"{_GAP}>>(?!=)").finditer(code):
        yield found.start(), "0," + blank(found[0][2:])


def _backticks(code: str) -> Masks:
    """Braces keep the operand, without passing it off as its own repr."""
    closed = -1
    for found in re.finditer("`", code):
        before = code[max(found.start() - 200, 0) : found.start()].rstrip(" \t")
        last = re.search(r"\w*\Z", before[-12:])
        word = last[0] if last else ""
        is_operand = word and word not in ("print", "exec") and (word[0].isupper() or not keyword.iskeyword(word))
        if is_operand or before.endswith((")", "]", "}", '"', ".")) or (before.endswith("`") and closed >= 0):
            closed = found.start()
            yield found.start(), "}"
        else:
            closed = -1
            yield found.start(), "{"


def _numbers(code: str) -> Masks:
    for found in _INTEGER.finditer(code):
        digits = found[0].rstrip("lL")
        if re.fullmatch("0+[1-7][0-7]{0,99}", digits):
            digits = str(int(digits, 8))
        if digits != found[0]:
            yield found.start(), digits.ljust(len(found[0]))


def _spellings(code: str) -> Masks:
    for found in re.finditer("<>", code):
        yield found.start(), "!="
    for found in re.finditer(r'"(?<=\b[uU][rR]")', code):
        start = found.start() - 2
        yield start, DROPPED if _before(code, start) == "\n" else " "
    for word in ("True", "False"):
        for found in _word(word, r"(?:(?<=\.True)|(?<=\.False)|(?=(?:, *(?:True|False))?\)? *=(?!=)))").finditer(code):
            if _before(code, found.start()) in "\n;.(,":
                yield found.end() - 1, "_"
    for found in re.finditer(r"__builtin__ +import\b.*", code):
        for name in re.finditer(r"\b(?:True|False|None)\b", found[0]):
            yield found.start() + name.end() - 1, "_"
    for found in _word("nonlocal", rf"(?!{_GAP}(?!{_INFIX})\w)").finditer(code):
        yield found.end() - 1, "_"


def _comma_clauses(code: str) -> Masks:
    """`except X, e` and `raise X, y`: an operator takes the comma's place."""
    for word in ("except", "raise"):
        for found in _word(word, r"(?=[^\n,(\\]*+[,(\\])").finditer(code):
            for offset, mark in outer_marks(code, found.end()):
                if mark in (":", ";", "\n", "lambda"):
                    break
                if mark == ",":
                    yield offset, "|"


def _tuple_parameters(code: str) -> Masks:
    """One throwaway name takes the tuple's place, so the other parameters keep theirs."""
    for opening in (_word("def", r"\s+\w+\s*\((?=[^()]*+\()"), _word("lambda", r"(?=[^:(]*+\()")):
        for found in opening.finditer(code):
            starts = [found.end()]
            for offset, mark in outer_marks(code, found.end()):
                if mark == ":":
                    break
                if mark == ",":
                    starts.append(offset + 1)
            for start in starts:
                if group := re.compile(r"[\s#\\]*+\(").match(code, start):
                    end = max((offset for offset, _ in outer_marks(code, group.end())), default=0)
                    if code[end] == ")" and end > group.end():
                        spaces = blank(code[group.end() - 1 : end + 1])
                        at = spaces.index(" ", 1)
                        yield group.end() - 1, f"{spaces[:at]}_{spaces[at + 1 :]}"


def _bare_tuples(code: str) -> Masks:
    """`[x for x in a, b]`"""
    for found in re.finditer(r"\[(?=[^][]*?(?:\[[^][]*+\][^][]*?)*?\bfor\b)", code):
        clause = ""
        for offset, mark in outer_marks(code, found.end()):
            if (mark, clause) == ("lambda", "in"):
                colon = next((at for at, other in outer_marks(code, offset) if other == ":"), offset)
                yield offset, blank(code[offset : colon + 1])
            elif mark in ("for", "if", "lambda") or (mark, clause) == ("in", "for"):
                clause = mark
            elif (mark, clause) == (",", "in"):
                yield offset, " " if re.compile(r"[\s#]*+(?:\]|if\b|for\b)").match(code, offset + 1) else "|"


def _mixed_strings(code: str) -> Masks:
    """`"a" b"b"`: Python 2 joins the two kinds."""
    for found in re.finditer(r'(?:(?:\b[bBuU]?[rR]?)?"++(?:[ \t#]|\\\n)*+){2,}', code):
        prefixes = list(re.finditer(r'\b[bB](?=[rR]?")', found[0]))
        if len(prefixes) < len(re.findall('"+', found[0])):
            for prefix in prefixes:
                yield found.start() + prefix.start(), "u" if found[0][prefix.end()] == '"' else " "


def _byte_strings(code: str, text: str) -> Masks:
    r"""Python 2's plain strings are bytes: they may hold "C:\Users", and b"é" is no different."""
    if not re.search(_LATER_ESCAPE, text) and (
        text.isascii() or not re.search(r'"(?:(?<=[bB]")|(?<=[bB][rR]"))', code)
    ):
        return
    for found in PROSE.finditer(text):
        start, prefix = found.start(), re.split(r"\W", code[max(found.start() - 3, 0) : found.start()])[-1].lower()
        if found[0][0] == "#":
            continue
        widened = prefix in ("b", "br") and not found[0].isascii()
        if widened:
            yield start - len(prefix), "u" if prefix == "b" else DROPPED if _before(code, start - 2) == "\n" else " "
        if prefix not in ("r", "b", "br", "rb", "u", "ur") or (widened and prefix == "b"):
            for escape in re.finditer(rf"\\\\|({_LATER_ESCAPE})", found[0]):
                if escape[1]:
                    yield start + escape.start(), "/"


def later_keywords(code: str) -> Masks:
    """`async` and `await` were plain names up to Python 3.6."""
    for found in _word("async", rf"(?!{_GAP}(?:def|for|with)\b)").finditer(code):
        yield found.end() - 1, "_"
    used_as_name = rf"(?:(?<=\.await)|(?<=def await)|(?=[\s#\\]*+(?:[]),:;=}}]|\.[^.\d]|{_INFIX}|\Z)))"
    for found in _word("await", used_as_name).finditer(code):
        yield found.end() - 1, "_"


def spaced_handlers(code: str) -> Masks:
    """libcst loses the space in `except X :`, so it moves behind the colon."""
    for found in _word("except", r"(?![\w .]*+(?<! ):)").finditer(code):
        colon = next((offset for offset, mark in outer_marks(code, found.end()) if mark in (":", "\n")), 0)
        if code[colon] == ":" and (clause := code[found.start() : colon]) != clause.rstrip(" \t"):
            end = found.start() + len(clause.rstrip(" \t"))
            if code[end - 1] != "\n":
                yield end, ":".ljust(colon + 1 - end)


def python2_masks(code: str, text: str) -> list[tuple[int, str]]:
    """The masks for syntax that only Python 2 has."""
    # An f-string rules Python 2 out, and may nest quotes in a way that the skeleton doesn't follow.
    if re.search(r'"(?:(?<=\bf")|(?<=\brf")|(?<=\bfr"))', code):
        return []
    masks: list[Callable[[str], Masks]] = [_statements, _backticks, _numbers, _spellings, _comma_clauses]
    found = [mask for find in (*masks, _tuple_parameters) for mask in find(code)]
    found += _byte_strings(code, text)
    # These two are slow to search for, so they wait for a cheap sign of them.
    if found or re.search(r"in(?<= in) [^][(){}\n:,]*+,[^][(){}\n:]*+\]", code):
        found += _bare_tuples(code)
    if re.search(r'"(?:(?<=" b")|(?<=\bb")"*+ +u?")', code):
        found += _mixed_strings(code)
    return found
