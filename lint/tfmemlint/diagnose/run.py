"""What a log says of the run around the failure: where the program was, and how far it had come."""

import re
from dataclasses import dataclass

from tfmemlint.diagnose.failure import Failure
from tfmemlint.diagnose.text import Text, pattern

_FRAME = pattern(
    r'File "(?P<path>[^"]{1,400})", line (?P<line>\d{1,7})'
    r"|Cell (?P<cell>In\[\d{1,6}\]), line (?P<cell_line>\d{1,7})"
    r"|\(defined at (?P<defined>[^()]{1,400}?):(?P<at>\d{1,7})\)"
    r"|(?P<call>Traceback \(most recent)|(?P<definition>defined at[:(]|Original stack trace)"
)
_LIBRARY = re.compile(r"(?:site|dist)-packages|[\\/]lib[\\/](?:python\d|runpy|threading)|^<(?!ipython)", re.IGNORECASE)
_STACK_REACH = 30_000
_CODE_REACH = 150
_TRACEBACK = pattern(r"Traceback \(most recent")
_BATCH = re.compile(r"batch[ _-]?(?:size|of)['\"]? ?[=: ] ?(\d{1,7})\b", re.IGNORECASE)
_ROWS = re.compile(r"\b(\d{3,9}) (?:\w{1,12} )?(?:samples|images|examples|files|rows)\b")
_EPOCH = re.compile(r"\bepoch:? ?(\d{1,6})\b", re.IGNORECASE)
_STEP = re.compile(r"\b(?:step|iter|iteration|episode)[ :=]{1,3}(\d{1,9})\b", re.IGNORECASE)
_TRIAL = re.compile(r"\b(?:trial|fold)[ :#]{1,3}(\d{1,5})\b", re.IGNORECASE)
_SHUFFLE = pattern(r"Filling up shuffle buffer \(this may take a while\): (\d{1,12}) of (\d{1,12})|buffer filled")


@dataclass(frozen=True, slots=True)
class Frame:
    path: str
    line: int


@dataclass(frozen=True, slots=True)
class Run:
    called: tuple[Frame, ...]  # the user's frames when it failed, innermost last
    defined: tuple[Frame, ...]  # and where the op was created
    stack: str  # the traceback's text, without white space
    batches: frozenset[int]  # batch sizes that the log mentions
    data_rows: frozenset[int]  # sizes of data sets that it mentions
    epoch: int
    step: int
    models: int  # how many were trained one after another
    shuffle: tuple[int, int] | None  # a buffer that was still filling: its elements, of how many

    @property
    def was_under_way(self) -> bool:
        return self.epoch > 1 or self.step >= 20


def find_run(text: Text, failure: Failure) -> Run:
    traceback = text.last(_TRACEBACK, failure.position)
    start = max(traceback.start() if traceback else 0, failure.position - _STACK_REACH)
    matches = list(_FRAME.finditer(text.joined, start, failure.position + _STACK_REACH))
    # Prose and pasted code may lie on either side, so the stack ends with its last frame's line of code.
    stack = text.joined[matches[0].start() : max(matches[-1].end() + _CODE_REACH, failure.position)] if matches else ""
    called: list[Frame] = []
    defined: list[Frame] = []
    frames = called
    for match in matches:
        if match["call"] or match["definition"]:
            frames = called if match["call"] else defined
            frames = [] if frames else frames  # a later traceback repeats the first, or is another error's
        elif match["cell"]:
            frames.append(Frame(match["cell"], int(text.words(match, "cell_line")[0])))
        elif not _LIBRARY.search(match["path"] or match["defined"]):
            if match["path"]:
                frames.append(Frame(" ".join(text.words(match, "path")), int(text.words(match, "line")[0])))
            elif not defined:
                defined.append(Frame(" ".join(text.words(match, "defined")), int(match["at"])))

    def numbers(wanted: re.Pattern[str]) -> frozenset[int]:
        return frozenset(map(int, wanted.findall(text.lines)))

    shuffle = text.last(_SHUFFLE, failure.position)
    # Workers that share a log each print their first epoch, but one after another only a loop of models does.
    restarts = len(re.findall(r"1[^1]", "".join("1" if n == "1" else "-" for n in _EPOCH.findall(text.lines)) + "-"))
    return Run(
        called=tuple(called),
        defined=tuple(defined),
        stack=stack,
        batches=numbers(_BATCH),
        data_rows=numbers(_ROWS),
        epoch=max(numbers(_EPOCH), default=0),
        step=max(numbers(_STEP), default=0),
        models=max(restarts, len(numbers(_TRIAL)), max(numbers(_TRIAL), default=0)),
        shuffle=(int(shuffle[1]), int(text.words(shuffle, 2)[0])) if shuffle and shuffle[1] else None,
    )
