"""A pasted log as one string without white space, so that a message reads the same wherever it was wrapped."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff*`]")
_ENTITY = re.compile(r"&(?:quot|lt|gt|nbsp|#39);")
_DUMP_LINE = re.compile(r"\] (?:Bin \(|Chunk at |InUse at |Free +at |\d+ Chunks of size )")
_PREFIX = re.compile(
    r"""^(?:[ \t]*(?:
        >(?=[ >]|$)                                                       # a quotation
        | \[\d+(?:,\d+)?\]<std(?:out|err)>: | \[(?:rank|default)\ ?\d+\]:? | \d{1,4}:(?=\s)  # mpirun, srun
        | \([\w.]{0,40}\ ?pid=\d+[^)\n]{0,40}\)                           # Ray
        | [\w.-]{1,60}\ +\|(?=\s)                                         # Compose
        | \[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d[.,\d]{0,10}(?:Z|[+-]\d\d:\d\d)?\]?:?
        | std(?:out|err)\ [FP](?=\s)                                      # Kubernetes
    )){1,6}""",
    re.VERBOSE | re.MULTILINE,
)
_STREAM = re.compile(r"\bSTD(?:OUT|ERR):")

Match = re.Match[str]


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """For searching a `Text`. Spaces are there for the reader, and match nothing."""
    return re.compile(source.replace(" ", ""), flags | re.ASCII)


class Text:
    def __init__(self, log: str) -> None:
        self.raw = log
        # A log inside JSON, such as a notebook's output, has its line ends and quotes escaped.
        log = re.sub(r'(?:\\r)?\\n(?:\\t|",$|(?![a-z_]))', "\n", log, flags=re.MULTILINE).replace('\\"', '"')
        log = _ENTITY.sub(lambda entity: html.unescape(entity[0]), log.replace("\\u001b", "\x1b"))
        lines = "\n".join(line for line in log.splitlines() if not _DUMP_LINE.search(line))
        self.lines = _PREFIX.sub("", _STREAM.sub("", _ESCAPES.sub("", lines)))
        self._words = self.lines.split()
        self._starts = [0, *accumulate(map(len, self._words))]
        self.joined = "".join(self._words)

    def all(self, wanted: re.Pattern[str]) -> Iterator[Match]:
        return wanted.finditer(self.joined)

    def first(self, wanted: re.Pattern[str], start: int = 0, reach: int | None = None) -> Match | None:
        return wanted.search(self.joined, start, len(self.joined) if reach is None else start + reach)

    def last(self, wanted: re.Pattern[str], end: int) -> Match | None:
        return max(wanted.finditer(self.joined, 0, end), key=re.Match.start, default=None)

    def nearest(self, wanted: re.Pattern[str], position: int) -> Match | None:
        """The last one before a position or, since people paste in any order, the first after it."""
        return self.last(wanted, position) or self.first(wanted, position)

    def words(self, match: Match, group: int | str) -> list[str]:
        """What a group matched, split where the log had white space."""
        start, end = match.span(group)
        first, last = bisect_right(self._starts, start), bisect_right(self._starts, end - 1)
        cuts = [start, *self._starts[first:last], end]
        return [self.joined[left:right] for left, right in pairwise(cuts)]


SIZE = r"\d{1,15}(?:\.\d{1,6})?(?:[KMGTPE]i?B?|B)"
COUNT = r"\d{1,20}"


def size_bytes(size: str) -> int:
    """Reads what `SIZE` matched. TensorFlow's units are all binary, its "MB" too."""
    number = size.rstrip("KMGTPEiB")
    return int(float(number) * 1024 ** "BKMGTPE".index(size[len(number)]))
