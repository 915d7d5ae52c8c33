"""`xargs` and GNU `parallel`, which start one command many times with words that can't be known."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from tfmemlint.source.launch import Word
from tfmemlint.source.shell.options import number, split_options
from tfmemlint.source.shell.script import HOLE

_XARGS_VALUED = "-[adEILnPs]|--(?:arg-file|delimiter|max-(?:args|procs|chars)|process-slot-var)"
_PARALLEL_SWITCHES = "-[0kquvX]|--(?:bar|eta|progress|keep-order|tag|ungroup|line-buffer|lb|link|verbose|will-cite)"
_PARALLEL_VALUED = "-[aCjP]|--(?:arg-file|colsep|jobs|max-procs|joblog|results|delay|halt|retries|timeout)"


class Fanout(NamedTuple):
    words: list[Word]  # of the command that is started
    at_once: bool


def fan_out(name: str, words: Sequence[Word]) -> Fanout | None:
    """`words` follow the program's name. None for any other program, and for options that we don't know."""
    return _xargs(words) if name == "xargs" else _parallel(words) if name == "parallel" else None


def _xargs(words: Sequence[Word]) -> Fanout | None:
    listed, command = split_options(words, _XARGS_VALUED)
    options = dict(listed)
    if not command or not {"-i", "--replace", "--process-slot-var"}.isdisjoint(options):
        return None
    jobs = number(options.get("-P") or options.get("--max-procs"))
    mark = options["-I"].text if "-I" in options else None
    if not mark:
        return Fanout([*command, replace(command[-1], text=HOLE, literal=False)], jobs not in (None, 1))
    filled = [replace(word, text=(word.text or HOLE).replace(mark, HOLE), literal=False) for word in command]
    return Fanout(filled, jobs not in (None, 1))


def _parallel(words: Sequence[Word]) -> Fanout | None:
    """It joins its command into one line for a shell, and by default runs one for each core."""
    options, rest = split_options(words, _PARALLEL_VALUED)
    command = list(takewhile(lambda word: not (word.text or "").startswith(":::"), rest))
    if not command or not all(re.fullmatch(f"{_PARALLEL_SWITCHES}|{_PARALLEL_VALUED}", name) for name, _ in options):
        return None
    line, marks = re.subn(r"\{[\d.#%/]*\}|\{=.*?=\}", HOLE, " ".join(word.text or HOLE for word in command))
    limits = [number(word) for name, word in options if name in ("-j", "-P", "--jobs", "--max-procs")]
    texts = "sh", "-c", line if marks else f"{line} {HOLE}"
    return Fanout([Word(text, command[0].span) for text in texts], all(limit not in (None, 1) for limit in limits))
