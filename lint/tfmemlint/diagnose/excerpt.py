"""Cuts a log of any length down to the parts that can matter, in one pass and in bounded memory."""

from collections import deque
from functools import partial
from typing import IO

BLOCK_BYTES = 32 * 1024
END_BLOCKS = 32  # kept whole at either end, so a log of up to 2 MiB loses nothing
_HITS_KEPT = 2  # first and last ones of each marker, so that a flood of one message can't push out another
_MARKERS = (
    b"OOM when", b"t of memory", b"OUT_OF_MEMORY", b"ExhaustedError", b"_EXHAUSTED", b"Dst tensor", b"ALLOC_FAILED",
    b"MemoryError", b"bad_alloc", b"than 2GB", b"size of 2GB", b"Killed", b"oom-kill", b"oom_kill", b"MaxInUse:",
    b"MB memory", b"with properties", b"code 137",
)  # fmt: skip
_OVERLAP = max(map(len, _MARKERS))

_Blocks = dict[int, bytes]


def excerpt(log: IO[bytes]) -> str:
    """The log's two ends, and the surroundings of the first and last places where each marker stands."""
    kept: _Blocks = {}
    tail: deque[tuple[int, bytes]] = deque(maxlen=END_BLOCKS)
    first: dict[bytes, list[_Blocks]] = {marker: [] for marker in _MARKERS}
    last: dict[bytes, deque[_Blocks]] = {marker: deque(maxlen=_HITS_KEPT) for marker in _MARKERS}
    previous = b""
    surroundings: _Blocks = {}
    for number, raw in enumerate(iter(partial(log.read, BLOCK_BYTES), b"")):
        block = raw.replace(b"\0", b"")  # PowerShell redirects in UTF-16
        if number < END_BLOCKS:
            kept[number] = block
        tail.append((number, block))
        surroundings[number] = block
        surroundings = {number - 1: previous, number: block}
        searched = previous[-_OVERLAP:] + block
        for marker in _MARKERS:
            if marker in searched:
                (first if len(first[marker]) < _HITS_KEPT else last)[marker].append(surroundings)
        previous = block

    kept.update(tail)
    for marker in _MARKERS:
        for blocks in (*first[marker], *last[marker]):
            kept.update(blocks)
    pieces = (block if number - 1 in kept else b"\n" + block for number, block in sorted(kept.items()))
    return b"".join(pieces).decode(errors="ignore")
