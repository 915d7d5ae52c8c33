"""Gives Python 2, notebook cells and oddly saved files a form that both parsers read.

The text keeps the document's lines. Only the start of a line may change in length, so a column is mapped back by its
distance from the end of its line.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

import tree_sitter_python
from tree_sitter import Language, Parser, Tree

from tfmemlint.source.document import Document
from tfmemlint.source.launch import Word
from tfmemlint.source.lexing import skeleton
from tfmemlint.source.magics import Magics, mask_magics
from tfmemlint.source.python2 import DROPPED, later_keywords, python2_masks, spaced_handlers


@dataclass(frozen=True)
class Readable:
    text: str  # Python 3, with "\n" line ends
    tree: Tree  # of text.encode()
    python2: bool  # syntax that only Python 2 has was seen
    environment: dict[int, tuple[str, Word]]  # by line, the variable that `%env` sets
    commands: dict[int, str]  # by line, what follows `!`


@cache
def python_language() -> Language:
    return Language(tree_sitter_python.language())


@lru_cache(maxsize=16)
def readable(document: Document) -> Readable:
    text = document.with_newlines
    magics = Magics(text)
    if document.cell is not None:
        # JSON can spell half of a surrogate pair, which UTF-8 can't.
        magics = mask_magics(document, text.encode(errors="replace").decode())
    text, code = magics.text, skeleton(magics.text)
    if "\f" in code or ("\t" in code and _mixes_tabs(code)):
        text = _plain_indents(text, code)
        code = skeleton(text)
    python2 = python2_masks(code, text)
    text = _masked(text, [*python2, *later_keywords(code), *spaced_handlers(code)])
    tree = Parser(python_language()).parse(text.encode())
    return Readable(text, tree, bool(python2), magics.environment, magics.commands)


def _mixes_tabs(code: str) -> bool:
    return bool(re.search(r"\n *+\t", code) and re.search(r"\n\t*+ ", code))


def _plain_indents(text: str, code: str) -> str:
    """Counts as Python 2 does: a tab reaches the next multiple of 8, and a form feed starts the count again."""
    pieces, done = [], 0
    for found in re.finditer(r"(?m)(^[ \t\f]++(?!\Z))|\f", code):
        pieces += [text[done : found.start()], found[0].rpartition("\f")[2].expandtabs(8) if found[1] else " "]
        done = found.end()
    return "".join([*pieces, text[done:]])


def _masked(text: str, masks: Iterable[tuple[int, str]]) -> str:
    pieces, done = [], 0
    for offset, mask in sorted(masks):
        if offset >= done:
            pieces += [text[done:offset], mask.replace(DROPPED, "")]
            done = offset + len(mask)
    return "".join([*pieces, text[done:]])
